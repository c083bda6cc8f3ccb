"""Re-exports from `dropline.agents.external`."""

from dropline.agents.external import ExternalAgent as GuestSettings

__all__ = ["GuestSettings"]
