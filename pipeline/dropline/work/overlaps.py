"""Open tickets that changed the same files say so in their reviews, since the second to merge may conflict."""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial

from dropline.home import Home
from dropline.store import records
from dropline.store.index import SecondaryIndex
from dropline.store.store import Store
from dropline.task import transitions
from dropline.task.change import Change, Task
from dropline.task.record import MOST_OVERLAPS, Record
from dropline.util.errors import DroplineError
from dropline.util.text import one_line

MOST_FILES = 200
_RECENT_BYTES = 20 * 9  # the ids of the last 20 tickets are looked at for each path
_MOST_NAMED = 4


def with_found(home: Home, task: Task, files: tuple[str, ...]) -> Task:
    """For a ticket that is about to be saved with a commit of these files."""
    record = task.record.with_parts(replace(task.record.code, files=files))
    _note(home, record)
    return replace(task, record=record.with_parts(replace(record.code, overlaps=found_for(home, record))))


def _note(home: Home, record: Record) -> None:
    """Before the ticket is saved, so that of two that end together at least one finds the other."""
    index = _index(home)
    for key in _keys_of(record):
        index.add(key, record.id.encode())


def found_for(home: Home, record: Record) -> dict[str, str]:
    """Each other ticket's id, with a line for the review."""
    candidates: dict[str, None] = {}
    index = _index(home)
    for key in _keys_of(record):
        candidates |= dict.fromkeys(line.decode(errors="replace") for line in reversed(index.lines(key, _RECENT_BYTES)))
    found: dict[str, str] = {}
    for other in records.among(home, (each for each in candidates if each != record.id)):
        line = _line(other, record.code.files)
        if line and len(found) < MOST_OVERLAPS and _competes(home, record, other):
            found[other.id] = line
    return found


def tell_each_other(store: Store, record: Record) -> None:
    for other in records.among(store.home, found_for(store.home, record)):
        for reader, subject in ((other, record), (record, other)):
            if subject.id not in reader.code.overlaps and len(reader.code.overlaps) < MOST_OVERLAPS:
                try:
                    store.update(reader.id, partial(_noted, other=subject), timeout=0.2)
                except DroplineError:
                    continue  # a file that is open in an editor is not worth waiting for


def _noted(task: Task, other: Record) -> Change | None:
    if other.id in task.record.code.overlaps or task.record.ended:
        return None
    return transitions.note_overlap(task, other.id, _line(other, task.record.code.files))


def _competes(home: Home, record: Record, other: Record) -> bool:
    is_open = not other.ended and not other.has_landed
    return is_open and not _builds_on(home, record, other.id) and not _builds_on(home, other, record.id)


def _builds_on(home: Home, record: Record, ancestor: str) -> bool:
    seen = list(record.code.built_on)
    for task_id in seen:
        parent = records.load(home, task_id)
        seen += [each for each in (parent.code.built_on if parent else ()) if each not in seen]
    return ancestor in seen


def _line(other: Record, files: Iterable[str]) -> str:
    shared = sorted(set(other.code.files).intersection(files))
    more = f" and {len(shared) - _MOST_NAMED} more" if len(shared) > _MOST_NAMED else ""
    name = str(other.place).rpartition("/")[2]
    return one_line(f"{other.id} {name}: {', '.join(shared[:_MOST_NAMED])}{more}", 400) if shared else ""


def _index(home: Home) -> SecondaryIndex:
    def on_record() -> Iterator[tuple[str, bytes]]:
        return ((key, each.id.encode()) for each in records.every(home, ended=False) for key in _keys_of(each))

    return SecondaryIndex(home, "changed", on_record)


def _keys_of(record: Record) -> list[str]:
    repo = record.grant.repo if record.grant else ""
    return [hashlib.sha256(f"{repo}\0{path}".encode()).hexdigest()[:16] for path in record.code.files]
