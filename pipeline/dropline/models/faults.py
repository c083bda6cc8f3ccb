"""Re-exports from `dropline.llm.replies`."""

from dropline.llm.replies import Unavailable, Unreachable, Unusable
from dropline.llm.replies import error_for as fault_for

__all__ = ["Unavailable", "Unreachable", "Unusable", "fault_for"]
