"""Re-exports from `dropline.agents.base`."""

from dropline.agents.base import check_agent as check
from dropline.agents.base import describe_agent as describe
from dropline.agents.base import run_agent as run
from dropline.agents.base import warm_up

__all__ = ["check", "describe", "run", "warm_up"]
