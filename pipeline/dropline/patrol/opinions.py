"""Moved to `dropline.patrol.advice`."""

from dropline.patrol.advice import symptom_seen

__all__ = ["symptom_seen"]
