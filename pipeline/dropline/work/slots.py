"""Moved to `dropline.work.queue`."""

from dropline.work.queue import Backlog as Slots

__all__ = ["Slots"]
