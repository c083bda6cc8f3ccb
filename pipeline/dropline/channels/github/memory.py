"""Moved to `dropline.channels.github.events`."""

from dropline.channels.github.events import FetchState as Memory

__all__ = ["Memory"]
