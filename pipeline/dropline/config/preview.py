"""Re-exports from `dropline.config.features`."""

from dropline.config.features import Preview

__all__ = ["Preview"]
