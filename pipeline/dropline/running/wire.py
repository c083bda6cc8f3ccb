"""Moved to `dropline.running.process`."""

from dropline.running.process import Hint, wait

__all__ = ["Hint", "wait"]
