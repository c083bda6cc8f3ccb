"""The loop around a script: which files to look at, when each is at rest, and what a fault on one of them costs."""

import math
import os
import time
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress

from dropline import fs, names
from dropline.errors import BadText, ConfigError, DroplineError
from dropline.folders import ARCHIVE, ERROR, HELD, INBOX, Folder
from dropline.formats import NewerFormat
from dropline.home import Place
from dropline.running.script import Decision, Later, Script
from dropline.store import journal
from dropline.store.task import Change, Task, rests_at

_AFTER_A_FAULT = 2.0
_WHILE_OPEN = 0.25
_AFTER_A_RACE = 0.02
_READ_AT_ONCE = 128
_GIVE_WAY = 0.4  # how long a backlog rests after an urgent file, so that the next scripts get the lock for it
_OUR_FAULT = "This is a fault in Dropline. Move this file to 1-inbox to try again."


class Runner:
    def __init__(self, script: Script) -> None:
        self.script = script
        self.line = script.line
        self.fault = ""  # what is wrong with the machine, while something is
        # For each place: whether it was renamed in (True), written in place (False), or nobody saw (None).
        self._ready: dict[Place, bool | None] = {}
        self._settling: dict[Place, tuple[float, bool | None]] = {}
        self._resting: dict[Place, float] = {}
        self._unsettled: dict[str, Task] = {}  # for a thread, its earliest message that was found settling
        self._urgent: list[Place] = []
        self._gave_way = -math.inf
        self._rescanning = False
        self._unlisted: list[Folder] = []  # what the rescan has yet to look at
        self._next_tick: float | None = None
        self._faulty_until = 0.0

    def hint(self, place: Place, renamed_in: bool | None = None) -> None:
        self._resting.pop(place, None)
        _, seen = self._settling.pop(place, (0, self._ready.get(place)))
        self._ready[place] = seen if renamed_in is None else renamed_in

    def arrive(self, place: Place, renamed_in: bool | None) -> None:
        """A hint from an event. What is only found lying in a folder keeps its turn."""
        if place.folder in self.script.upstream:
            with suppress(OSError):
                self.script.anticipate()
            return
        if len(self._ready) > self.script.batch:
            self._urgent += self.script.urgent(place, self._ready)
        self.hint(place, renamed_in)

    def rescan(self) -> None:
        self._rescanning = True
        self._unsettled.clear()
        self._unlisted = list(self.script.folders)
        self._list_next()

    def _list_next(self) -> None:
        """One folder that holds something at a time, so that orphans resume before a long queue is read."""
        places: list[Place] = []
        while self._unlisted and not places:
            places = self.line.home.list(self._unlisted.pop(0))
        for place in sorted(places, key=self._written_at):  # first come, first served
            self.hint(place)

    def _written_at(self, place: Place) -> tuple[int, str]:
        try:
            return os.lstat(self.line.home.path(place)).st_mtime_ns, place.name
        except OSError:
            return 0, place.name

    @property
    def busy(self) -> bool:
        return bool(self._ready or self._settling or self._rescanning or self.script.busy)

    @property
    def next_time(self) -> float | None:
        if self._ready or (self._rescanning and not self.fault):
            return time.time() + _AFTER_A_RACE if self._is_giving_way else 0
        times = [*(at for at, _ in self._settling.values()), *self._resting.values(), self._next_tick]
        return min(filter(None, times), default=None)

    @property
    def _is_giving_way(self) -> bool:
        return time.monotonic() < self._gave_way + _GIVE_WAY and len(self._ready) > self.script.batch

    def step(self) -> None:
        """Deal with one batch of what is due."""
        self.line.live.refresh()
        now = time.time()
        timers = [*((place, at) for place, (at, _) in self._settling.items()), *self._resting.items()]
        for place in [place for place, at in timers if at <= now]:
            self.hint(place)
        batch: dict[Place, bool | None] = {}
        try:
            self._take(batch)
            self._serve(batch)
            batch.clear()
            if self._rescanning and not self._ready and not self._unlisted:
                self.script.rescanned()
                self._rescanning = False
            self.script.behind = bool(self._ready)
            self._next_tick = self.script.tick()
            if not self._ready:
                self._list_next()
            if now >= self._faulty_until:
                self.fault = ""
        except OSError as error:
            self._wait_out(error, batch)
        while self.script.again:
            self.hint(self.script.again.pop())

    def _wait_out(self, error: OSError, batch: dict[Place, bool | None]) -> None:
        """Nothing is half done: the ledger finishes or forgets an interrupted change."""
        if not self.fault:
            self.fault = f"{error.strerror} ({error.filename or self.line.home.root}). Tasks wait until that is mended."
            self.line.ledger.echo(journal.remark(self.line.home, self.script.name, self.fault))
        self._next_tick = self._faulty_until = time.time() + _AFTER_A_FAULT
        self._settling |= {place: (self._faulty_until, seen) for place, seen in (batch | self._ready).items()}
        self._ready.clear()

    def _take(self, batch: dict[Place, bool | None]) -> None:
        while self._urgent:
            if (urgent := self._urgent.pop()) in self._ready:
                batch[urgent] = self._ready.pop(urgent)
        if batch and time.monotonic() > self._gave_way + 3 * _GIVE_WAY:  # endless commands must not starve the rest
            self._gave_way = time.monotonic()
        if batch or self._is_giving_way:
            return  # in company, an urgent file would wait for all the others to be decided and synced
        while self._ready and len(batch) < self.script.batch:
            some = [place for place, _ in zip(self._ready, range(self.script.batch - len(batch)), strict=False)]
            worth_opening = self.script.sift(some)
            seen = {place: self._ready.pop(place) for place in some}
            batch |= {place: seen[place] for place in worth_opening}

    def _serve(self, batch: dict[Place, bool | None]) -> None:
        if not batch:
            return
        changes: list[Change] = []
        tasks: list[Task] = []
        places = list(batch)
        for start in range(0, len(places), _READ_AT_ONCE):
            if start:
                time.sleep(0.001)  # the lock is not fair, and a stop may be waiting for it
            with self.line.ledger.lock():
                for place in places[start : start + _READ_AT_ONCE]:
                    if task := self._read(place, batch[place]):
                        correction = guarded(self.script, task, self.line.correction)
                        changes.append(correction) if isinstance(correction, Change) else tasks.append(task)
        corrected = len(changes)
        decide = self.script.consider if self._consider_together(tasks) else self._consider_alone
        for task in sorted(tasks, key=lambda task: task.record.created):
            match guarded(self.script, task, decide):
                case Later(at):
                    self._resting[task.place] = at
                case Change() as change:
                    changes.append(change)
        self._apply(changes, corrected)

    def _consider_together(self, tasks: Sequence[Task]) -> bool:
        """False if one of the files broke that. Each is then shown alone, which finds out which."""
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

    def _apply(self, changes: Sequence[Change], corrected: int) -> None:
        if not changes:
            return
        for number, (change, saved) in enumerate(zip(changes, self.line.ledger.apply_all(changes), strict=True)):
            place = change.task.place
            if not saved:
                if not self.line.ledger.is_set_aside(place):
                    self._settling[place] = (time.time() + _AFTER_A_RACE, None)
            elif saved.place and not saved.ended and saved.place.folder in self.script.folders:
                is_undecided = number < corrected or saved.place != place or saved.not_before
                if is_undecided:
                    self.hint(saved.place, renamed_in=True)

    def _read(self, place: Place, renamed_in: bool | None) -> Task | None:
        """The task, if its file is there and at rest."""
        try:
            status = os.lstat(self.line.home.path(place))
            at_rest = rests_at(status, renamed_in, self.line.config.settle)
            try:
                task = self._parse(place, status)
            except NewerFormat:
                return None
            except BadText as error:
                if at_rest:
                    self._settling[place] = (at_rest, renamed_in)
                elif place.folder is INBOX or (
                    names.is_task(place.name) and place.folder not in (HELD, ERROR, ARCHIVE)
                ):
                    self.line.ledger.set_aside(place, error.at(place.shown_name))
                return None
        except (FileNotFoundError, NotADirectoryError):
            return None
        if task.being_written:
            # A file that stays open is not worth waiting for: it is looked at again, but keeps nobody busy.
            if time.time() - task.status.st_mtime > max(self.line.config.settle, 5):
                self._resting[place] = time.time() + 4 * _WHILE_OPEN
            else:
                self._settling[place] = (time.time() + _WHILE_OPEN, False)
            return None
        is_as_written = task.record.place == place and task.status.st_mtime < task.record.moved
        if task.status.st_mtime_ns != status.st_mtime_ns or (at_rest and not is_as_written):
            self._settling[place] = (at_rest or time.time() + _AFTER_A_RACE, renamed_in if at_rest else None)
            if place.folder is INBOX and task.record.origin and not self._settling_before(task):
                self._unsettled[task.record.thread] = task
            return None
        if earlier := self._settling_before(task):  # or a follow-up would be taken for the request
            self._settling[place] = (self._settling[earlier.place][0], renamed_in)
            return None
        return task

    def _settling_before(self, task: Task) -> Task | None:
        if not self._unsettled or not (earlier := self._unsettled.get(task.record.thread)):
            return None
        if earlier.place not in self._settling:
            del self._unsettled[task.record.thread]
            return None
        return earlier if earlier.place != task.place and earlier.record.created <= task.record.created else None

    def _parse(self, place: Place, status: os.stat_result) -> Task:
        try:
            if not self.script.blame.take_up(status, b"read"):
                raise BadText(f"{self.script.name} died each time that it read this file. This is a fault in Dropline.")
            return self.line.ledger.read(place)
        finally:
            self.script.blame.put_down()


def guarded(script: Script, task: Task, decide: Callable[[Task], Decision]) -> Decision:
    """The decision, or a move to 8-error if this file breaks it. A fault of the machine or the setup is passed on."""
    line = script.line
    try:
        if not script.blame.take_up(task.status, b"decide"):
            return task.fail(f"{script.name} died each time that it took up this file", _OUR_FAULT)
        if isinstance(decision := decide(task), Change):
            line.ledger.check(decision)
        return decision
    except BadText as error:
        return task.fail(error.at(task.place.shown_name))
    except ConfigError:
        raise
    except DroplineError as error:
        return task.fail(str(error))
    except Exception as error:
        if fs.is_disk_fault(error):
            raise
        cause = f"{line.script} crashed on this file: {error!r}\n{traceback.format_exc()}"
        with suppress(Exception):
            task = line.ledger.read(task.place)
        return task.fail(cause, _OUR_FAULT)
    finally:
        script.blame.put_down()
