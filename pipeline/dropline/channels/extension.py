"""Moved to `dropline.channels.base`."""

from dropline.channels.base import ChannelKind, Message, Reply

__all__ = ["ChannelKind", "Message", "Reply"]
