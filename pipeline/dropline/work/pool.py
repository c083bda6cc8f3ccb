"""Moved to `dropline.work.workers`."""

from dropline.work.workers import Worker

__all__ = ["Worker"]
