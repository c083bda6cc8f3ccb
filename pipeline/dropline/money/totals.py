"""Re-exports from `dropline.llm.accounts`."""

from dropline.llm.accounts import Total

__all__ = ["Total"]
