"""What a script is, and the loop that runs one: alone until nothing waits, or as a child of the scheduler.

The loop chooses which files to look at, waits until each is at rest, and keeps a fault on one from stopping the rest.
"""

import math
import mmap
import os
import signal
import socket
import struct
import time
import traceback
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from itertools import islice
from typing import ClassVar

from filelock import FileLock, Timeout

from dropline.config import Config
from dropline.home import ARCHIVE, ERROR, HELD, INBOX, Folder, NewerFormat, Place
from dropline.scheduler import process
from dropline.scheduler.process import Connection, Hint, Report, StopSignal
from dropline.store import journal
from dropline.store.store import Store
from dropline.store.tasks import rests_at
from dropline.task import transitions
from dropline.task.change import Change, Task
from dropline.util import fs, names
from dropline.util.errors import BadText, ConfigError, DroplineError

# Seconds before a file is looked at again.
_AFTER_A_FAULT = 2.0
_WHILE_OPEN = 0.25
_AFTER_A_RACE = 0.02

_READS_PER_LOCK = 128
_FLOOD_GAP_SECONDS = 0.02  # a flood of hints is over after this much silence
_FLOOD_SECONDS = 0.5  # the longest that a flood may hold up the next batch
_YIELD_SECONDS = 0.4  # a backlog waits this long after an urgent file, so that the next scripts get the lock for it
_OUR_FAULT = "This is a fault in Dropline. Move this file to 1-inbox to try again."


@dataclass(frozen=True)
class Later:
    """Leave the file, and look again at this time."""

    at: float


Decision = Change | Later | None


class Script:
    """The folders that a script serves, and what it decides about one file in them."""

    name: ClassVar[str]
    folders: ClassVar[tuple[Folder, ...]]
    batch: ClassVar[int] = 1  # how many decisions share one round of syncs
    exclusive: ClassVar[bool] = False  # it acts outside the home or spends money, so only one may run
    resident: ClassVar[bool] = False  # the scheduler keeps it running even when it has nothing to do
    debounced: ClassVar[bool] = False  # the scheduler collects its hints for a moment before it sends them
    needs_channels: ClassVar[bool] = False  # it is needed only in a home that has channels

    def __init__(self, store: Store) -> None:
        self.store = store
        self.again: list[Place] = []  # places for the runner to look at, although no event may name them
        self.crashes = CrashTracker()
        self.has_backlog = False  # the runner knows of files that it has yet to show to the script

    @classmethod
    def is_needed(cls, config: Config) -> bool:
        """The scheduler never starts a script that has nothing to do in this home."""
        return not cls.needs_channels or bool(config.channels)

    @classmethod
    def preflight(cls, store: Store) -> None:
        """Raise `ConfigError` for whatever would stop the script, before any task is touched."""

    def worth_opening(self, places: Sequence[Place]) -> Sequence[Place]:
        """Of the places that may have changed, those whose file is worth opening."""
        return places

    def urgent(self, arrival: Place, backlog: Iterable[Place]) -> Sequence[Place]:
        """The files to take ahead of a backlog, now that this one has arrived."""
        return ()

    def consider(self, task: Task) -> Decision:
        """Decide about a file that is at rest, and is new or where its record says."""
        return None

    def consider_all(self, tasks: Sequence[Task]) -> None:
        """Called with each batch before `consider`, for a script that decides several files together."""

    def rescanned(self) -> None:
        """Every file has just been looked at: at the start, and then on the slow timer."""

    def tick(self) -> float | None:
        """Do whatever is not about one file. Returns the time by which to be called again."""
        return None

    @property
    def busy(self) -> bool:
        """Whether something is under way that a lone run, or `--until-idle`, must wait for."""
        return False

    def descriptors(self) -> list[int]:
        """`tick` is also called when one of these can be read."""
        return []

    def close(self) -> None:
        """The script is ending cleanly."""


