"""The locks that the scheduler and its scripts hold for as long as they run.

Not filelock's, which adds a third to the time of each fork and a megabyte to each process.
"""

import fcntl
import os
import time
from pathlib import Path

_POLL_SECONDS = 0.02


def take(path: Path, patience: float | None) -> int | None:
    """A descriptor that holds the lock until it is closed, in forks too. None if `patience` runs out first."""
    path.parent.mkdir(parents=True, exist_ok=True)
    descriptor, began = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o644), time.monotonic()
    while True:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if patience is None else fcntl.LOCK_NB))
            return descriptor
        except BlockingIOError:
            if time.monotonic() - began >= (patience or 0):
                os.close(descriptor)
                return None
            time.sleep(_POLL_SECONDS)


def is_held(path: Path) -> bool:
    """Asking takes the lock for an instant."""
    try:
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False
