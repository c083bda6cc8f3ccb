"""Re-exports from `dropline.config.core`."""

from dropline.config.core import DEFAULT_MODEL as USUAL_MODEL
from dropline.config.core import AgentSettings, Command

__all__ = ["USUAL_MODEL", "AgentSettings", "Command"]
