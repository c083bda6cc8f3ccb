"""Moved to `dropline.channels.calendar.fetch`."""

from dropline.channels.calendar.fetch import FetchState as Memory

__all__ = ["Memory"]
