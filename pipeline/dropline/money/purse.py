"""Re-exports from `dropline.llm.budget`."""

from dropline.llm.budget import BudgetGuard as Purse
from dropline.llm.budget import OverBudget

__all__ = ["OverBudget", "Purse"]
