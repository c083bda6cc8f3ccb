"""Re-exports from `dropline.config.features`."""

from dropline.config.features import NotifySettings

__all__ = ["NotifySettings"]
