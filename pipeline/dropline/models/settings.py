"""Re-exports from `dropline.config.models`."""

from dropline.config.models import ModelSettings

__all__ = ["ModelSettings"]
