"""Re-exports from `dropline.llm.relay`."""

from dropline.llm.relay import Upstream

__all__ = ["Upstream"]
