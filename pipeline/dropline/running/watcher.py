"""Turn file events into hints: by inotify in the scheduler itself, or else by an observer in a process apart."""

import ctypes
import os
import socket
import struct
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Protocol

from dropline.home import Home
from dropline.running import children
from dropline.running.sightings import Sighting, Sightings
from dropline.running.wire import Hint, Wire

# File systems on which a change made from another machine, or from the host, raises no event.
_SILENT = ("nfs", "cifs", "smb", "9p", "fuse", "virtiofs", "vboxsf", "drvfs", "ceph", "afs", "lustre")
_MODIFY, _MOVED_FROM, _MOVED_TO, _CREATE, _DELETE, _OVERFLOW = 0x2, 0x40, 0x80, 0x100, 0x200, 0x4000
_EVENT = struct.Struct("iIII")  # the watch, the kind, a cookie, and the length of the name that follows
_FLOOD = 32  # events with no gap between them, after which they are gathered, and not passed on one by one
_GAP_SECONDS = 0.005


class Watcher(Protocol):
    closed: bool  # it has stopped working

    def fileno(self) -> int: ...

    def receive(self) -> list[Hint]: ...

    def close(self) -> None: ...


def start(home: Home, mode: str, inherited: Iterable[int]) -> Watcher:
    """`inherited` are the descriptors that a new process must close."""
    if mode == "auto" and os.path.exists("/proc/mounts"):
        mode = "events" if has_events(home.root, Path("/proc/mounts").read_text(errors="replace")) else "poll"
    if mode != "poll" and sys.platform == "linux":
        with suppress(OSError):  # the system's limit on watches is reached
            return _Inotify(home)
        mode = "poll"
    return _Observed(home, inherited, polls=mode == "poll")


def has_events(path: Path, mounts: str) -> bool:
    """`mounts` is the text of /proc/mounts."""
    table = [(row[1].replace("\\040", " "), row[2]) for row in map(str.split, mounts.splitlines()) if len(row) > 2]
    around = [(len(point), number, kind) for number, (point, kind) in enumerate(table) if path.is_relative_to(point)]
    return not around or not max(around)[2].startswith(_SILENT)


class _Inotify:
    """Not watchdog's, which needs a process for its threads, and takes as long over a message as the gate does."""

    closed = False

    def __init__(self, home: Home) -> None:
        libc = ctypes.CDLL(None, use_errno=True)
        self._descriptor = _checked(libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC))
        self._sightings = Sightings(home)
        self._folders: dict[int, str] = {}
        self._in_a_row, self._last = 0, 0.0
        kinds = _MODIFY | _MOVED_FROM | _MOVED_TO | _CREATE | _DELETE
        try:
            for path in (home.root, home.queues, *home.folders.values()):
                with suppress(FileNotFoundError):  # the scheduler makes it anew, and a watcher too
                    watch = _checked(libc.inotify_add_watch(self._descriptor, os.fsencode(path), kinds))
                    self._folders[watch] = str(path)
        except OSError:
            self.close()
            raise

    def fileno(self) -> int:
        return self._descriptor

    def receive(self) -> list[Hint]:
        if time.monotonic() > self._last + _GAP_SECONDS:
            self._in_a_row = 0
        elif self._in_a_row > _FLOOD:
            time.sleep(_GAP_SECONDS)
        found: list[Sighting | None] = []
        with suppress(BlockingIOError):
            found += self._events_in(os.read(self._descriptor, 1 << 16))
        self._in_a_row, self._last = self._in_a_row + len(found), time.monotonic()
        return self._sightings.hints(filter(None, found)) + [Hint(None)] * (None in found)

    def _events_in(self, data: bytes) -> Iterator[Sighting | None]:
        """None where some were lost."""
        at = 0
        while at < len(data):
            watch, kind, _, length = _EVENT.unpack_from(data, at)
            at += _EVENT.size + length
            if kind & _OVERFLOW:
                yield None
            elif length:
                renamed_in = None if kind & (_MOVED_FROM | _DELETE) else bool(kind & _MOVED_TO)
                yield self._folders[watch], os.fsdecode(data[at - length : at].rstrip(b"\0")), renamed_in

    def close(self) -> None:
        os.close(self._descriptor)


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


class _Observed(Wire[Hint]):
    def __init__(self, home: Home, inherited: Iterable[int], *, polls: bool) -> None:
        ours, theirs = socket.socketpair()

        def main() -> None:
            from dropline.running.observer import observe

            with suppress(FileNotFoundError):  # a folder went just now; the next watcher finds it back
                observe(home, theirs, polls=polls)

        with theirs:
            self._pid = children.fork("watch", main, [ours.fileno(), *inherited])
        super().__init__(ours, Hint)

    def close(self) -> None:
        children.kill(self._pid)
        os.waitpid(self._pid, 0)
        self.socket.close()
