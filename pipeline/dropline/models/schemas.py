"""Re-exports from `dropline.llm.replies`."""

from dropline.llm.replies import closed_object as closed

__all__ = ["closed"]
