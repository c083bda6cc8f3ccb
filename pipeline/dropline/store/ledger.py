"""The one primitive that rewrites and moves a task file while a person may move, edit or delete it.

Under one lock, for a batch of changes:

1. Skip each change whose record or file is no longer as it was read, or whose file is open for writing.
2. Write the new versions to state/swap/, then an intent that describes the whole batch, and sync both.
3. Exchange each with its source. If the source is gone, the person won.
4. Rename each to its destination without replacing anything, and sync the folders.
5. Write the records and the journal, sync them, and clear the intent.

Whoever takes the lock and finds an intent completes steps 4 and 5 for the files that were exchanged. So a file
that is not where its record says was moved by a person, and never by a script that crashed.
"""

import fcntl
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import islice

import msgspec
from msgspec.structs import replace

from dropline import clock, folders, fs, limits, names
from dropline.folders import ARCHIVE, DONE, Folder
from dropline.home import Home, Place
from dropline.store import journal, records, swap
from dropline.store import task as tasks
from dropline.store.journal import Event
from dropline.store.task import Change, Task
from dropline.task.record import Record
from dropline.task.stamp import stamp
from dropline.text import one_line


class Step(msgspec.Struct):
    """One change in the intent, with all that is needed to finish it."""

    source: Place | None
    target: Place | None
    swapped: str  # the new version's name in state/swap/; empty where no file is rewritten
    record: Record
    event: Event | None
    also: tuple[Record, ...] = ()
    files: dict[str, bytes] = {}