class CrashTracker:
    """Finds the file on which a script keeps dying, where there is no exception to catch.

    The script notes its current file in memory that it shares with the scheduler. Only a signal that a process brings
    on itself is counted, so a kill from outside blames no file.
    """

    _OWN_SIGNALS = (signal.SIGSEGV, signal.SIGBUS, signal.SIGABRT, signal.SIGFPE, signal.SIGILL, signal.SIGTRAP)
    _MOST_CRASHES = 2  # on one version of a file; the first may be chance
    _MARK = struct.Struct("Qq16s")

    def __init__(self) -> None:
        self._current = mmap.mmap(-1, self._MARK.size)
        self._crashes: Counter[bytes] = Counter()

    def begin(self, status: os.stat_result, step: bytes) -> bool:
        """Call it before a step, and `end` after. False if the step must be skipped, as it keeps crashing."""
        mark = self._MARK.pack(status.st_ino, status.st_ctime_ns, step)
        self._current[:] = mark
        return self._crashes[mark] < self._MOST_CRASHES

    def end(self) -> None:
        self._current[:] = bytes(self._MARK.size)

    def note_exit(self, exit_code: int) -> None:
        """Called in the scheduler, whose counts the script's next process inherits."""
        mark = self._current[:]
        if -exit_code in self._OWN_SIGNALS and any(mark):
            self._crashes[mark] += 1
        self.end()


def run_alone(kind: type[Script], store: Store) -> bool:
    """Do what is waiting. False if another process of this script is already doing it."""
    kind.preflight(store)
    store.home.create()
    stop = StopSignal(signal.SIGTERM, signal.SIGINT)
    try:
        lock = _acquire_lock(kind, store, timeout=0.5)
    except Timeout:
        return False
    with lock, _running(kind(store)) as runner:
        runner.rescan()
        while not stop.received:
            runner.step()
            if runner.fault or not runner.busy:
                break
            process.wait([stop.descriptor, *runner.script.descriptors()], runner.next_time)
    if runner.fault:
        raise DroplineError(runner.fault)
    return True


def run_under_scheduler(kind: type[Script], store: Store, end: socket.socket, crashes: CrashTracker) -> None:
    """Serve hints until the scheduler sends SIGTERM."""
    scheduler = Connection(end, Hint)
    hints_received = 0
    last_report = None
    with _acquire_lock(kind, store, timeout=-1), _running(kind(store)) as runner:
        runner.script.crashes = crashes
        stop = StopSignal(signal.SIGTERM)
        while not stop.received:
            hints_received += _receive_hints(scheduler, runner)
            if scheduler.closed:
                if stop.received:
                    break
                raise BrokenPipeError  # the scheduler was killed, so this is a crash and not a clean stop
            runner.step()
            report = Report(hints_received, runner.busy, runner.next_time is not None, runner.fault)
            if report != last_report:
                scheduler.send([report])
                last_report = report
            readable = process.wait([stop.descriptor, end.fileno(), *runner.script.descriptors()], runner.next_time)
            if stop.descriptor in readable:
                stop.drain()


def _receive_hints(scheduler: Connection[Hint], runner: "Runner") -> int:
    """In a flood more are on their way, and a stop may be among them. It must not wait for another whole batch."""
    count = 0
    deadline = time.monotonic() + _FLOOD_SECONDS
    while hints := scheduler.receive():
        count += len(hints)
        for hint in hints:
            if hint.place:
                runner.arrive(hint.place, hint.renamed_in)
            else:
                runner.rescan()
        if not runner.is_flooded or time.monotonic() > deadline:
            break
        process.wait([scheduler.fileno()], time.time() + _FLOOD_GAP_SECONDS)
    return count


def _acquire_lock(kind: type[Script], store: Store, timeout: float) -> AbstractContextManager[object]:
    """A negative `timeout` waits for ever."""
    if not kind.exclusive:
        return nullcontext()
    return FileLock(store.home.locks / f"{kind.__name__.lower()}.lock").acquire(timeout, poll_interval=0.02)


