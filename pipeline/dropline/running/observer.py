"""Watching through watchdog, where inotify cannot serve. It has threads, so it runs apart from the scheduler."""

import os
import socket
import threading
import time

import msgspec
from watchdog import events
from watchdog.observers import Observer
from watchdog.observers.api import BaseObserver
from watchdog.observers.polling import PollingObserver

from dropline.folders import ARCHIVE
from dropline.home import Home
from dropline.running.sightings import Sightings
from dropline.running.wire import Hint

_WANTED: list[type[events.FileSystemEvent]] = [
    *(events.FileCreatedEvent, events.FileMovedEvent, events.FileModifiedEvent, events.FileDeletedEvent),
    *(events.DirCreatedEvent, events.DirMovedEvent, events.DirDeletedEvent, events.EventsLostEvent),
]
_POLL_SECONDS = 0.5
_CHECK_SECONDS = 2


def observe(home: Home, end: socket.socket, *, polls: bool) -> None:
    """Send hints until the observer stops working. The scheduler then starts a new one and looks at everything."""
    handler = _Handler(home, end)
    home.create()
    try:
        observer = _started(PollingObserver(timeout=_POLL_SECONDS) if polls else Observer(), handler, home)
    except OSError:
        observer = _started(PollingObserver(timeout=_POLL_SECONDS), handler, home)
    handler.send([Hint(None)])  # for whatever happened before the watches were in place
    threads = threading.active_count()
    while observer.is_alive() and threading.active_count() >= threads:
        time.sleep(_CHECK_SECONDS)


def _started(observer: BaseObserver, handler: "_Handler", home: Home) -> BaseObserver:
    for path, recursive in ((home.queues, True), (home.folders[ARCHIVE], False), (home.root, False)):
        observer.schedule(handler, str(path), recursive=recursive, event_filter=_WANTED)
    observer.start()
    return observer


class _Handler(events.FileSystemEventHandler):
    def __init__(self, home: Home, end: socket.socket) -> None:
        self.end = end
        self.sightings = Sightings(home)

    def send(self, hints: list[Hint]) -> None:
        try:
            self.end.sendall(msgspec.json.Encoder().encode_lines(hints))
        except OSError:
            os._exit(0)  # the scheduler has gone

    def dispatch(self, event: events.FileSystemEvent) -> None:
        if isinstance(event, events.EventsLostEvent):
            self.send([Hint(None)])
            return
        is_write = event.event_type in (events.EVENT_TYPE_CREATED, events.EVENT_TYPE_MODIFIED)
        paths = ((event.dest_path, True), (event.src_path, False if is_write else None))
        self.send(self.sightings.hints((*os.path.split(os.fsdecode(path)), way) for path, way in paths))
