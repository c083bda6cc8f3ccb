"""What the scheduler leaves for the patrol: that it still goes round, and whether its end was wanted."""

import os
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import msgspec

from dropline import fs
from dropline.home import Home
from dropline.running.identity import Identity

UNIT_VARIABLE = "DROPLINE_UNIT"  # set by the units that `dropline service` writes
BETWEEN_BEATS = 8  # seconds that a healthy scheduler may add: its glance, and its wait for a script to end


class ScriptPulse(msgspec.Struct, frozen=True):
    name: str
    pid: int
    answered: int  # hints
    owes: bool  # it has been sent more than that


class Pulse(msgspec.Struct, frozen=True):
    process: Identity
    began: float  # these times are on `time.monotonic()`, which stands still while a laptop sleeps
    at: float
    stays: bool  # false with --until-idle
    unit: str  # "systemd NAME" or "launchd NAME", if one owns it
    path: str  # its PATH, as cron's would not find the agents
    scripts: tuple[ScriptPulse, ...]


class Heart:
    def __init__(self, home: Home, *, stays: bool) -> None:
        self.home = home
        self._stays = stays
        self._process = Identity.of(os.getpid())
        self._began = time.monotonic()
        self._last: Pulse | None = None

    def beat(self, scripts: Iterable[ScriptPulse], every: float) -> None:
        now = time.monotonic()
        if self._last and now < self._last.at + every and _path(self.home).exists():
            return
        unit, path = os.environ.get(UNIT_VARIABLE, ""), os.environ.get("PATH", "")
        self._last = Pulse(self._process, self._began, now, self._stays, unit, path, tuple(scripts))
        with suppress(OSError, UnicodeError):  # in place, which most file systems allow when they are full
            fs.write(_path(self.home), msgspec.json.encode(self._last))

    def stop(self) -> None:
        """A person asked for this end. Noted before the scripts are ended, in case that is cut short."""
        with suppress(OSError):
            _path(self.home).replace(_path(self.home, "stopped"))
            fs.sync([self.home.locks])


def read(home: Home) -> Pulse | None:
    """The latest scheduler's, unless a person stopped it."""
    for _ in range(3):
        try:
            return msgspec.json.decode(_path(home).read_bytes(), type=Pulse)
        except OSError:
            break
        except (msgspec.MsgspecError, UnicodeDecodeError):  # caught while it was written
            time.sleep(0.02)
    return None


def was_stopped(home: Home) -> bool:
    return _path(home, "stopped").exists() and not _path(home).exists()


def _path(home: Home, suffix: str = "pulse") -> Path:
    return home.locks / f"scheduler.{suffix}"
