"""Moved to `dropline.store.index`."""

from dropline.store.index import FOR_A_PERSON, Row, Survey, survey

__all__ = ["FOR_A_PERSON", "Row", "Survey", "survey"]
