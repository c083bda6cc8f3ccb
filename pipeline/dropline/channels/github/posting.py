"""Moved to `dropline.channels.github.send`."""

from dropline.channels.github.send import ensure_pull

__all__ = ["ensure_pull"]
