"""Moved to `dropline.channels.mail.parse`."""

from dropline.channels.mail.parse import decode_calendar as unfolded

__all__ = ["unfolded"]
