"""For `work`: holds back each ticket whose parents are not ready, and answers what becomes of them later."""

import functools
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace as altered

from dropline.chains import naming, standing
from dropline.errors import BadText, Transient
from dropline.folders import ROUTED
from dropline.line import Line
from dropline.store import journal, records
from dropline.store.leads import Leads
from dropline.store.task import Change, Task

_LOOK_SECONDS = 0.5  # a parent's move is in another script's folder, so only the journal tells of it
_BATCH_SECONDS = 2  # how far apart the files of one batch may arrive, beyond `settle`


class Keeper:
    def __init__(self, line: Line) -> None:
        self.line = line
        self._load = functools.partial(records.load, line.home)
        self._marks = Leads(line.home, "dependants", self._on_record)
        self._parents: dict[str, set[str]] = {}  # of each open ticket that has `after`
        self._missing: dict[str, set[str]] = {}  # the names that each has yet to find
        self._due: set[str] = set()
        self._unsure: set[str] = set()
        self._tail = journal.Tail(line.home)

    @property
    def busy(self) -> bool:
        return bool(self._due or self._unsure)

    @property
    def next_time(self) -> float | None:
        return time.time() + (0 if self._due else _LOOK_SECONDS) if self._parents else None

    def rescan(self) -> None:
        for task_id in self._marks.listed():
            self._parents.setdefault(task_id, set())
            self._due.add(task_id)

    def _on_record(self) -> Iterator[tuple[str, bytes]]:
        every = records.every(self.line.home, ended=False)
        return ((record.id, b"") for record in every if record.after or record.waiting == "after")

    def is_ready(self, task: Task, words: tuple[str, ...]) -> bool:
        """For a ticket whose turn has come. If it is not, `look` tells when to try again."""
        record = task.record
        if not words and not record.after:
            return True
        if is_lost := self._marks.ensure():
            self.rescan()
        if is_lost or task.id not in self._parents:
            self._marks.add(task.id, durable=True)
        self._parents[task.id] = set(record.after)
        self._unsure.discard(task.id)
        try:
            bound, missing = self._bound(task, words)
        except naming.TooEarly:
            self._unsure.add(task.id)
            return False
        parents = standing.parents_of(bound.record, self._load)
        self._parents[task.id] = {parent.id for parent in parents}
        obstacle = standing.obstacle_to_work(bound.record, self._load)
        if missing and (not obstacle or obstacle.waiting == "after"):
            obstacle = standing.missing(missing)
        change = standing.waiting(bound, obstacle) if obstacle else None
        if not change and bound is not task:
            change = bound.amend(f"comes after {', '.join(map(standing.name_of, parents)) or 'nothing now'}")
        if change:
            self.line.ledger.apply(altered(change, task=task))
            self._due.add(task.id)
        return not obstacle and not change

    def _bound(self, task: Task, words: tuple[str, ...]) -> tuple[Task, list[str]]:
        """The task with its parents' ids, and the words that name no task."""
        record = task.record
        if record.origin:  # code has recorded a draft's parent, and its header means nothing
            return task, []
        known, ids = dict(zip(record.after_as, record.after, strict=False)), {}
        settled_at = min(record.moved, time.time()) + self.line.config.settle + _BATCH_SECONDS
        for word in words:
            is_new = word not in self._missing.get(task.id, ())
            ids[word] = known.get(word) or naming.find(
                self.line.home, word, record, settled_at=settled_at, in_archive=is_new
            )
        missing = [word for word in words if not ids[word]]
        self._missing[task.id] = set(missing)
        found = {word: parent for word, parent in ids.items() if parent}
        if found == known:
            return task, missing
        return altered(task, record=record.changed(after=tuple(found.values()), after_as=tuple(found))), missing

    def look(self) -> list[str]:
        """Answer the news. Returns the names of the files in 3-routed that should try again."""
        if not self._parents:
            return []
        events = self._tail.news()
        moved = {event.id for event in events}
        stems = {naming.key_of(event.file) for event in events}
        for task_id, missing in self._missing.items():
            if arrived := {word for word in missing if word in moved or naming.key_of(word) in stems}:
                missing -= arrived
                self._due.add(task_id)
        self._due |= {child for child, parents in self._parents.items() if child in moved or parents & moved}
        due, self._due, self._unsure = self._due | self._unsure, set(), set()
        return [name for task_id in due if (name := self._attend(task_id))]

    def _attend(self, task_id: str) -> str:
        with self.line.ledger.lock():
            record = self._load(task_id)
        if not record or not record.place or record.ended:
            self._parents.pop(task_id, None)
            self._missing.pop(task_id, None)
            self._marks.remove(task_id)
            return ""
        self._parents[task_id] = {parent.id for parent in standing.parents_of(record, self._load)}
        if record.place.folder is ROUTED:
            return record.place.name

        def decide(task: Task) -> Change | None:
            return standing.after_news(task, self._load)

        with suppress(BadText):
            try:
                self.line.update(task_id, decide, patience=0.1)
            except Transient:
                self._due.add(task_id)
        return ""
