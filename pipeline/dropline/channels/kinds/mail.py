"""Moved to `dropline.channels.mail.channel`. A kind is found only by a class that its module defines."""

from dropline.channels.mail.channel import MailChannel as _Moved


class MailChannel(_Moved, frozen=True):
    pass
