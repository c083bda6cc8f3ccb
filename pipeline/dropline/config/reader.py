"""Re-exports from `dropline.config.parser`."""

from dropline.config.parser import read

__all__ = ["read"]
