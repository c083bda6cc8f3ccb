"""Re-exports from `dropline.agents.external`."""

from dropline.agents.external import _PLAN_CHARACTERS

__all__ = ["_PLAN_CHARACTERS"]
