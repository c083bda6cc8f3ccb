"""Moved to `dropline.running.liveness`."""

from dropline.running.liveness import is_locked as is_held

__all__ = ["is_held"]
