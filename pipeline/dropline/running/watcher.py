"""The process that turns file events into hints. It is apart, so that the scheduler has no threads and may fork."""

import os
import socket
import sys
import threading
import time
from pathlib import Path

import msgspec
from watchdog import events
from watchdog.observers.api import BaseObserver
from watchdog.observers.polling import PollingObserver

from dropline import names
from dropline.folders import ARCHIVE
from dropline.home import Home, Place, is_listed
from dropline.running.wire import Hint

# File systems on which a change made from another machine, or from the host, raises no event.
_SILENT = ("nfs", "cifs", "smb", "9p", "fuse", "virtiofs", "vboxsf", "drvfs", "ceph", "afs", "lustre")
_WANTED: list[type[events.FileSystemEvent]] = [
    *(events.FileCreatedEvent, events.FileMovedEvent, events.FileModifiedEvent, events.FileDeletedEvent),
    *(events.DirCreatedEvent, events.DirMovedEvent, events.DirDeletedEvent, events.EventsLostEvent),
]
_POLL_SECONDS = 0.5
_CHECK_SECONDS = 2


def has_events(path: Path, mounts: str) -> bool:
    """`mounts` is the text of /proc/mounts."""
    table = [(row[1].replace("\\040", " "), row[2]) for row in map(str.split, mounts.splitlines()) if len(row) > 2]
    around = [(len(point), number, kind) for number, (point, kind) in enumerate(table) if path.is_relative_to(point)]
    return not around or not max(around)[2].startswith(_SILENT)


def watch(home: Home, mode: str, end: socket.socket) -> None:
    """Send hints until the observer stops working. The scheduler then starts a new watcher and looks at everything."""
    handler = _Handler(home, end)
    home.create()
    if mode == "auto" and os.path.exists("/proc/mounts"):
        mode = "events" if has_events(home.root, Path("/proc/mounts").read_text(errors="replace")) else "poll"
    try:
        observer = _started(_observer(mode), handler, home)
    except OSError:  # the system's limit on watches is reached
        observer = _started(_observer("poll"), handler, home)
    handler.send(Hint(None))  # for whatever happened before the watches were in place
    threads = threading.active_count()
    while observer.is_alive() and threading.active_count() >= threads:
        time.sleep(_CHECK_SECONDS)


def _observer(mode: str) -> BaseObserver:
    if mode == "poll":
        return PollingObserver(timeout=_POLL_SECONDS)
    if sys.platform != "linux":
        from watchdog.observers import Observer

        return Observer()
    from watchdog.observers.inotify import InotifyObserver
    from watchdog.observers.inotify_move_event_grouper import InotifyMoveEventGrouper

    # watchdog holds back every event for 0.5 s after a rename out of a watch, hoping to pair it. Hints need no pairs.
    InotifyMoveEventGrouper.delay = 0
    # Full events tell a file that was renamed in from one that was created and is still to be written.
    return InotifyObserver(generate_full_events=True)


def _started(observer: BaseObserver, handler: "_Handler", home: Home) -> BaseObserver:
    for path, recursive in ((home.queues, True), (home.folders[ARCHIVE], False), (home.root, False)):
        observer.schedule(handler, str(path), recursive=recursive, event_filter=_WANTED)
    observer.start()
    return observer


class _Handler(events.FileSystemEventHandler):
    def __init__(self, home: Home, end: socket.socket) -> None:
        self.end = end
        self.config = str(home.config)
        self.folders = {str(path): folder for folder, path in home.folders.items()}

    def send(self, hint: Hint) -> None:
        try:
            self.end.sendall(msgspec.json.encode(hint) + b"\n")
        except OSError:
            os._exit(0)  # the scheduler has gone

    def dispatch(self, event: events.FileSystemEvent) -> None:
        if isinstance(event, events.EventsLostEvent):
            self.send(Hint(None))
            return
        is_write = event.event_type in (events.EVENT_TYPE_CREATED, events.EVENT_TYPE_MODIFIED)
        for path, renamed_in in ((event.dest_path, True), (event.src_path, False if is_write else None)):
            parent, name = os.path.split(os.fsdecode(path))
            if path == self.config or path in self.folders:
                self.send(Hint(None))
            elif (folder := self.folders.get(parent)) and is_listed(folder, name):
                self.send(Hint(Place(folder, names.packed(name)), renamed_in))
