"""Re-exports from `dropline.config.core`."""

from dropline.config.core import person_of as named

__all__ = ["named"]
