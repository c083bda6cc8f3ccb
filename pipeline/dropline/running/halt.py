"""Moved to `dropline.running.liveness`."""

from dropline.running.liveness import pause, resume
from dropline.running.liveness import pause_reason as halted

__all__ = ["halted", "pause", "resume"]
