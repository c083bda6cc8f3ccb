"""One scheduler a home, also between hosts whose file system does not share locks.

The holder touches state/lease.json every few seconds. No two clocks are compared: a newcomer watches whether the
file's time changes, and a holder that finds another's name in it gives way.
"""

import os
import socket
import time
from contextlib import suppress

import msgspec

from dropline import fs
from dropline.errors import DroplineError
from dropline.home import Home

_NAME = "lease.json"
_WATCH_SECONDS = 7  # three of the holder's beats
_CONTEST_SECONDS = 1  # for two newcomers that both found it free


class _Terms(msgspec.Struct, frozen=True):
    host: str = ""
    token: str = ""  # empty once it is given up


def _read(path: str) -> tuple[_Terms, float]:
    """With the time of the last beat. The file is opened, since a shared file system may cache a mere `stat`."""
    with suppress(OSError, msgspec.MsgspecError, UnicodeDecodeError), open(path, "rb", buffering=0) as file:
        return msgspec.json.decode(file.read(4096), type=_Terms), os.fstat(file.fileno()).st_mtime
    return _Terms(), 0


def holder_elsewhere(home: Home) -> str:
    """For showing. It compares the file's time with this clock, which `Lease.take` does not."""
    terms, beat = _read(f"{home.state}/{_NAME}")
    is_held = terms.token and terms.host != socket.gethostname() and time.time() - beat < _WATCH_SECONDS
    return f"a process on {terms.host}" if is_held else ""


class Lease:
    def __init__(self, home: Home) -> None:
        self._home = home
        self._path = f"{home.state}/{_NAME}"
        self._ours = _Terms(socket.gethostname(), os.urandom(8).hex())

    def take(self) -> None:
        """Call it with the lock, which already rules out another holder on this host."""
        found, beat = _read(self._path)
        is_foreign = found.host not in ("", self._ours.host)
        deadline = time.monotonic() + _WATCH_SECONDS
        while is_foreign and found.token and time.monotonic() < deadline:
            time.sleep(0.1)
            found, newer = _read(self._path)
            if found.token and newer != beat:
                raise self._held_by(found)
        self._write(self._ours)
        if is_foreign:
            time.sleep(_CONTEST_SECONDS)
            self.keep()

    def keep(self) -> None:
        if (found := _read(self._path)[0]) == self._ours:
            with suppress(OSError):
                os.utime(self._path)
        elif found.token:
            raise self._held_by(found)
        elif self._home.state.exists():  # or else the scheduler first makes it anew, with its mode
            self._write(self._ours)

    def give_up(self) -> None:
        if _read(self._path)[0] == self._ours:
            self._write(_Terms(self._ours.host))

    def _write(self, terms: _Terms) -> None:
        with suppress(OSError):  # a full disk must not stop the line
            fs.replace(self._home.state / _NAME, msgspec.json.encode(terms), durable=False)

    def _held_by(self, other: _Terms) -> DroplineError:
        return DroplineError(f"{self._home.root} already has a scheduler, on {other.host}. Stop that one first.")
