"""Moved to `dropline.patrol.advice`."""

from dropline.patrol.advice import _SOURCE_CHARACTERS, _TICKETS, answer_from

__all__ = ["_SOURCE_CHARACTERS", "_TICKETS", "answer_from"]
