"""Moved to `dropline.channels.calendar.ical`."""

from dropline.channels.calendar.ical import MOST_NOTES
from dropline.channels.calendar.ical import clash_values as clashing
from dropline.channels.calendar.ical import event_values as facts

__all__ = ["MOST_NOTES", "clashing", "facts"]
