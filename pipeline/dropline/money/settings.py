"""Re-exports from `dropline.config.models`."""

from dropline.config.models import Budget, Period

__all__ = ["Budget", "Period"]
