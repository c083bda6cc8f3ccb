"""Re-exports from `dropline.agents.process`."""

from dropline.agents.process import AgentProcess as Tether

__all__ = ["Tether"]