@contextmanager
def _running(script: Script) -> Iterator["Runner"]:
    yield Runner(script)
    script.close()  # not after an exception, which must cost an attempt like any other crash


class Runner:
    def __init__(self, script: Script) -> None:
        self.script = script
        self.store = script.store
        self.fault = ""  # what is wrong with the machine, while something is
        # The places to look at now, each with `Hint.renamed_in`.
        self._ready: dict[Place, bool | None] = {}
        # Files that are not yet at rest, each with when to look again. They keep the script busy.
        self._settling: dict[Place, tuple[float, bool | None]] = {}
        # Files to look at later, which do not keep it busy.
        self._postponed: dict[Place, float] = {}
        self._first_settling: dict[str, Task] = {}  # for each thread, its earliest message that is settling
        self._urgent: list[Place] = []
        self._yielded_at = -math.inf
        self._rescanning = False
        self._unlisted: list[Folder] = []  # what the rescan has yet to list
        self._next_tick: float | None = None
        self._faulty_until = 0.0

    def hint(self, place: Place, renamed_in: bool | None = None) -> None:
        self._postponed.pop(place, None)
        known = self._ready.get(place)
        if place in self._settling:
            _, known = self._settling.pop(place)
        self._ready[place] = known if renamed_in is None else renamed_in

    def arrive(self, place: Place, renamed_in: bool | None) -> None:
        """A hint from an event. Only such a file may go ahead of a backlog."""
        if self._has_long_backlog:
            self._urgent += self.script.urgent(place, self._ready)
        self.hint(place, renamed_in)

    def rescan(self) -> None:
        self._rescanning = True
        self._first_settling.clear()
        self._unlisted = list(self.script.folders)
        self._list_next_folder()

    def _list_next_folder(self) -> None:
        """One folder with files at a time, so that orphans resume before a long queue is read."""
        places: list[Place] = []
        while self._unlisted and not places:
            places = self.store.home.list(self._unlisted.pop(0))
        for place in sorted(places, key=self._arrival_order):
            self.hint(place)

    def _arrival_order(self, place: Place) -> tuple[int, str]:
        try:
            return os.lstat(self.store.home.path(place)).st_mtime_ns, place.name
        except OSError:
            return 0, place.name

    @property
    def busy(self) -> bool:
        return bool(self._ready or self._settling or self._rescanning or self.script.busy)

    @property
    def next_time(self) -> float | None:
        if self._is_yielding:
            return time.time() + _AFTER_A_RACE
        if self._ready or (self._rescanning and not self.fault):
            return 0
        times = [*(at for at, _ in self._settling.values()), *self._postponed.values(), self._next_tick]
        return min(filter(None, times), default=None)

    @property
    def _has_long_backlog(self) -> bool:
        return len(self._ready) > self.script.batch

    @property
    def is_flooded(self) -> bool:
        """Whether events have filled the next batch, and no urgent file is yet among them."""
        return self.script.batch > 1 and self._has_long_backlog and not self._urgent and not self._rescanning

    @property
    def _is_yielding(self) -> bool:
        return self._has_long_backlog and time.monotonic() < self._yielded_at + _YIELD_SECONDS

    def step(self) -> None:
        """Deal with one batch of what is due."""
        self.store.live.refresh()
        now = time.time()
        due = [place for place, (at, _) in self._settling.items() if at <= now]
        due += [place for place, at in self._postponed.items() if at <= now]
        for place in due:
            self.hint(place)
        batch: dict[Place, bool | None] = {}
        try:
            self._fill(batch)
            self._serve(batch)
            batch.clear()
            if self._rescanning and not self._ready and not self._unlisted:
                self.script.rescanned()
                self._rescanning = False
            self.script.has_backlog = bool(self._ready)
            self._next_tick = self.script.tick()
            if not self._ready:
                self._list_next_folder()
            if now >= self._faulty_until:
                self.fault = ""
        except OSError as error:
            self._retry_after_fault(error, batch)
        while self.script.again:
            self.hint(self.script.again.pop())

    def _retry_after_fault(self, error: OSError, batch: dict[Place, bool | None]) -> None:
        """Nothing is half done: the ledger finishes or forgets an interrupted change."""
        if not self.fault:
            self.fault = f"{error.strerror} ({error.filename or self.store.home.root}). Tasks wait until that is fixed."
            self.store.ledger.echo(journal.remark(self.store.home, self.script.name, self.fault))
        self._next_tick = self._faulty_until = time.time() + _AFTER_A_FAULT
        for place, renamed_in in (batch | self._ready).items():
            self._settling[place] = (self._faulty_until, renamed_in)
        self._ready.clear()

    def _fill(self, batch: dict[Place, bool | None]) -> None:
        """Move the next places from `_ready` to `batch`. It is filled in place, so that a fault loses none."""
        while self._urgent:
            place = self._urgent.pop()
            if place in self._ready:
                batch[place] = self._ready.pop(place)
        # Not every time, or endless commands would starve the backlog.
        if batch and time.monotonic() > self._yielded_at + 3 * _YIELD_SECONDS:
            self._yielded_at = time.monotonic()
        # Urgent files go alone. In a full batch they would wait for all the others to be decided and synced.
        if batch or self._is_yielding:
            return
        while self._ready and len(batch) < self.script.batch:
            places = list(islice(self._ready, self.script.batch - len(batch)))
            worth_opening = self.script.worth_opening(places)
            taken = {place: self._ready.pop(place) for place in places}
            batch.update({place: taken[place] for place in worth_opening})

    def _serve(self, batch: dict[Place, bool | None]) -> None:
        if not batch:
            return
        corrections, tasks = self._read_batch(batch)
        decide = self.script.consider if self._consider_together(tasks) else self._consider_alone
        changes = list(corrections)
        for task in sorted(tasks, key=lambda task: task.record.created):
            decision = guarded(self.script, task, decide)
            if isinstance(decision, Later):
                self._postponed[task.place] = decision.at
            elif isinstance(decision, Change):
                changes.append(decision)
        if changes:
            self._apply(changes, len(corrections))

    def _read_batch(self, batch: dict[Place, bool | None]) -> tuple[list[Change], list[Task]]:
        """The changes that record a person's moves, and the tasks that need no such change."""
        corrections: list[Change] = []
        tasks: list[Task] = []
        places = list(batch)
        for start in range(0, len(places), _READS_PER_LOCK):
            if start:
                time.sleep(0.001)  # the lock is not fair, and a stop may be waiting for it
            with self.store.ledger.lock():
                for place in places[start : start + _READS_PER_LOCK]:
                    task = self._read(place, batch[place])
                    if not task:
                        continue
                    correction = guarded(self.script, task, self.store.correction)
                    if isinstance(correction, Change):
                        corrections.append(correction)
                    else:
                        tasks.append(task)
        return corrections, tasks

    def _consider_together(self, tasks: Sequence[Task]) -> bool:
        """False if one of the files broke `consider_all`. Each is then shown alone, to find out which."""
        try:
            self.script.consider_all(tasks)
        except Exception as error:
            if isinstance(error, ConfigError) or fs.is_disk_fault(error):
                raise
            return False
        return True

    def _consider_alone(self, task: Task) -> Decision:
        self.script.consider_all([task])
        return self.script.consider(task)

    def _apply(self, changes: Sequence[Change], corrections: int) -> None:
        """The first `corrections` of the changes are not the script's own, so it has yet to see those files."""
        for number, (change, saved) in enumerate(zip(changes, self.store.ledger.apply_all(changes), strict=True)):
            place = change.task.place
            if not saved:
                if not self.store.ledger.is_set_aside(place):
                    self._settling[place] = (time.time() + _AFTER_A_RACE, None)
            elif saved.place and not saved.ended and saved.place.folder in self.script.folders:
                is_undecided = number < corrections or saved.place != place or saved.not_before
                if is_undecided:
                    self.hint(saved.place, renamed_in=True)

    def _read(self, place: Place, renamed_in: bool | None) -> Task | None:
        """The task, if its file is there and at rest."""
        try:
            status = os.lstat(self.store.home.path(place))
            settles_at = rests_at(status, renamed_in, self.store.config.settle)
            try:
                task = self._parse(place, status)
            except NewerFormat:
                return None
            except BadText as error:
                if settles_at:
                    self._settling[place] = (settles_at, renamed_in)
                elif _must_be_a_task(place):
                    self.store.ledger.set_aside(place, error.at(place.shown_name))
                return None
        except (FileNotFoundError, NotADirectoryError):
            return None
        if task.being_written:
            self._wait_for_writer(task)
            return None
        changed_while_read = task.status.st_mtime_ns != status.st_mtime_ns
        is_as_we_wrote_it = task.record.place == place and task.status.st_mtime < task.record.moved
        if changed_while_read or (settles_at and not is_as_we_wrote_it):
            if settles_at:
                self._settling[place] = (settles_at, renamed_in)
            else:
                self._settling[place] = (time.time() + _AFTER_A_RACE, None)
            if place.folder is INBOX and task.record.origin and not self._earlier_settling(task):
                self._first_settling[task.record.thread] = task
            return None
        earlier = self._earlier_settling(task)
        if earlier:  # this one waits for it, or a follow-up would be taken for the request
            self._settling[place] = (self._settling[earlier.place][0], renamed_in)
            return None
        return task

    def _wait_for_writer(self, task: Task) -> None:
        """A file that stays open for long is still looked at again, but no longer keeps the script busy."""
        if time.time() - task.status.st_mtime > max(self.store.config.settle, 5):
            self._postponed[task.place] = time.time() + 4 * _WHILE_OPEN
        else:
            self._settling[task.place] = (time.time() + _WHILE_OPEN, False)

    def _earlier_settling(self, task: Task) -> Task | None:
        """An earlier message of the same thread that is not yet at rest."""
        earlier = self._first_settling.get(task.record.thread)
        if not earlier:
            return None
        if earlier.place not in self._settling:
            del self._first_settling[task.record.thread]
            return None
        if earlier.place != task.place and earlier.record.created <= task.record.created:
            return earlier
        return None

    def _parse(self, place: Place, status: os.stat_result) -> Task:
        try:
            if not self.script.crashes.begin(status, b"read"):
                raise BadText(f"{self.script.name} died each time that it read this file. This is a fault in Dropline.")
            return self.store.ledger.read(place)
        finally:
            self.script.crashes.end()


