"""Re-exports from `dropline.llm.breaker`."""

from dropline.llm.breaker import Pause, Paused
from dropline.llm.breaker import choose_model as choose

__all__ = ["Pause", "Paused", "choose"]
