"""Turn watchdog's file events into hints.

Watchdog has threads, and the scheduler must have none in order to fork. So the observer runs in a child process.
"""

import os
import socket
import sys
import time
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
from watchdog import events

from dropline.home import ARCHIVE, Home, Place, is_listed
from dropline.scheduler import process
from dropline.scheduler.process import Connection, Hint
from dropline.util import names

if TYPE_CHECKING:
    from watchdog.observers.api import BaseObserver

# File systems on which a change made from another machine, or from the host, raises no event.
_WITHOUT_EVENTS = ("nfs", "cifs", "smb", "9p", "fuse", "virtiofs", "vboxsf", "drvfs", "ceph", "afs", "lustre")
_EVENT_TYPES: list[type[events.FileSystemEvent]] = [
    events.FileCreatedEvent,
    events.FileMovedEvent,
    events.FileModifiedEvent,
    events.FileDeletedEvent,
    events.DirCreatedEvent,
    events.DirMovedEvent,
    events.DirDeletedEvent,
    events.EventsLostEvent,
]
_POLL_SECONDS = 0.5
_START_SECONDS = 5
_THREAD_CHECK_SECONDS = 10


class Watcher(Connection[Hint]):
    """The scheduler's end. It is `closed` once the observer has stopped working."""

    def __init__(self, home: Home, mode: str, inherited: Iterable[int]) -> None:
        """Returns when the watches are in place. `inherited` are the descriptors that the child must close."""
        polls = _must_poll(home, mode)
        ours, theirs = socket.socketpair()
        with theirs:
            self._pid = process.fork("watch", lambda: _observe(home, theirs, polls=polls), [ours.fileno(), *inherited])
        super().__init__(ours, Hint)
        process.wait([self.fileno()], time.time() + _START_SECONDS)

    def close(self) -> None:
        process.kill(self._pid)
        os.waitpid(self._pid, 0)
        self.socket.close()


def _must_poll(home: Home, mode: str) -> bool:
    mounts = Path("/proc/mounts")
    if mode == "auto" and mounts.exists():
        return not has_events(home.root, mounts.read_text(errors="replace"))
    return mode == "poll"


def has_events(path: Path, mounts: str) -> bool:
    """`mounts` is the text of /proc/mounts. The deepest mount above `path` counts, and of equal ones the last."""
    deepest, file_system = "", ""
    for row in map(str.split, mounts.splitlines()):
        if len(row) < 3:
            continue
        point = row[1].replace("\\040", " ")
        if path.is_relative_to(point) and len(point) >= len(deepest):
            deepest, file_system = point, row[2]
    return not file_system.startswith(_WITHOUT_EVENTS)


def _observe(home: Home, end: socket.socket, *, polls: bool) -> None:
    """Send hints until one of the observer's threads dies. The scheduler then starts a new watcher, and rescans."""
    handler = _Handler(home, end)
    home.create()
    try:
        observer = _start_observer(home, handler, polls=polls)
    except FileNotFoundError:
        return  # a folder was deleted just now
    except OSError:  # the system's limit on watches is reached
        observer = _start_observer(home, handler, polls=True)
    end.sendall(b"\n")  # an empty line ends the scheduler's wait
    while all(thread.is_alive() for thread in (observer, *observer.emitters)):
        observer.join(_THREAD_CHECK_SECONDS)


def _start_observer(home: Home, handler: "_Handler", *, polls: bool) -> "BaseObserver":
    observer = _new_observer(polls=polls)
    observer.schedule(handler, str(home.queues), recursive=True, event_filter=_EVENT_TYPES)
    observer.schedule(handler, str(home.folders[ARCHIVE]), event_filter=_EVENT_TYPES)
    observer.schedule(handler, str(home.root), event_filter=_EVENT_TYPES)
    observer.start()
    return observer


def _new_observer(*, polls: bool) -> "BaseObserver":
    # Imported in the child: on macOS these load CoreFoundation, which must not be loaded before a fork.
    from watchdog.observers import Observer
    from watchdog.observers.polling import PollingObserver

    if polls:
        return PollingObserver(timeout=_POLL_SECONDS)
    if sys.platform != "linux":
        return Observer()
    from watchdog.observers.inotify import InotifyObserver
    from watchdog.observers.inotify_move_event_grouper import InotifyMoveEventGrouper

    # After a rename out of a watch, watchdog holds back every event for 0.5 s in order to pair it. Hints need no pairs.
    InotifyMoveEventGrouper.delay = 0
    # Full events tell a file that was renamed in from one that was created and is still being written.
    return InotifyObserver(generate_full_events=True)


class _Handler(events.FileSystemEventHandler):
    def __init__(self, home: Home, end: socket.socket) -> None:
        self._end = end
        self._folders = {str(path): folder for folder, path in home.folders.items()}
        self._rescan_paths = {str(home.config), str(home.queues), *self._folders}

    def dispatch(self, event: events.FileSystemEvent) -> None:
        if isinstance(event, events.EventsLostEvent):
            hints = [Hint(None)]
        elif event.event_type in (events.EVENT_TYPE_CREATED, events.EVENT_TYPE_MODIFIED):
            hints = self._hints(event.src_path, renamed_in=False)
        else:
            hints = self._hints(event.dest_path, renamed_in=True) + self._hints(event.src_path, renamed_in=None)
        if not hints:
            return
        try:
            self._end.sendall(msgspec.json.Encoder().encode_lines(hints))
        except OSError:
            os._exit(0)  # the scheduler has exited

    def _hints(self, raw_path: str | bytes, *, renamed_in: bool | None) -> list[Hint]:
        path = os.fsdecode(raw_path)
        if path in self._rescan_paths:
            return [Hint(None)]
        parent, name = os.path.split(path)
        folder = self._folders.get(parent)
        if folder and is_listed(folder, name):
            return [Hint(Place(folder, names.packed(name)), renamed_in)]
        return []
