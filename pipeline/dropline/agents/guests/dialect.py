"""Re-exports from `dropline.agents.external`."""

from dropline.agents.external import TurnStart as Start

__all__ = ["Start"]
