"""Moved to `dropline.store.index`."""

from dropline.store.index import pulls_of

__all__ = ["pulls_of"]
