"""TEMPORARY: import task.manual_moves instead."""

from dropline.task.manual_moves import gone as gone
from dropline.task.manual_moves import moved as moved
