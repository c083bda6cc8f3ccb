"""Moved to `dropline.channels.base`."""

from dropline.channels.base import check_login
from dropline.channels.base import fetched_channels as fetched

__all__ = ["check_login", "fetched"]
