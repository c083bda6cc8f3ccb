"""Moved to `dropline.patrol.advice`."""

from dropline.patrol.advice import Proposal, propose

__all__ = ["Proposal", "propose"]
