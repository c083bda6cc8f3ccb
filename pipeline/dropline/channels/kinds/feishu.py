"""Moved to `dropline.channels.chat.channel`. A kind is found only by a class that its module defines."""

from dropline.channels.chat.channel import FeishuChannel as _Moved


class FeishuChannel(_Moved, frozen=True):
    pass
