"""Moved to `dropline.channels.intake`."""

from dropline.channels.intake import command_with_thread, is_same_event
from dropline.channels.intake import peek_record as glimpse
from dropline.channels.intake import read_start as start_of

__all__ = ["command_with_thread", "glimpse", "is_same_event", "start_of"]
