"""Moved to `dropline.channels.base`."""

from dropline.channels.base import compose_reply as compose
from dropline.channels.base import count_words

__all__ = ["compose", "count_words"]
