"""The append-only journal: one JSON line an event, in one file a day."""

import os
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec

from dropline.home import Home
from dropline.util import clock, fs
from dropline.util.text import one_line


class Event(msgspec.Struct, frozen=True, omit_defaults=True, rename={"source": "from", "target": "to"}):
    at: str
    by: str  # a script, or a person
    note: str
    id: str = ""
    version: int = 0
    file: str = ""
    source: str = ""
    target: str = ""
    waiting: str = ""  # these two as in the record after the change, so that no program need read the note
    outcome: str = ""
    unchanged: bool = False  # a round ended on the commit or text that the ticket had before
    sent_to: str = ""  # the notification service that took a message

    def summary(self) -> str:
        move = f"{self.source} -> {self.target}: " if self.source != self.target else ""
        return f"{self.by}: {move}{self.note}"

    def __str__(self) -> str:
        return " ".join(filter(None, [self.at, self.id, self.file, self.summary()]))


_DECODER = msgspec.json.Decoder(Event)
_ENCODER = msgspec.json.Encoder()


def path_of(home: Home, at: str) -> Path:
    return home.journal / f"{at[:10]}.jsonl"


def append(home: Home, events: Sequence[Event]) -> Path:
    path = path_of(home, events[0].at)
    fs.append_lines(path, _ENCODER.encode_lines(events))
    return path


def remark(home: Home, by: str, note: str, file: str = "", sent_to: str = "") -> Event:
    """Record something that is no task's move. A full disk must not stop the report of a full disk."""
    event = Event(clock.stamp(), by, one_line(note, 1000), file=file, sent_to=sent_to)
    try:
        fs.sync([append(home, [event])])
    except OSError:
        with suppress(OSError):
            print(event, file=sys.stderr, flush=True)
    return event


def events_in(data: bytes) -> Iterator[Event]:
    return _decoded(data.splitlines())


def events_at(path: Path) -> Iterator[Event]:
    """A line at a time, or a process that stays would grow with a busy day's journal."""
    with path.open("rb") as file:
        yield from _decoded(file)


def _decoded(lines: Iterable[bytes]) -> Iterator[Event]:
    for line in lines:
        with suppress(msgspec.MsgspecError, UnicodeDecodeError):  # a line that a crash cut short
            yield _upgraded(_DECODER.decode(line))


def _upgraded(event: Event) -> Event:
    """A line of format 1 says these only in its note."""
    if event.by == "work" and event.note.startswith("no new commit"):
        return msgspec.structs.replace(event, unchanged=True)
    if event.by == "notify" and not event.sent_to and event.note.startswith("sent to "):
        return msgspec.structs.replace(event, sent_to=event.note.removeprefix("sent to ").partition(": ")[0])
    return event


def read(home: Home, since: float = 0) -> Iterator[Event]:
    """From the start of that day on."""
    first = path_of(home, clock.stamp(since))
    for path in sorted(home.journal.glob("*.jsonl")):
        if path >= first:
            yield from events_at(path)


class Tail:
    """The events that have been added since the last look."""

    def __init__(self, home: Home, back: int = 0) -> None:
        """The first look also gives the events in the last `back` bytes."""
        self.home = home
        self.path = path_of(home, clock.stamp())
        self.offset = max(self.path.stat().st_size - back, 0) if self.path.exists() else 0

    def new_events(self) -> list[Event]:
        events = self._rest()
        today = path_of(self.home, clock.stamp(time.time() - 2))
        if today > self.path:
            self.path, self.offset = today, 0
            events += self._rest()
        return events

    def _rest(self) -> list[Event]:
        try:
            size = os.stat(self.path).st_size
            if size == self.offset:
                return []
            with self.path.open("rb") as file:
                self.offset = file.seek(self.offset if size > self.offset else 0)
                whole, newline, _ = file.read().rpartition(b"\n")
        except OSError:
            return []
        self.offset += len(whole + newline)
        return list(events_in(whole))
