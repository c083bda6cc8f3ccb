"""Re-exports from `dropline.llm.api`."""

from dropline.llm.api import read_key

__all__ = ["read_key"]