def _must_be_a_task(place: Place) -> bool:
    """Whether a file here that cannot be read goes to 8-error. In the other folders it is left to its owner."""
    if place.folder is INBOX:
        return True
    return names.is_task(place.name) and place.folder not in (HELD, ERROR, ARCHIVE)


def guarded(script: Script, task: Task, decide: Callable[[Task], Decision]) -> Decision:
    """The decision, or a move to 8-error if this file breaks it. A fault of the machine or the setup is raised."""
    store = script.store
    try:
        if not script.crashes.begin(task.status, b"decide"):
            return transitions.fail_on_error(
                task, f"{script.name} died each time that it took up this file", _OUR_FAULT
            )
        decision = decide(task)
        if isinstance(decision, Change):
            store.ledger.check(decision)
        return decision
    except BadText as error:
        return transitions.fail_on_error(task, error.at(task.place.shown_name))
    except ConfigError:
        raise
    except DroplineError as error:
        return transitions.fail_on_error(task, str(error))
    except Exception as error:
        if fs.is_disk_fault(error):
            raise
        cause = f"{store.script} crashed on this file: {error!r}\n{traceback.format_exc()}"
        return transitions.fail_on_error(_read_again(store, task), cause, _OUR_FAULT)
    finally:
        script.crashes.end()


def _read_again(store: Store, task: Task) -> Task:
    """The script may have changed the task before it crashed."""
    try:
        return store.ledger.read(task.place)
    except Exception:
        return task
