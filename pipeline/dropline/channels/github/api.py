"""Moved to `dropline.channels.github.client`."""

from dropline.channels.github.client import Api

__all__ = ["Api"]
