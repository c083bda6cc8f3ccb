"""What every script and command works with: a home, its configuration and the ledger."""

import time
from collections.abc import Callable
from contextlib import suppress

from dropline.config import Config, LiveConfig
from dropline.home import APPROVED, DONE, GATED, INBOX, ROUTED, WORKING, Home, Place, check_mark
from dropline.store import records, search
from dropline.store import tasks as tasks
from dropline.store.journal import Event
from dropline.store.ledger import Ledger
from dropline.task import manual_moves
from dropline.task.change import Change, Task
from dropline.task.document import digest
from dropline.task.record import Record
from dropline.util.errors import BadText, Transient
from dropline_prompts import Prompts

_TIMEOUT = 10  # seconds to wait for a file that someone has open for writing


class Store:
    def __init__(
        self, home: Home, script: str, live: LiveConfig | None = None, echo: Callable[[Event], object] = lambda _: None
    ) -> None:
        check_mark(home.format)  # a panel may outlive an upgrade
        self.home = home
        self.script = script
        self.live = live or LiveConfig(home.config)
        self.ledger = Ledger(home, script, echo)
        self.prompts = Prompts(home.prompts)

    @property
    def config(self) -> Config:
        return self.live.current

    def correction(self, task: Task) -> Change | None:
        """What must be recorded because a person has moved, renamed or copied this file."""
        return None if task.record.place == task.place and task.place.folder is not DONE else self._answer(task)

    def _answer(self, task: Task) -> Change | None:
        if task.record.place != task.place and tasks.holds(self.home, task.record.place, task.id):
            return manual_moves.answer(task, copy_of=task.id)
        return manual_moves.answer(task, copy_of=self._twin(task))

    def _twin(self, task: Task) -> str:
        """An unfinished task with this name and these words: an editor saved its buffer again after the move."""
        if task.document.id or task.record.origin or task.place.folder is not INBOX:
            return ""
        for folder in (GATED, ROUTED, WORKING, DONE, APPROVED):
            with suppress(FileNotFoundError, BadText):
                other = tasks.read(self.home, Place(folder, task.place.name))
                if other.record.version and _content(other) == _content(task):
                    return other.id
        return ""

    def open(self, place: Place) -> Task | None:
        """The task in this file, once any move by a person is recorded. It may have ended up in another folder."""
        deadline = time.monotonic() + _TIMEOUT
        while time.monotonic() < deadline:
            with self.ledger.lock():
                try:
                    task = self.ledger.read(place)
                except FileNotFoundError:
                    return None
                if not (correction := self.correction(task)):
                    return task
                saved = self.ledger.apply(correction)
            if saved and saved.place:
                place = saved.place
            else:
                time.sleep(0.05)
        raise Transient(f"{place} is open for writing. Close it, and try again.")

    def find(self, task_id: str) -> Task | None:
        """The task with this id, or None if its file is gone."""
        searched_for = None
        for _ in range(10):
            with self.ledger.lock():
                record = records.load(self.home, task_id)
            if not record or record == searched_for:
                break
            place = search.whereabouts(self.home, record)
            with suppress(BadText):
                if place and (task := self.open(place)) and task.id == task_id:
                    return task
            # A script that moves it can hide it from one search, but then its record has changed too.
            searched_for = None if place else record
        return None

    def update(self, task_id: str, decide: Callable[[Task], Change | None], timeout: float = _TIMEOUT) -> Record | None:
        """Apply what `decide` makes of the task as it is at that moment. None if it is gone or nothing is decided."""
        deadline = time.monotonic() + timeout
        while (task := self.find(task_id)) and (change := decide(task)):
            if saved := self.ledger.apply(change):
                return saved
            if time.monotonic() > deadline:
                raise Transient(f"{task.place} is open for writing. Close it, and try again.")
            time.sleep(0.02)
        return None


def _content(task: Task) -> str:
    own = (task.document.header.first(key) for key in ("title", "repo", "agent", "scope", "verify"))
    return digest("\0".join([task.words, *own]))
