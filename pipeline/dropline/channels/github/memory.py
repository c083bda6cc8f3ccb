"""Moved to `dropline.channels.github.events`."""

from dropline.channels.github.events import FetchState as Memory
from dropline.channels.github.events import load_state as load

__all__ = ["Memory", "load"]
