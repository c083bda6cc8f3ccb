"""Moved to `dropline.channels.calendar.ical`."""

from dropline.channels.calendar.ical import Clash

__all__ = ["Clash"]
