"""Moved to `dropline.running.liveness`."""

from dropline.running.liveness import lock_holder as holder

__all__ = ["holder"]
