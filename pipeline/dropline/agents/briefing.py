"""Re-exports from `dropline.agents.prompt`."""

from dropline.agents.prompt import describe_assignment

__all__ = ["describe_assignment"]
