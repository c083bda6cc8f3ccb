"""Open tickets that changed the same files say so in their reviews, and whether they conflict."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial

from dropline.git import GitError
from dropline.git.commits import TicketCommits
from dropline.home import APPROVED, DONE, WORKING, Home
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
_TURN_BYTES = 500 * 9
_MOST_NAMED = 4

FindConflicts = Callable[[Record], tuple[str, ...]]  # the paths, from another ticket


def finder(home: Home, commits: TicketCommits, commit: str) -> FindConflicts:
    @cache
    def conflicts(task_id: str, theirs: str) -> tuple[str, ...]:
        try:
            return commits.conflicts_with(commit, theirs, TicketCommits(home, task_id, commits.mirror).objects)
        except GitError:
            return ()  # its commits are lost, which its own push will say

    return lambda other: conflicts(other.id, other.code.commit)


def with_found(home: Home, task: Task, files: tuple[str, ...], find: FindConflicts) -> Task:
    """For a ticket that is about to be saved with a commit of these files."""
    record = task.record.with_parts(replace(task.record.code, files=files))
    _note(home, record)
    found = found_for(home, record)
    conflicts = {other.id: _line(other, find(other)) for other in records.among(home, found) if find(other)}
    return replace(task, record=record.with_parts(replace(record.code, overlaps=found, conflicts=conflicts)))


def ahead_of(home: Home, record: Record) -> Record | None:
    """A ticket that was sent back for the same conflict, and has had its turn. Merging now would be done twice."""
    if not record.code.conflicted or not record.code.merge or record.rounds.open:
        return None
    index = _index(home)
    ids = {line.decode(errors="replace") for key in _keys_of(record) for line in index.lines(key, _TURN_BYTES)}
    for other in records.among(home, sorted(ids - {record.id})):
        is_alike = not set(other.code.conflicted).isdisjoint(record.code.conflicted)
        if is_alike and has_turn(other) and _competes(home, record, other):
            return other
    return None


def has_turn(record: Record | None) -> bool:
    return record is not None and bool(record.code.conflicted) and record.folder in (WORKING, DONE, APPROVED)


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
        line = _shared(other, record.code.files)
        if line and len(found) < MOST_OVERLAPS and _competes(home, record, other):
            found[other.id] = line
    return found


def tell_each_other(store: Store, record: Record, find: FindConflicts) -> None:
    for other in records.among(store.home, found_for(store.home, record)):
        for reader, subject in ((other, record), (record, other)):
            if _is_news(reader, subject, find(other)):
                try:
                    store.update(reader.id, partial(_noted, other=subject, paths=find(other)), timeout=0.2)
                except DroplineError:
                    continue  # a file that is open in an editor is not worth waiting for


def _is_news(reader: Record, other: Record, conflicts: Sequence[str]) -> bool:
    if other.id in reader.code.overlaps:
        return bool(conflicts) != (other.id in reader.code.conflicts)
    return len(reader.code.overlaps) < MOST_OVERLAPS


def _noted(task: Task, other: Record, paths: Sequence[str]) -> Change | None:
    if task.record.ended or not _is_news(task.record, other, paths):
        return None
    return transitions.note_overlap(task, other.id, _shared(other, task.record.code.files), _line(other, paths))


def _competes(home: Home, record: Record, other: Record) -> bool:
    is_open = not other.ended and not other.has_landed
    return is_open and not _builds_on(home, record, other.id) and not _builds_on(home, other, record.id)


def _builds_on(home: Home, record: Record, ancestor: str) -> bool:
    seen = list(record.code.built_on)
    for task_id in seen:
        parent = records.load(home, task_id)
        seen += [each for each in (parent.code.built_on if parent else ()) if each not in seen]
    return ancestor in seen


def _shared(other: Record, files: Iterable[str]) -> str:
    return _line(other, sorted(set(other.code.files).intersection(files)))


def _line(other: Record, shared: Sequence[str]) -> str:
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
