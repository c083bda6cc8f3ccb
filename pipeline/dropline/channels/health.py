"""Moved to `dropline.channels.intake`."""

from dropline.channels.intake import fetch_problems as problems
from dropline.channels.intake import fetched_at
from dropline.channels.intake import record_fetch as note

__all__ = ["fetched_at", "note", "problems"]
