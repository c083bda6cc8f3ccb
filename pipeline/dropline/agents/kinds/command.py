"""Re-exports from `dropline.agents.command`."""

from dropline.agents.command import CommandAgent as CommandSettings

__all__ = ["CommandSettings"]
