"""A cheap sign of change. An open page asks a few times a second, and is drawn again only when this differs."""

import hashlib
import os
import time
from contextlib import suppress

from dropline.home import WORKING, Home
from dropline.store import journal
from dropline.util import clock

_AT_REST = 5  # seconds; this brings in what moves no file, such as an edit in place
_AT_WORK = 1  # for running agents' logs
_TICK = 0.05


def sign_of_change(home: Home, *, shows_logs: bool) -> str:
    now, changed = time.time(), []
    for path in (*home.folders.values(), home.config, home.intent, journal.path_of(home, clock.stamp(now))):
        with suppress(OSError):
            changed.append(os.stat(path).st_ctime)
    # File times are coarse: a second change right after the first would leave them the same.
    is_fresh = any(abs(now - moment) < _TICK for moment in changed)
    period = _AT_WORK if shows_logs and home.list(WORKING) else _AT_REST
    return hashlib.sha256(repr((changed, now if is_fresh else now // period)).encode()).hexdigest()[:16]
