"""Moved to `dropline.channels.mail.messages`."""

from dropline.channels.mail.messages import ThreadEntry as Note

__all__ = ["Note"]
