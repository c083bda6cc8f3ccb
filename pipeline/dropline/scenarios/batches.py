"""The runs that have been asked for. A batch is a file until its last run is filed, so it outlives a crash."""

import hashlib
from pathlib import Path
from typing import Literal

from msgspec import Struct, field

from dropline.config.core import Against
from dropline.home import Home
from dropline.scenarios import run_records
from dropline.scenarios.files import Scenario
from dropline.task.record import new_id
from dropline.util import fs

RERUNS = "reruns"  # the batch that tries fixes
BY_HAND = "stopped by hand"


class Entry(Struct):
    scenario: Scenario
    agent: str
    against: Against
    id: str = field(default_factory=new_id)
    attempts: int = 0
    result: run_records.Result | Literal[""] = ""  # once it is filed


class Batch(Struct):
    key: str
    entries: list[Entry]
    failures: int = 0  # in a row
    waiting: str = ""  # why it has not gone on
    is_stopped: bool = False  # by a person or the breaker, so only its own command resumes it
    command: str = ""  # as it can be given again, from any folder

    @property
    def done(self) -> int:
        return sum(bool(entry.result) for entry in self.entries)


def key_of(entries: list[Entry]) -> str:
    """The same for the same runs, however the command named them."""
    asked = sorted((entry.scenario.name, entry.agent, entry.against) for entry in entries)
    return hashlib.sha256(ascii(asked).encode()).hexdigest()[:12]


def left_by(home: Home, asked: Batch) -> Batch | None:
    """The batch that this command left unfinished, although its folder or its agent may have changed since."""
    unfinished = load_all(home)
    return next((each for each in unfinished.values() if each.command == asked.command), unfinished.get(asked.key))


def resumed(batch: Batch, asked: Batch) -> Batch:
    """What is left runs as it is asked for now, and so do the failures that came last, whose cause may be fixed."""
    new = {entry.scenario.name: entry for entry in asked.entries}
    entries = []
    for number, entry in enumerate(batch.entries):
        fresh = new.pop(entry.scenario.name, None)
        if fresh:
            failed_last = batch.is_stopped and batch.done - batch.failures <= number < batch.done
            is_changed = (entry.scenario, entry.agent, entry.against) != (fresh.scenario, fresh.agent, fresh.against)
            entries.append(fresh if failed_last or (is_changed and not entry.result) else entry)
    return Batch(batch.key, [*entries, *new.values()], command=asked.command)


def save(home: Home, batch: Batch) -> None:
    fs.save_json(path_of(home, batch), batch)


def remove(home: Home, batch: Batch) -> None:
    path_of(home, batch).unlink(missing_ok=True)


def path_of(home: Home, batch: Batch) -> Path:
    return _folder(home) / f"{batch.key}.json"


def load_all(home: Home) -> dict[str, Batch]:
    return {batch.key: batch for batch in fs.load_json_folder(_folder(home), Batch)}


def _folder(home: Home) -> Path:
    return run_records.folder_of(home) / "batches"
