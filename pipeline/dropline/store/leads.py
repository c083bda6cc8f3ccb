"""Moved to `dropline.store.index`."""

from dropline.store.index import SecondaryIndex as Leads
from dropline.store.index import discard_all

__all__ = ["Leads", "discard_all"]
