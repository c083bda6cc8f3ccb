"""Moved to `dropline.running.runner`."""

from dropline.running.runner import Decision, Later, Script

__all__ = ["Decision", "Later", "Script"]
