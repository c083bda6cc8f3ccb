"""Take a chat's messages live, and catch up on each room from its cursor: at the start, after a gap, and at each poll.

One message is one trigger, however often and however it comes.

Neither service lists a room's replies by time, so catching up looks only into recent threads. After a gap, a sweep
walks back through all the older ones. It spends spare calls as they accrue, and goes on where it left off.
"""

import threading
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace as altered

import msgspec
from msgspec.structs import replace

from dropline.channels import intake
from dropline.channels.base import Denied, Gone
from dropline.channels.chat.base import ChatMessage, ChatSettings, Room, Service, ThreadsClosed
from dropline.channels.intake import Fetcher, Trigger
from dropline.store import records
from dropline.store.history import Threads, task_of
from dropline.store.store import Store
from dropline.task import request
from dropline.task.document import digest
from dropline.task.record import Origin, thread_id
from dropline.task.request import quoted
from dropline.util import clock, fs
from dropline.util.errors import BadText, DroplineError, TryAt
from dropline.util.text import ends_of

_MOST_QUOTED = 8000  # characters
_STRANGERS_KEPT = 7 * 86400
_OVERLAP = 120  # seconds; a listing may lag, and clocks differ
_STEADY = 60  # a connection that held this long is made again at once
_LONGEST_PAUSE = 60
_SWEEP_PAUSE = 60
_DIRECT_ROOMS_HOLD = 3600  # seconds for which they are not asked for again


class ChatIntake:
    """Each thread of execution needs its own, as it needs its own `Store`."""

    def __init__(self, store: Store, name: str, settings: ChatSettings, service: Service) -> None:
        self.store, self.name, self.settings, self.service = store, name, settings, service
        self.rooms: dict[str, Room | None] = {}
        self._note = store.prompts.notes("channel/notes")
        # A refused stranger's event does not count as known, so those are marked here.
        self._strangers = intake.folder_of(store.home) / f"{name}.strangers"

    def take(self, messages: Iterable[ChatMessage]) -> list[Trigger]:
        written = []
        for message in sorted(messages, key=lambda message: message.at):
            trigger = self.trigger_for(message)
            if trigger:
                written += intake.write_triggers(self.store, [trigger], self.service.skew)
                if not self.settings.has_member(message.sender):
                    fs.write(self._strangers / digest(message.event), b"")
        return written

    def trigger_for(self, message: ChatMessage) -> Trigger | None:
        """None if it is known already, or is not for this channel."""
        settings, words = self.settings, self._words_of(message)
        if message.is_ours or not message.sender or not (words.strip() or message.files):
            return None
        if not settings.has_place(message.room) or (self._strangers / digest(message.event)).exists():
            return None
        room, thread = self.room(message.room), f"{message.room}/{message.root}"
        origin = Origin(self.name, message.event, thread, message.sender, addressed=room.is_direct, url=message.url)
        origin = replace(origin, private=room.is_private, room=message.room if room.is_private else "")
        trigger = Trigger(origin, words, message.at, message.files)
        is_member = settings.has_member(message.sender)
        if intake.is_known(self.store, trigger):
            return self._after_edit(trigger, message.edited_at) if message.edited_at and is_member else None
        if not is_member:
            is_report = message.is_root and settings.candidates_from == "anyone" and settings.has_candidates_in(thread)
            return trigger if is_report or self.asks(trigger) else None
        return self._with_root(trigger, message) if self.asks(trigger) and not message.is_root else trigger

    def room(self, room: str) -> Room:
        known = self.rooms.get(room)
        if not known:
            known = self.rooms[room] = self.service.room(room)
        return known

    def asks(self, trigger: Trigger) -> bool:
        return trigger.origin.addressed or request.addresses(trigger.words, self.settings.account)

    def forget_old_strangers(self) -> None:
        for mark in intake.stale_files(self._strangers, _STRANGERS_KEPT):
            mark.unlink(missing_ok=True)

    def _words_of(self, message: ChatMessage) -> str:
        return quoted(self._note("unreadable", kind=message.unreadable)) if message.unreadable else message.words

    def _with_root(self, trigger: Trigger, message: ChatMessage) -> Trigger:
        """A request points at its thread's first message, which may be a stranger's or older than the channel."""
        if request.command_in(trigger.words, self.settings.account) or self._has_open_ticket(trigger.origin):
            return trigger
        with suppress(Gone, Denied):
            for root in (each for each in self.service.thread(message.room, message.root) if each.is_root):
                known = Trigger(replace(trigger.origin, event=root.event), "", 0)
                if not (self.settings.has_member(root.sender) and intake.is_known(self.store, known)):
                    text = ends_of(self._words_of(root), _MOST_QUOTED)
                    quote = quoted(self._note("thread_root", sender=root.sender, text=text))
                    files = (*trigger.attachments, *root.files)
                    return altered(trigger, words=f"{trigger.words}\n\n{quote}", attachments=files)
        return trigger

    def _after_edit(self, now: Trigger, at: float) -> Trigger | None:
        """An edit that brings the agent in is a request. One to a request is background for its ticket."""
        with self.store.ledger.lock():
            record = intake.record_of(self.store.home, now.origin)
            try:
                task = task_of(self.store.home, record) if record else self.store.ledger.read(now.place)
            except (FileNotFoundError, BadText):
                return None
        # What was added to the words, such as the list of attachments, is quoted.
        before, words = task.words.strip() if task else "", now.words.strip()
        if not task or before == words or before.startswith(f"{words}\n\n> "):
            return None
        if not self.asks(altered(now, words=before)):
            asked = replace(now.origin, event=f"{now.origin.event}:asked")
            return altered(now, origin=asked, at=at) if self.asks(now) else None
        if record and record.ended and not self._has_open_ticket(now.origin):
            return None
        origin = replace(now.origin, event=f"{now.origin.event}:edit:{digest(words)[:8]}", addressed=False)
        return Trigger(origin, quoted(self._note("message_edited", text=words)), at)

    def _has_open_ticket(self, origin: Origin) -> bool:
        tickets = Threads(self.store.home).tickets(thread_id(origin.source, origin.thread))
        return any(not ticket.ended for ticket in tickets)


