"""Re-exports from `dropline.config.values`."""

from dropline.config.values import HomePath
from dropline.config.values import absolute_path as anchored

__all__ = ["HomePath", "anchored"]
