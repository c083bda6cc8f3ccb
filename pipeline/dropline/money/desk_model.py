"""Re-exports from `dropline.llm.client`."""

from dropline.llm.client import TriageModel as DeskModel

__all__ = ["DeskModel"]