_History = tuple[list[ChatMessage], ThreadsClosed | None]  # what could be read, and why that is not all


def _is_new(message: ChatMessage, since: float, start: float) -> bool:
    """An edit counts as saying it, but never makes a request of what is older than the channel."""
    return max(message.at, message.edited_at) >= since and message.at >= start


class Sweep(msgspec.Struct):
    """What was said after `since`, in a room's threads that began before `before`, has yet to be looked for."""

    since: float
    before: float
    next_since: float = 0  # of a gap that came meanwhile, which needs a sweep of its own


class Cursors(msgspec.Struct):
    """On the service's clock."""

    listed: float  # a room that was not there then has nothing older for us
    rooms: dict[str, float] = {}
    sweeps: dict[str, Sweep] = {}
    heard: float = 0  # the connection, if there is one, had held until then
    spent_until: float = 0  # the spare calls that accrue until then are used up
    direct_at: float = 0  # when the members' direct conversations were last asked for

    def add_gap(self, room: str, since: float, before: float) -> None:
        sweep = self.sweeps.get(room)
        if not sweep:
            self.sweeps[room] = Sweep(since, before)
        elif not sweep.next_since:
            sweep.next_since = since

    def advance(self, room: str, before: float, next_before: float) -> None:
        """A sweep has come this far; 0 is its end. `next_before` is where another would start."""
        sweep = self.sweeps.pop(room)  # so that it waits behind the other rooms
        if before:
            self.sweeps[room] = replace(sweep, before=before)
        elif sweep.next_since:
            self.sweeps[room] = Sweep(sweep.next_since, next_before)


