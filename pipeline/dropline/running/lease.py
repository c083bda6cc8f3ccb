"""One scheduler a home, also between hosts whose file system does not share locks.

The holder rewrites state/lease.json every few seconds. No two clocks are compared: a newcomer watches whether the
file changes, and a holder that finds another's name in it gives way.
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
    host: str
    token: str
    beat: int


def holder_elsewhere(home: Home) -> str:
    """For showing. It trusts the file's time, which `Lease.take` does not."""
    with suppress(OSError, msgspec.MsgspecError, UnicodeDecodeError):
        path = home.state / _NAME
        terms = msgspec.json.decode(path.read_bytes(), type=_Terms)
        if terms.token and terms.host != socket.gethostname() and time.time() - path.stat().st_mtime < _WATCH_SECONDS:
            return f"a process on {terms.host}"
    return ""


class Lease:
    def __init__(self, home: Home) -> None:
        self._path = home.state / _NAME
        self._root = home.root
        self._ours = _Terms(socket.gethostname(), os.urandom(8).hex(), 0)

    def take(self) -> None:
        """Call it with the lock, which already rules out another holder on this host."""
        found = self._read()
        is_foreign = found is not None and found.host != self._ours.host
        deadline = time.monotonic() + _WATCH_SECONDS
        while found and found.token and is_foreign and time.monotonic() < deadline:
            time.sleep(0.1)
            if (now := self._read()) != found and now and now.token:
                raise self._held_by(now)
            found = now
        self._write(self._ours)
        if is_foreign:
            time.sleep(_CONTEST_SECONDS)
            self.keep()

    def keep(self) -> None:
        if not self._path.parent.exists():
            return  # the scheduler makes state/ anew, with its mode
        if (found := self._read()) and found.token and found.token != self._ours.token:
            raise self._held_by(found)
        self._ours = msgspec.structs.replace(self._ours, beat=self._ours.beat + 1)
        self._write(self._ours)

    def give_up(self) -> None:
        if (found := self._read()) and found.token == self._ours.token:
            self._write(_Terms(found.host, "", 0))

    def _read(self) -> _Terms | None:
        with suppress(OSError, msgspec.MsgspecError, UnicodeDecodeError):
            return msgspec.json.decode(self._path.read_bytes(), type=_Terms)
        return None

    def _write(self, terms: _Terms) -> None:
        with suppress(OSError):  # a full disk must not stop the line
            fs.replace(self._path, msgspec.json.encode(terms), durable=False)

    def _held_by(self, other: _Terms) -> DroplineError:
        return DroplineError(f"{self._root} already has a scheduler, on {other.host}. Stop that one first.")
