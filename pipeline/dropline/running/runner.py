"""The loop around a script: which files to look at, when each is at rest, and what a fault on one of them costs."""

import os
import time
import traceback
from collections.abc import Sequence
from contextlib import suppress

from dropline import fs, names
from dropline.errors import BadText, ConfigError, DroplineError
from dropline.folders import ARCHIVE, ERROR, HELD, INBOX
from dropline.home import Place
from dropline.running.script import Decision, Later, Script
from dropline.store import journal
from dropline.store.task import Change, Task

_AFTER_A_FAULT = 2.0
_WHILE_OPEN = 0.25
_AFTER_A_RACE = 0.02


class Runner:
    def __init__(self, script: Script) -> None:
        self.script = script
        self.line = script.line
        self.fault = ""  # what is wrong with the machine, while something is
        # For each place: whether it was renamed in (True), written in place (False), or nobody saw (None).
        self._ready: dict[Place, bool | None] = {}
        self._settling: dict[Place, tuple[float, bool | None]] = {}
        self._resting: dict[Place, float] = {}
        self._rescanning = False
        self._next_tick: float | None = None

    def hint(self, place: Place, renamed_in: bool | None = None) -> None:
        self._resting.pop(place, None)
        _, seen = self._settling.pop(place, (0, self._ready.get(place)))
        self._ready[place] = seen if renamed_in is None else renamed_in

    def rescan(self) -> None:
        self._rescanning = True
        for folder in self.script.folders:
            for place in sorted(self.line.home.list(folder)):
                self.hint(place)

    @property
    def busy(self) -> bool:
        return bool(self._ready or self._settling or self._rescanning or self.script.busy)

    @property
    def next_time(self) -> float | None:
        if self._ready:
            return 0
        times = [*(at for at, _ in self._settling.values()), *self._resting.values(), self._next_tick]
        return min(filter(None, times), default=None)

    def step(self) -> None:
        """Deal with one batch of what is due."""
        self.line.live.refresh()
        now = time.time()
        timers = [*((place, at) for place, (at, _) in self._settling.items()), *self._resting.items()]
        for place in [place for place, at in timers if at <= now]:
            self.hint(place)
        batch: dict[Place, bool | None] = {}
        try:
            batch = self._take()
            self._serve(batch)
            if self._rescanning and not self._ready:
                self.script.rescanned()
                self._rescanning = False
            self._next_tick = self.script.tick()
            self.fault = ""
        except OSError as error:
            # Nothing is half done: the ledger finishes or forgets an interrupted change.
            if not self.fault:
                self.fault = (
                    f"{error.strerror} ({error.filename or self.line.home.root}). Tasks wait until that is mended."
                )
                self.line.ledger.echo(journal.remark(self.line.home, self.script.name, self.fault))
            self._settling |= {place: (now + _AFTER_A_FAULT, seen) for place, seen in batch.items()}
            self._next_tick = now + _AFTER_A_FAULT

    def _take(self) -> dict[Place, bool | None]:
        batch: dict[Place, bool | None] = {}
        while self._ready and len(batch) < self.script.batch:
            some = [place for place, _ in zip(self._ready, range(self.script.batch - len(batch)), strict=False)]
            worth_opening = self.script.sift(some)
            seen = {place: self._ready.pop(place) for place in some}
            batch |= {place: seen[place] for place in worth_opening}
        return batch

    def _serve(self, batch: dict[Place, bool | None]) -> None:
        if not batch:
            return
        changes: list[Change] = []
        tasks: list[Task] = []
        with self.line.ledger.lock():
            for place, renamed_in in batch.items():
                if task := self._read(place, renamed_in):
                    correction = self.line.correction(task)
                    changes.append(correction) if correction else tasks.append(task)
        corrected = len(changes)
        self.script.consider_all(tasks)
        for task in sorted(tasks, key=lambda task: task.record.created):
            match self._consider(task):
                case Later(at):
                    self._resting[task.place] = at
                case Change() as change:
                    changes.append(change)
        self._apply(changes, corrected)

    def _apply(self, changes: Sequence[Change], corrected: int) -> None:
        if not changes:
            return
        for number, (change, saved) in enumerate(zip(changes, self.line.ledger.apply_all(changes), strict=True)):
            place = change.task.place
            if not saved:
                self._settling[place] = (time.time() + _AFTER_A_RACE, None)
            elif saved.place and not saved.ended and saved.place.folder in self.script.folders:
                is_undecided = number < corrected or saved.place != place or saved.not_before
                if is_undecided:
                    self.hint(saved.place, renamed_in=True)

    def _read(self, place: Place, renamed_in: bool | None) -> Task | None:
        """The task, if its file is there and at rest."""
        try:
            status = os.lstat(self.line.home.path(place))
            rests_at = _rests_at(status, renamed_in, self.line.config.settle)
            try:
                task = self.line.ledger.read(place)
            except BadText as error:
                if rests_at:
                    self._settling[place] = (rests_at, renamed_in)
                elif place.folder is INBOX or (
                    names.is_task(place.name) and place.folder not in (HELD, ERROR, ARCHIVE)
                ):
                    self.line.ledger.set_aside(place, error.at(str(place)))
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
        is_as_written = task.record.place == place and task.status.st_mtime < task.record.moved + 0.05
        if task.status.st_mtime_ns != status.st_mtime_ns or (rests_at and not is_as_written):
            self._settling[place] = (rests_at or time.time() + _AFTER_A_RACE, renamed_in if rests_at else None)
            return None
        return task

    def _consider(self, task: Task) -> Decision:
        try:
            return self.script.consider(task)
        except BadText as error:
            return task.fail(error.at(str(task.place)))
        except ConfigError:
            raise
        except DroplineError as error:
            return task.fail(str(error))
        except Exception as error:
            if fs.is_disk_fault(error):
                raise
            cause = f"{self.script.name} crashed on this file: {error!r}\n{traceback.format_exc()}"
            with suppress(Exception):
                task = self.line.ledger.read(task.place)
            return task.fail(cause, "This is a fault in Dropline. Move this file to 1-inbox to try again.")


def _rests_at(status: os.stat_result, renamed_in: bool | None, settle: float) -> float:
    """When a file that was written in place will have rested for `settle`. 0 if it can be taken now."""
    if renamed_in is None:
        renamed_in = status.st_ctime_ns > status.st_mtime_ns  # a rename sets only the first
    age = time.time() - status.st_ctime
    return 0 if renamed_in or abs(age) >= settle else status.st_ctime + settle
