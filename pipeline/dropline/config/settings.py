"""Re-exports from `dropline.config.core`."""

from dropline.config.core import NO_REPO

__all__ = ["NO_REPO"]
