"""Moved to `dropline.running.process`."""

from dropline.running.process import fork, kill

__all__ = ["fork", "kill"]
