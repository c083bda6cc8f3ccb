"""Moved to `dropline.running.runner`."""

from dropline.running.runner import run_alone as alone

__all__ = ["alone"]
