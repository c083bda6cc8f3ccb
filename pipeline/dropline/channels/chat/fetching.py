"""Hear a chat live, and catch up on each room from its cursor: at the start, after a gap, and now and then."""

import threading
import time
from collections import defaultdict
from contextlib import suppress

import msgspec

from dropline import fs, jsonfiles
from dropline.channels import health
from dropline.channels.chat.intake import Intake
from dropline.channels.chat.service import Said, ThreadsClosed
from dropline.channels.chat.settings import ChatSettings
from dropline.channels.protocol import Fetcher, Gone
from dropline.channels.triggers import Trigger
from dropline.errors import DroplineError, TryAt
from dropline.line import Line
from dropline.store import records

_OVERLAP = 120  # seconds; a listing may lag, and clocks differ
_STEADY = 60  # a connection that held this long is made again at once
_LONGEST_PAUSE = 60

_Heard = tuple[list[Said], ThreadsClosed | None]  # what could be read, and why that is not all


class Cursors(msgspec.Struct):
    """On the service's clock."""

    listed: float  # a room that was not there then has nothing older for us
    rooms: dict[str, float] = {}


class ChatFetcher(Fetcher):
    def __init__(self, line: Line, name: str, settings: ChatSettings) -> None:
        self.line, self.name, self.settings = line, name, settings
        self.service = settings.service(name, is_patient=True)
        self._intake = Intake(line, name, settings, self.service)
        self._live = Intake(Line(line.home, line.script, line.live), name, settings, settings.service(name))
        folder = health.folder_of(line.home)
        self._began, self._cursors, self._direct = (folder / f"{name}.{end}" for end in ("began", "cursors", "direct"))
        self._missed = threading.Event()
        self._is_behind = True
        self._setbacks = 0

    def connect(self) -> None:
        if not self._live.service.is_listening:
            self._is_behind = True
            self._live.service.listen(self._hear, self._missed.set)

    def wait(self, seconds: float) -> None:
        started = time.monotonic()
        while (left := started + seconds - time.monotonic()) > 0:
            if not self._live.service.is_listening or self._missed.wait(min(left, 1)):
                self._setbacks = 0 if time.monotonic() > started + _STEADY else self._setbacks + 1
                time.sleep(min(0.25 * 2 ** min(self._setbacks, 10), _LONGEST_PAUSE, left))
                return

    def _hear(self, said: Said) -> None:
        """Raises if the message is not on disk, so that it is not acknowledged."""
        live, start = self._live, self._start() or time.time()
        try:
            # Any change to an old message announces it again, and must not make a request of the backlog.
            if said.is_ours or said.at < start - _OVERLAP or not self.settings.has_place(said.room):
                return
            if live.room(said.room).is_direct and self.settings.has_member(said.sender):
                fs.write(self._direct / said.room, b"")  # not every service lists these
            if self._is_behind and not said.is_root:  # a stop should not pass the request that came in a gap
                with suppress(DroplineError):
                    live.take(each for each in live.service.thread(said.room, said.root) if start <= each.at < said.at)
            live.take([said])
        except Exception:
            self._is_behind = True
            self._missed.set()  # the fetch meets the same fault, and reports it
            raise

    def fetch(self) -> list[Trigger]:
        self._missed.clear()
        rooms, now = self._rooms(), time.time() + self.service.skew
        if (start := self._start()) is None:  # the first fetch takes no backlog
            fs.replace(self._began, b"%.6f\n" % (start := now))
        cursors, followed = jsonfiles.load(self._cursors, Cursors) or Cursors(start), self._followed()
        cursors = Cursors(now, {room: cursors.rooms.get(room, cursors.listed) for room in rooms})
        written: list[Trigger] = []
        faults: list[DroplineError] = []
        # Those furthest behind go first, and one that fails holds up no other.
        for room in sorted(rooms, key=cursors.rooms.__getitem__):
            try:
                said, closed = self._said(room, max(cursors.rooms[room] - _OVERLAP, start), followed)
                written += self._intake.take(said)
                # Unread replies are asked for again for a while, in case the app is given the right.
                cursors.rooms[room] = max(cursors.rooms[room], now - self.settings.threads_for) if closed else now
                faults[:0] = [closed] if closed else []  # any other fault matters more
            except DroplineError as fault:
                faults.append(fault)
                if isinstance(fault, TryAt):
                    break
        fs.replace(self._cursors, msgspec.json.encode(cursors))
        if faults:
            raise faults[-1]
        self._is_behind = self._missed.is_set()
        self._intake.forget_old_strangers()
        return written

    def fetch_since(self, start: float) -> list[Trigger]:
        found, closed = self._everything(start)
        written = self._intake.take(found)
        if closed:
            raise closed
        return written

    def unrecorded(self, start: float | None) -> list[Trigger]:
        said, closed = self._everything(start or self._start() or time.time())
        if closed:  # a check that saw only a part must not pass
            raise closed
        found = filter(None, map(self._intake.trigger_for, said))
        return [each for each in found if self.settings.has_member(each.origin.sender) and self._intake.asks(each)]

    def _everything(self, since: float) -> _Heard:
        followed = self._followed()
        rooms = [self._said(room, since, followed) for room in self._rooms()]
        return [said for found, _ in rooms for said in found], next((closed for _, closed in rooms if closed), None)

    def _said(self, room: str, since: float, followed: dict[str, set[str]]) -> _Heard:
        """An edit counts as saying it, but never makes a request of what is older than the channel."""
        start = min(self._start() or since, since)
        found: list[Said] = []
        try:
            for said in self.service.history(room, since, since - self.settings.threads_for, followed[room]):
                if max(said.at, said.edited_at) >= since and said.at >= start:
                    found.append(said)
        except Gone:
            return [], None
        except ThreadsClosed as closed:
            return found, closed
        return found, None

    def _rooms(self) -> list[str]:
        self._intake.rooms = self.service.rooms()
        self._live.rooms = dict(self._intake.rooms)
        rooms = {*self._intake.rooms, *(mark.name for mark in self._direct.glob("*"))}
        return sorted(filter(self.settings.has_place, rooms))

    def _start(self) -> float | None:
        with suppress(FileNotFoundError):
            try:
                return float(self._began.read_bytes())
            except ValueError:
                return self._began.stat().st_mtime
        return None

    def _followed(self) -> dict[str, set[str]]:
        """By room, the threads of open tickets, however old."""
        home, followed = self.line.home, defaultdict[str, set[str]](set)
        for record in records.every(home, ended=False):
            for origin in (record.origin, record.reply_to, *record.steerers):
                if origin and origin.source == self.name:
                    room, _, root = origin.thread.partition("/")
                    followed[room].add(root)
        return followed
