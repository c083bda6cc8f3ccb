"""Moved to `dropline.channels.files`. A kind is found only by a class that its module defines."""

from dropline.channels.files import FilesChannel as _Moved


class FilesChannel(_Moved, frozen=True):
    pass
