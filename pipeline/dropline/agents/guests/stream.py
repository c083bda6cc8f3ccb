"""Re-exports from `dropline.agents.external`."""

from dropline.agents.external import EventStream as Stream

__all__ = ["Stream"]
