"""Moved to `dropline.channels.mail.imap`."""

from dropline.channels.mail.imap import FetchState as Memory

__all__ = ["Memory"]
