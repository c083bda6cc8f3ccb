"""Moved to `dropline.channels.calendar.ical`."""

from dropline.channels.calendar.ical import read

__all__ = ["read"]
