"""Re-exports from `dropline.llm.budget`."""

from dropline.llm.budget import SpendingSummary as Standing
from dropline.llm.budget import spending_summary as standing

__all__ = ["Standing", "standing"]
