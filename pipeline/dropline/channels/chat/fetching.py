"""Moved to `dropline.channels.chat.fetch`."""

from dropline.channels.chat.fetch import Cursors

__all__ = ["Cursors"]
