"""Re-exports from `dropline.config.limits`."""

from dropline.config.limits import Limits

__all__ = ["Limits"]
