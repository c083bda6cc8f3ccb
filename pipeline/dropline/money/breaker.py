"""Re-exports from `dropline.llm.breaker`."""

from dropline.llm.breaker import Breaker
from dropline.llm.breaker import load_breaker as load
from dropline.llm.breaker import next_state as after

__all__ = ["Breaker", "after", "load"]
