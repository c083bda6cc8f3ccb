"""Moved to `dropline.channels.chat.channel`. A kind is found only by a class that its module defines."""

from dropline.channels.chat.channel import SlackChannel as _Moved


class SlackChannel(_Moved, frozen=True):
    pass
