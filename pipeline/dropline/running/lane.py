"""Moved to `dropline.running.scheduler`."""

from dropline.running.scheduler import ScriptProcess as Lane

__all__ = ["Lane"]
