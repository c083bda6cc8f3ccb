"""Times and durations as people read and write them, the wait after a failure, and a limit on time."""

import re
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager

from dropline.util.errors import Transient

_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_UNIT = r"ms|s(?:ec(?:ond)?s?)?|m(?:in(?:ute)?s?)?|h(?:ours?|rs?)?|d(?:ays?)?|w(?:eeks?)?"
_PART = re.compile(rf"(\d+(?:\.\d+)?|\.\d+)\s*({_UNIT}|)\s*")
_LONGEST = 36500 * _SECONDS["d"]  # the system's timers overflow not far beyond


class Duration(float):
    """Seconds, written as `90`, `500ms`, `30m`, `1h30m` or `7d`."""

    @classmethod
    def parse(cls, text: str) -> "Duration":
        text = text.strip().lower()
        parts = _PART.findall(text) if len(text) <= 30 else []
        if not parts or _PART.sub("", text) or (len(parts) > 1 and not all(unit for _, unit in parts)):
            raise ValueError("write a duration such as 500ms, 90s, 30m, 2h or 7d")
        seconds = sum(float(number) * _seconds_in(unit) for number, unit in parts)
        if seconds > _LONGEST:
            raise ValueError("write a duration of at most 36500d")
        return cls(seconds)


def _seconds_in(unit: str) -> float:
    if unit == "ms":
        return _SECONDS["ms"]
    return _SECONDS[unit[:1] or "s"]


def stamp(moment: float | None = None) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(moment))


def span(seconds: float) -> str:
    """A duration, rounded to what a person wants to know."""
    for unit in "dhm":
        if seconds >= 2 * _SECONDS[unit]:
            return f"{seconds / _SECONDS[unit]:.0f}{unit}"
    return f"{seconds:.0f}s" if seconds >= 10 else f"{round(max(seconds, 0), 1):g}s"


def backoff(failures: int, first: float, longest: float) -> float:
    """Seconds to wait after so many failures in a row: `first`, and then twice as long each time, up to `longest`."""
    doublings = min(failures - 1, 40)  # a larger power could overflow
    return min(first * 2.0**doublings, longest)


class _TimeIsUp(BaseException):
    """Nothing on the way out may catch it. To the ledger this is a crash, which it is built for."""


@contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    """Raises `Transient` in whatever is still going on after that time, a wait for a lock included. Does not nest."""

    def interrupt(*_: object) -> None:
        raise _TimeIsUp

    before = signal.signal(signal.SIGALRM, interrupt)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    except _TimeIsUp:
        raise Transient(f"it did not end within {span(seconds)}") from None
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)