class Ledger:
    def __init__(self, home: Home, script: str, echo: Callable[[Event], object] = lambda event: None) -> None:
        self.home = home
        self.script = script
        self.echo = echo
        self._intent = f"{home.state}/intent.json"
        self._locked = False

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Held for moments only, and freed by the kernel when its holder dies. Never fork while holding it."""
        if self._locked:
            yield
            return
        path = f"{self.home.locks}/moves.lock"
        if not os.path.exists(path):
            self.home.create()
        # Not filelock, which polls: a waiter here must wake at once.
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            self._locked = True
            self._recover()
            yield
        finally:
            self._locked = False
            os.close(descriptor)

    def read(self, place: Place) -> Task:
        with self.lock():
            return tasks.read(self.home, place)

    def apply(self, change: Change) -> Record | None:
        """The saved record, or None if the task had changed and must be read again."""
        return self.apply_all([change])[0]

    def apply_all(self, changes: Sequence[Change]) -> list[Record | None]:
        now = time.time()
        planned = [self._plan(change, now) for change in changes]
        with self.lock():
            steps: dict[int, Step] = {}
            claimed: set[str] = set()
            for number, (change, (step, data)) in enumerate(zip(changes, planned, strict=True)):
                involved = {change.task.id, *(record.id for record in change.also)}
                if claimed.isdisjoint(involved) and self._is_current(change, step):
                    claimed |= involved
                    steps[number] = step
                    if step.swapped:
                        fs.write(f"{self.home.swap}/{step.swapped}", data, like=change.task.status)
            if steps:
                fs.sync([f"{self.home.swap}/{step.swapped}" for step in steps.values() if step.swapped])
                self._intend(list(steps.values()))
                steps = {number: step for number, step in steps.items() if self._exchange(step, changes[number])}
                self._finish(list(steps.values()), recovering=False)
        return [steps[number].record if number in steps else None for number in range(len(changes))]

    def amend(self, record: Record, note: str = "", by: str = "") -> Record | None:
        """Save a changed record without touching its file, which may be gone. None if another change came first."""
        with self.lock():
            if not self._has_version(record):
                return None
            record = replace(record, version=record.version + 1)
            event = Event(clock.stamp(), by or self.script, one_line(note, 600), record.id, record.version)
            steps = [Step(None, None, "", record, event if note else None)]
            self._intend(steps)
            self._finish(steps, recovering=False)
        return record

    def set_aside(self, place: Place, reason: str) -> None:
        """Move what cannot be read as a task to 8-error, untouched, with the reason in a file beside it."""
        with self.lock(), suppress(FileNotFoundError):
            target = self._rename(place, Place(folders.ERROR, place.file_name), os.urandom(2).hex())
            name = names.shortened(target.name, 240) + names.REASON_SUFFIX
            fs.write(self.home.path(Place(target.folder, name)), f"{reason}\n".encode())
            shown = one_line(names.unpacked(target.name))
            event = Event(clock.stamp(), self.script, reason, file=shown, source=place.folder, target=target.folder)
            fs.sync([self.home.folders[target.folder], journal.append(self.home, [event])])
            self.echo(event)

    def _plan(self, change: Change, now: float) -> tuple[Step, bytes]:
        task, source = change.task, change.task.place
        if not change.by and not folders.is_legal(self.script, source.folder, change.to):
            raise AssertionError(f"{self.script} may not move a file from {source.folder} to {change.to}")
        record = replace(change.record, version=change.record.version + 1)
        also = tuple(replace(other, version=other.version + 1) for other in change.also)
        if not change.note:
            return Step(None, None, "", record, None, also, dict(change.files)), b""
        # A person's move is told from where the line last saw the file.
        came_from = (record.folder if change.by else None) or source.folder
        if change.to is not record.folder:
            record = replace(record, moved=now)
        at, name = clock.stamp(now), one_line(names.unpacked(source.file_name))
        by, note = change.by or self.script, one_line(change.note, 600)
        event = Event(at, by, note, record.id, record.version, name, came_from, change.to)
        data = stamp(task.document, task.record, record, [f"- {at} {event.summary()}"], change.notes).encode()
        swapped = swap.name_for(source.file_name, task.data, data, now)
        return Step(source, _target(source, change.to, at), swapped, record, event, also, dict(change.files)), data

    def _has_version(self, record: Record) -> bool:
        saved = records.load(self.home, record.id)
        return (saved.version if saved else 0) == record.version

    def _is_current(self, change: Change, step: Step) -> bool:
        is_unknown = not change.task.document.id  # then no record can exist yet
        if not all(map(self._has_version, change.also if is_unknown else (change.record, *change.also))):
            return False
        return not step.swapped or self._is_unchanged(change.task)

    def _is_unchanged(self, task: Task) -> bool:
        try:
            data, _, being_written = fs.read_plain(self.home.path(task.place), limits.TASK_BYTES + 1)
        except OSError as error:
            if fs.is_disk_fault(error):
                raise
            return False
        return data == task.data and not being_written

    def _intend(self, steps: list[Step]) -> None:
        fs.write(self._intent, msgspec.json.encode(steps))
        fs.sync([self._intent])

    def _exchange(self, step: Step, change: Change) -> bool:
        if not step.source:
            return True
        new_version, source = f"{self.home.swap}/{step.swapped}", self.home.path(step.source)
        # The syncs took a while. A write that still slips in after this look is kept as a conflict copy.
        with suppress(FileNotFoundError):
            if _signature(os.lstat(source)) == _signature(change.task.status):
                fs.exchange(new_version, source)
                return True
        with suppress(FileNotFoundError):
            os.unlink(new_version)
        return False

    def _recover(self) -> None:
        try:
            if not os.stat(self._intent).st_size:
                return
            with open(self._intent, "rb") as file:
                steps = msgspec.json.decode(file.read(), type=list[Step])
        except FileNotFoundError:
            return
        except (msgspec.MsgspecError, UnicodeDecodeError):
            steps = []  # cut short while it was written, so nothing had been exchanged
        self._finish([s for s in steps if not s.swapped or swap.was_exchanged(self.home, s.swapped)], recovering=True)

    def _finish(self, steps: list[Step], *, recovering: bool) -> None:
        touched: set[fs.StrPath] = set()
        for step in steps:
            if step.source and step.target:
                place = self._arrive(step.source, step.target, step.record.id, recovering=recovering)
                step.record = replace(step.record, place=place)
                if place.folder is DONE and step.target.folder is DONE:
                    step.record = replace(step.record, shown=step.record.commit)
                touched |= {os.path.dirname(self.home.path(at)) for at in (step.source, place)}
        for step in steps:
            for record in (step.record, *step.also):
                path = records.save(self.home, record)
                touched |= {path, os.path.dirname(path)}
            for name, data in step.files.items():
                fs.write(path := f"{self.home.state}/{name}", data)
                touched |= {path, os.path.dirname(path)}
        events = [step.event for step in steps if step.event]
        if events and recovering:
            with suppress(FileNotFoundError):
                written = journal.path_of(self.home, events[0].at).read_bytes()
                events = [event for event in events if msgspec.json.encode(event) not in written]
        if events:
            touched.add(journal.append(self.home, events))
        fs.sync(touched)
        with suppress(FileNotFoundError):
            os.truncate(self._intent, 0)
        for event in events:
            self.echo(event)

    def _arrive(self, source: Place, target: Place, task_id: str, *, recovering: bool) -> Place:
        """Where the file was last seen. If a person took it on the way, that is its source."""
        if source == target:
            return source
        if recovering and not tasks.holds(self.home, source, task_id):
            tried = islice(_places(target, task_id), 3)
            return next((place for place in tried if tasks.holds(self.home, place, task_id)), source)
        with suppress(FileNotFoundError):
            return self._rename(source, target, task_id)
        return source

    def _rename(self, source: Place, target: Place, tag: str) -> Place:
        path = self.home.path(source)
        for place in _places(target, tag):
            destination = self.home.path(place)
            with suppress(FileExistsError):
                try:
                    fs.rename_new(path, destination)
                except FileNotFoundError:  # the destination's folder may be what is missing
                    os.makedirs(os.path.dirname(destination), exist_ok=True)
                    fs.rename_new(path, destination)
                return place
        raise AssertionError("the names never run out")


def _signature(status: os.stat_result) -> tuple[int, int, int]:
    return status.st_ino, status.st_size, status.st_mtime_ns


def _target(source: Place, to: Folder, at: str) -> Place:
    if to is ARCHIVE and (source.folder is not ARCHIVE or "/" not in source.name):
        return Place(to, f"{at[:10].replace('-', '/')}/{source.file_name}")
    return source if to is source.folder else Place(to, source.file_name)


def _places(target: Place, tag: str) -> Iterator[Place]:
    date = target.name.removesuffix(target.file_name)
    return (Place(target.folder, date + name) for name in names.with_suffixes(target.file_name, tag))
