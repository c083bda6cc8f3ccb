"""Record what people have done to the files: moves, renames, copies, deletions, and edits that came too late.

Moves: whatever docs/tasks.md says follows from a person's move; a conflict copy from state/swap/ to 0-held.
After a crash: a file that is not where its record says is noticed again.
"""

import os
import time
from collections.abc import Sequence
from contextlib import suppress

from msgspec.structs import replace

from dropline import fs, names
from dropline.errors import DroplineError
from dropline.folders import DONE, HELD, INBOX, QUEUES
from dropline.home import Place
from dropline.line import Line
from dropline.running.script import Script
from dropline.store import journal, records, search, swap
from dropline.store.index import Index
from dropline.task.record import OPERATOR

_AWAY_SECONDS = 1.0  # an editor or a sync tool may take a file away and bring it back


class Notice(Script):
    name = "notice"
    folders = QUEUES
    batch = 64
    unhurried = True

    def __init__(self, line: Line) -> None:
        super().__init__(line)
        self.indexes = {folder: Index(line.home, folder) for folder in QUEUES}
        self.missing: dict[str, float] = {}

    def sift(self, places: Sequence[Place]) -> Sequence[Place]:
        """The runner answers a person's move. Only a file that may have been moved or replaced is passed to it."""
        suspects = []
        for place in places:
            index = self.indexes[place.folder]
            before, card = index.cards.get(place.name), index.look(place.name)
            if before and before.id and (not card or card.id != before.id):
                self._suspect(before.id)
            if card and card.problem and card != before and place.folder is not INBOX and not self._has_reason(place):
                self.line.ledger.echo(journal.remark(self.line.home, self.name, card.problem, str(place)))
            if card and (not card.in_place or (place.folder is DONE and card != before)):
                suspects.append(place)
        return suspects

    def _has_reason(self, place: Place) -> bool:
        return os.path.exists(
            self.line.home.path(place._replace(name=names.shortened(place.name, 240))) + names.REASON_SUFFIX
        )

    def _suspect(self, task_id: str) -> None:
        """Note an open task whose file is not where its record says."""
        with self.line.ledger.lock():
            record = records.load(self.line.home, task_id)
            if record and record.place and not record.ended:
                card = self.indexes[record.place.folder].look(record.place.name)
                if not card or card.id != task_id:
                    self.missing.setdefault(task_id, time.time() + _AWAY_SECONDS)
                    return
        self.missing.pop(task_id, None)

    def rescanned(self) -> None:
        present = {card.id for index in self.indexes.values() for card in index.refresh().values() if card.in_place}
        for task_id in set(records.ids(self.line.home, ended=False)) - present:
            self._suspect(task_id)
        self._sweep(only_due=False)

    @property
    def busy(self) -> bool:
        return bool(self.missing)

    def tick(self) -> float | None:
        for task_id, due in list(self.missing.items()):
            self._suspect(task_id)
            if task_id in self.missing and due <= time.time():
                self._look_for(task_id)
                del self.missing[task_id]
        self._sweep(only_due=True)
        is_keeping = any(swap.kept(self.line.home, only_due=False))
        return min([*self.missing.values(), *([time.time() + 2] if is_keeping else [])], default=None)

    def _look_for(self, task_id: str) -> None:
        home = self.line.home
        if not (record := records.load(home, task_id)):
            return
        if place := search.whereabouts(home, record):
            with suppress(DroplineError):
                self.line.open(place)
        else:
            note = f"{record.place} was deleted, or moved out of the home"
            self.line.ledger.amend(
                replace(record, place=None, outcome="deleted", reason=note, open_round=None), note, OPERATOR
            )

    def _sweep(self, *, only_due: bool) -> None:
        home = self.line.home
        kept = list(swap.kept(home, only_due=only_due))
        for start in range(0, len(kept), 200):
            with self.line.ledger.lock():
                found = {
                    name: stem
                    for name in kept[start : start + 200]
                    if (stem := swap.written_to(home, name)) is not None
                }
                held = [self._hold(name, stem) for name, stem in found.items()]
            for place in held:
                with suppress(DroplineError):
                    self.line.open(place)

    def _hold(self, kept: str, stem: str) -> Place:
        """The name marks it as a conflict copy, so it is held even if this process dies right after the rename."""
        home = self.line.home
        home.folders[HELD].mkdir(parents=True, exist_ok=True)
        for name in names.with_suffixes(f"{stem}.edit-conflict.md", "copy"):
            with suppress(FileExistsError):
                fs.rename_new(home.swap / kept, home.path(place := Place(HELD, name)))
                fs.sync([home.folders[HELD]])
                return place
        raise AssertionError("the names never run out")

    def close(self) -> None:
        for index in self.indexes.values():
            index.save()
