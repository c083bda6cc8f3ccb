"""A line that has no scheduler, because cron runs its scripts, is not a stopped line."""

import time
from contextlib import suppress

from dropline import clock, fs
from dropline.home import Home

_LONGEST_GAP = 15 * 60  # seconds between two runs
_MARK = "work.alone"


def note_run(home: Home) -> None:
    with suppress(OSError):
        fs.write(home.locks / _MARK, f"{clock.stamp()}\n".encode())


def drives(home: Home) -> str:
    """A sentence, if `dropline work` has run lately."""
    with suppress(OSError):
        if abs(age := time.time() - (home.locks / _MARK).stat().st_mtime) < _LONGEST_GAP:
            return f"The scripts run without a scheduler: `dropline work` last did {clock.span(round(abs(age)))} ago."
    return ""