class ChatFetcher(Fetcher):
    def __init__(self, store: Store, name: str, settings: ChatSettings) -> None:
        self.store, self.name, self.settings = store, name, settings
        self.service = settings.service(name, waits_out_limits=True)
        self._intake = ChatIntake(store, name, settings, self.service)
        self._live = ChatIntake(Store(store.home, store.script, store.live), name, settings, settings.service(name))
        folder = intake.folder_of(store.home)
        self._began, self._cursors, self._direct = (folder / f"{name}.{end}" for end in ("began", "cursors", "direct"))
        self._missed = threading.Event()
        self._is_behind = True
        self._disconnects = 0
        self._rests_until = 0.0
        self._is_sweeping = False
        self._cannot_connect = False

    def connect(self) -> None:
        if not self._live.service.is_listening:
            self._is_behind = True
            self._cannot_connect = True
            self._live.service.listen(self._on_message, self._missed.set)
            self._cannot_connect = False

    def wait(self, seconds: float) -> None:
        started = time.monotonic()
        seconds = min(seconds, _SWEEP_PAUSE) if self._is_sweeping else seconds
        while True:
            left = started + seconds - time.monotonic()
            if left <= 0:
                return
            if not self._live.service.is_listening or self._missed.wait(min(left, 1)):
                self._disconnects = 0 if time.monotonic() > started + _STEADY else self._disconnects + 1
                time.sleep(min(clock.backoff(self._disconnects + 1, 0.25, _LONGEST_PAUSE), left))
                return

    def _on_message(self, message: ChatMessage) -> None:
        """Raises if the message is not on disk, so that it is not acknowledged."""
        live, start = self._live, self._start() or time.time()
        try:
            # Any change to an old message announces it again, and must not make a request of the backlog.
            if message.is_ours or message.at < start - _OVERLAP or not self.settings.has_place(message.room):
                return
            if live.room(message.room).is_direct and self.settings.has_member(message.sender):
                self._note_direct(message.room)
            if self._is_behind and not message.is_root:  # a stop should not pass the request that came in a gap
                with suppress(DroplineError):
                    live.take(
                        each
                        for each in live.service.thread(message.room, message.root)
                        if start <= each.at < message.at
                    )
            live.take([message])
        except Exception:
            self._is_behind = True
            self._missed.set()  # the fetch meets the same fault, and reports it
            raise

    def _note_direct(self, room: str) -> None:
        """Not every service lists these. One that is new to us may hold what was said in a gap."""
        is_new = room not in self._intake.rooms and not (self._direct / room).exists()
        fs.write(self._direct / room, b"")
        if is_new:
            self._missed.set()

    def fetch(self) -> list[Trigger]:
        is_whole = self._live.service.is_listening and not self._is_behind and not self._missed.is_set()
        # With no connection it is called every minute, which would soon use up a month's calls.
        is_rationed = self._cannot_connect and self.settings.rest_after(1) > 0
        cursors, calls, written = fs.load_json(self._cursors, Cursors), self.service.calls, []
        if is_rationed and cursors and not self._has_spare_calls(cursors):
            return []
        is_resting = is_whole and time.time() < self._rests_until
        if is_resting:
            self._live.rooms = {}  # a group may have been made private
        else:
            written = self._catch_up(is_whole=is_whole, is_rationed=is_rationed)
            rest = self.settings.rest_after(self.service.calls - calls)
            self._rests_until = time.time() + max(rest, self.settings.poll * 0.9 if self._is_sweeping else 0)
        return written + self._sweep()

    def _catch_up(self, *, is_whole: bool, is_rationed: bool) -> list[Trigger]:
        self._is_behind |= not is_whole  # until this has worked
        self._missed.clear()
        calls, start = self.service.calls, self._start()
        listed, now = dict(self.service.rooms()), self._now()
        is_first = start is None
        if start is None:  # the first fetch takes no backlog
            start = now
            fs.replace(self._began, b"%.6f\n" % start)
        known = fs.load_json(self._cursors, Cursors) or Cursors(start)
        if not is_whole and not is_first and now > known.direct_at + _DIRECT_ROOMS_HOLD:
            known.direct_at = now
            self._find_direct_rooms()
        rooms, followed = self._rooms(listed), self._followed()
        # A connection that has died looks whole for a while, so it is believed only up to the fetch before.
        cursors = replace(known, listed=now, heard=known.listed if is_whole else now)
        # A direct conversation may be found long after its first message. What a new member once wrote was refused.
        unlisted = max(start, min(known.listed, now - _STRANGERS_KEPT + 2 * _OVERLAP))
        cursors.rooms = {room: known.rooms.get(room, known.listed if room in listed else unlisted) for room in rooms}
        cursors.sweeps = {room: sweep for room, sweep in known.sweeps.items() if room in rooms}
        written: list[Trigger] = []
        faults: list[DroplineError] = []
        # Those furthest behind go first, and one that fails holds up no other.
        for room in sorted(rooms, key=cursors.rooms.__getitem__):
            since = max(cursors.rooms[room] - _OVERLAP, start)
            if not is_whole and not is_first:
                gap = max(min(since, (known.heard or since) - _OVERLAP), start)
                cursors.add_gap(room, gap, since - self.settings.threads_for)
            try:
                messages, closed = self._history(room, since, followed)
                written += self._intake.take(messages)
                if closed:  # its replies are asked for again until the app has the right
                    cursors.sweeps[room] = Sweep(cursors.sweeps.get(room, Sweep(since, now)).since, now)
                    faults.insert(0, closed)  # The last is raised, and any other fault matters more.
                cursors.rooms[room] = max(cursors.rooms[room], now - self.settings.threads_for) if closed else now
            except DroplineError as fault:
                faults.append(fault)
                if isinstance(fault, TryAt):
                    break
        self._spend(cursors, self.service.calls - calls if is_rationed else 0)
        fs.replace(self._cursors, msgspec.json.encode(cursors))
        self._is_sweeping = bool(cursors.sweeps)
        if faults:
            raise faults[-1]
        self._is_behind = self._missed.is_set()
        self._intake.forget_old_strangers()
        return written

    def _sweep(self) -> list[Trigger]:
        """A page at a time for each room in turn, so that the newest threads of all come first."""
        cursors, start = fs.load_json(self._cursors, Cursors), self._start()
        written: list[Trigger] = []
        while cursors and start and cursors.sweeps and self._has_spare_calls(cursors) and not self._missed.is_set():
            (room, sweep), calls = next(iter(cursors.sweeps.items())), self.service.calls
            before = sweep.before
            try:
                found, following = self.service.older(room, sweep.since, before)
                written += self._intake.take(each for each in found if _is_new(each, sweep.since, start))
                before = following
            except Gone:
                before = 0
            finally:  # one that fails goes to the back too
                cursors.advance(room, before, self._now() - self.settings.threads_for)
                self._spend(cursors, self.service.calls - calls)
                fs.replace(self._cursors, msgspec.json.encode(cursors))
        self._is_sweeping = bool(cursors and cursors.sweeps)
        return written

    def _has_spare_calls(self, cursors: Cursors) -> bool:
        return cursors.spent_until < self._now()

    def _spend(self, cursors: Cursors, calls: int) -> None:
        most, a_second = self.settings.SPARE_CALLS
        cursors.spent_until = max(cursors.spent_until, self._now() - most / a_second) + calls / a_second

    def _now(self) -> float:
        return time.time() + self.service.skew

    def _find_direct_rooms(self) -> None:
        try:
            rooms = self.service.direct_rooms([member.removeprefix("@") for member in self.settings.members])
        except DroplineError:
            return  # Each is then learnt from its first live message, and its last week is read.
        for room in rooms:
            fs.write(self._direct / room, b"")

    def fetch_since(self, start: float) -> list[Trigger]:
        found, closed = self._everything(start)
        written = self._intake.take(found)
        if closed:
            raise closed
        return written

    def unrecorded(self, start: float | None) -> list[Trigger]:
        message, closed = self._everything(start or self._start() or time.time())
        if closed:  # a check that saw only a part must not pass
            raise closed
        found = filter(None, map(self._intake.trigger_for, message))
        return [each for each in found if self.settings.has_member(each.origin.sender) and self._intake.asks(each)]

    def _everything(self, since: float) -> _History:
        followed = self._followed()
        self._find_direct_rooms()
        rooms = [self._history(room, since, followed, whole=True) for room in self._rooms(self.service.rooms())]
        return [message for found, _ in rooms for message in found], next(
            (closed for _, closed in rooms if closed), None
        )

    def _history(self, room: str, since: float, followed: dict[str, set[str]], *, whole: bool = False) -> _History:
        """Of the recent threads and the followed ones, or with `whole` of all."""
        start, before = min(self._start() or since, since), since - self.settings.threads_for
        found: list[ChatMessage] = []
        closed = None
        try:
            for message in self.service.history(room, since, before, followed[room]):
                found.append(message)
            while whole and before > 0:
                older, before = self.service.older(room, since, before)
                found += older
        except Gone:
            return [], None
        except ThreadsClosed as fault:
            closed = fault
        return list({each.event: each for each in found if _is_new(each, since, start)}.values()), closed

    def _rooms(self, listed: Mapping[str, Room | None]) -> list[str]:
        self._intake.rooms = dict(listed)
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
        home, followed = self.store.home, defaultdict[str, set[str]](set)
        for record in records.every(home, ended=False):
            for origin in (record.origin, record.conversation.reply_to, *record.conversation.steerers):
                if origin and origin.source == self.name:
                    room, _, root = origin.thread.partition("/")
                    followed[room].add(root)
        return followed
