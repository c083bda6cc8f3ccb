"""Tickets that come after others: finding the parents that `after` names, and what those hold up.

A name is bound once, so a later file of that name is not mistaken for it.
"""

import os
import time
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

from dropline.home import (
    APPROVED,
    ARCHIVE,
    DONE,
    ERROR,
    GATED,
    HELD,
    INBOX,
    PUSHED,
    QUEUES,
    ROUTED,
    WORKING,
    Home,
    Place,
)
from dropline.store import own_ids, records, search
from dropline.store import tasks as tasks
from dropline.store.journal import Event
from dropline.task import transitions
from dropline.task.change import Change, Task, first_line
from dropline.task.document import ID
from dropline.task.record import BY_MERGING, End, Record, Wait
from dropline.task.states import EndReason, WaitReason
from dropline.util import names
from dropline.util.errors import DroplineError
from dropline.util.text import one_line

Load = Callable[[str], Record | None]

_LONGEST_REASON = 499  # the file's key cuts a longer one
_ADVICE = {
    WaitReason.PARENT: (
        "It goes on by itself if that task does. Or take it out of `after`, and move this file to 1-inbox."
    ),
    WaitReason.CYCLE: (
        "Take one of them out of another's `after`, and move that file to 1-inbox. The rest follow by themselves."
    ),
}


@dataclass(frozen=True)
class Obstacle:
    waiting: WaitReason  # AFTER, PARENT or CYCLE; only the first passes without a person
    reason: str
    missing_parents: tuple[str, ...] = ()
    chain_break: str = ""


def parents_of(record: Record, load: Load) -> list[Record]:
    """A parent that went on as a new ticket is followed there. One whose record is lost counts as deleted."""
    parents = []
    for task_id in record.after:
        parent = load(task_id)
        while parent and parent.replaced_by:
            parent = load(parent.replaced_by)
        if parent and parent.plan and parent.delivery.pushed:  # its parts stand for it
            parents += parents_of(replace(record, after=tuple(parent.plan.parts.values())), load)
            continue
        parents.append(parent or Record(task_id, record.format, 0, status=End(EndReason.DELETED, "its record is lost")))
    return parents


def commits_for(record: Record, load: Load) -> dict[str, str]:
    """What it must build on. A parent in another repository, on another base or with no commit only comes first."""
    grant = record.grant
    return {
        parent.id: parent.code.commit
        for parent in parents_of(record, load)
        if parent.code.commit and parent.grant and grant
        if (parent.grant.repo, parent.grant.base) == (grant.repo, grant.base)
    }


def is_stale(record: Record, load: Load) -> bool:
    return bool(record.code.commit) and not record.has_landed and commits_for(record, load) != record.code.built_on


def parents_only_merged(record: Record, load: Load) -> bool:
    """Whether no parent's work has changed since it was built on, so that its agent has nothing to adapt."""
    built_on, now = record.code.built_on, commits_for(record, load)
    if built_on.keys() != now.keys():
        return False
    for parent in filter(None, map(load, now)):
        reworked = [each.commit for each in parent.code.history if not each.only_merged]
        commits = [each.commit for each in parent.code.history]
        if built_on[parent.id] not in commits[commits.index(reworked[-1]) if reworked else 0 :]:
            return False
    return True


def obstacle_to_work(record: Record, load: Load) -> Obstacle | None:
    cycle = _cycle(record, load)
    if cycle:
        return Obstacle(WaitReason.CYCLE, _spelled_out(cycle))
    parents = parents_of(record, load)
    for parent in parents:
        fate = _bad_fate(parent)
        if fate:
            return Obstacle(WaitReason.PARENT, f"its parent {name_of(parent)} {fate}", chain_break=_chain_break(parent))
    late = [parent for parent in parents if not _is_checked(parent) or is_stale(parent, load)]
    if late:
        return Obstacle(WaitReason.AFTER, f"waits for {', '.join(map(_with_need, late))}")
    return None


def missing(words: Sequence[str]) -> Obstacle:
    return Obstacle(WaitReason.AFTER, f"waits for {one_line(', '.join(words))}, which is missing", tuple(words))


def obstacle_to_push(record: Record, load: Load) -> Obstacle | None:
    obstacle = obstacle_to_work(record, load)
    if obstacle and obstacle.waiting is not WaitReason.AFTER:
        return obstacle
    early = [parent for parent in parents_of(record, load) if parent.delivery.pushed != parent.revision]
    if early or obstacle or is_stale(record, load):
        names = ", ".join(map(name_of, early or parents_of(record, load)))
        return Obstacle(WaitReason.AFTER, f"approved, and is pushed after {names}")
    return None


def waiting(task: Task, obstacle: Obstacle) -> Change | None:
    """None if the file says so already."""
    reason = first_line(obstacle.reason[:_LONGEST_REASON])
    if (task.record.wait_reason, task.record.reason) == (obstacle.waiting, reason):
        return None
    wait = Wait(obstacle.waiting, reason, missing_parents=obstacle.missing_parents, chain_break=obstacle.chain_break)
    if obstacle.waiting is WaitReason.AFTER:
        return transitions.wait_for_parents(task, wait)
    return transitions.hold_for_parents(task, wait, _ADVICE[obstacle.waiting])


def follow_parents(task: Task, load: Load) -> Change | None:
    """For a ticket that is not waiting for its turn: what its parents' present state does to it."""
    record, folder = task.record, task.place.folder
    is_held_by_chain = folder is HELD and record.wait_reason in (WaitReason.PARENT, WaitReason.CYCLE)
    if record.plan and not is_held_by_chain and folder is not WORKING:
        return None  # its parts follow its parents
    if record.has_landed or not (is_held_by_chain or folder in (WORKING, DONE, APPROVED, PUSHED)):
        return None
    obstacle = obstacle_to_work(record, load)
    if obstacle and obstacle.waiting is not WaitReason.AFTER:
        return waiting(task, obstacle)
    if folder is not WORKING and not record.delivery.pushing and is_stale(record, load):
        return transitions.rework_after_parent(task)
    return transitions.release_from_parents(task) if is_held_by_chain else None


def unread_ancestors(record: Record, load: Load) -> tuple[str, ...]:
    """Those whose reviews call for a person, who has not approved them yet. Its own checks built on theirs."""
    found, seen = [], {record.id}
    pending = parents_of(record, load)
    for parent in pending:
        if parent.id in seen or parent.has_landed:
            continue
        seen.add(parent.id)
        approval, review = parent.delivery.approval, parent.code.details
        is_approved = approval is not None and approval.revision == parent.revision and approval.by != BY_MERGING
        if review and (review.objection or review.caution) and not is_approved:
            found.append(name_of(parent))
            pending += parents_of(parent, load)
    return tuple(found)


def is_abandoned(parent: Record) -> bool:
    return parent.ended and bool(_bad_fate(parent))


def name_of(record: Record) -> str:
    return f"{str(record.place).rpartition('/')[2]} ({record.id})" if record.place else record.id


def _with_need(parent: Record) -> str:
    return name_of(parent) + (f", which is held ({parent.wait_reason})" if parent.folder is HELD else "")


def _is_checked(parent: Record) -> bool:
    return (parent.folder in (DONE, APPROVED, PUSHED) and not parent.plan) or parent.ended


def _chain_break(parent: Record) -> str:
    """However long the chain, each ticket names where it broke. Empty if this parent does not hold it up."""
    if parent.folder is HELD and isinstance(parent.status, Wait) and parent.status.why is WaitReason.PARENT:
        return parent.status.chain_break
    fate = _bad_fate(parent)
    return f"{name_of(parent)} {fate}" if fate else ""


def _bad_fate(parent: Record) -> str:
    status = parent.status
    if parent.folder is ERROR:
        return f"failed: {parent.reason}"
    if parent.folder is HELD and parent.wait_reason is WaitReason.CYCLE:
        return "is held by a cycle"
    if parent.folder is HELD and isinstance(status, Wait) and status.why is WaitReason.PARENT:
        return f"is held, as {status.chain_break}"
    # Tidying away a pushed file takes nothing back. Closing its pull request does.
    is_pushed = bool(parent.revision) and parent.delivery.pushed == parent.revision
    is_out = parent.has_landed or (is_pushed and not parent.code.pull)
    if not parent.ended or is_out or parent.end_reason in (EndReason.PUSHED, EndReason.ANSWERED, EndReason.NOTHING):
        return ""
    if parent.folder is not ARCHIVE or not isinstance(status, End):
        return "was deleted"
    return f"was {status.why} by {status.by}" if status.by else f"was {status.why}: {status.reason}"


def _spelled_out(cycle: Sequence[Record]) -> str:
    """In the same words for each of its members, so that it is seen to be one matter."""
    members = [name_of(each) for each in cycle]
    if len(members) == 1:
        return f"{members[0]} comes after itself"
    first = members.index(min(members))
    return f"these wait for each other: {' -> '.join(members[first:] + members[: first + 1])}"


def _cycle(record: Record, load: Load) -> list[Record]:
    """The tickets on the shortest way from this one back to itself, if there is one."""
    paths, seen = [[record]], set()
    for path in paths:
        for parent in parents_of(path[-1], load):
            if parent.id == record.id:
                return path
            if parent.id not in seen and not parent.ended:
                seen.add(parent.id)
                paths.append([*path, parent])
    return []


class TooEarly(Exception):
    """The file that is meant may be the next to arrive."""


class Arrivals:
    """The words in `after` that may name something since these events."""

    def __init__(self, home: Home, events: Sequence[Event]) -> None:
        self._home = home
        self._events = events

    def __contains__(self, word: str) -> bool:
        return key_of(word) in self._names or own_ids.number_in(word) in self._numbers or self._has_done_ids

    @cached_property
    def _names(self) -> set[str]:
        return {key_of(name) for event in self._events for name in (event.id, event.file)}

    @cached_property
    def _numbers(self) -> set[str]:
        admitted = records.among(self._home, {event.id for event in self._events if event.target == GATED})
        return {own_ids.number_in(own_id) for own_id in map(partial(own_ids.of, self._home), admitted) if own_id}

    @cached_property
    def _has_done_ids(self) -> bool:
        return any(event.by == own_ids.NOTED_BY for event in self._events)


def find(home: Home, word: str, child: Record, *, settled_at: float, in_archive: bool, own_id: str = "") -> str:
    """The parent's id, or nothing. Of several files with the name or the own id, it is the newest.

    A child with an `own_id` is another tool's, and means own ids before names.
    """
    if ID.fullmatch(word) and records.load(home, word):
        return word
    by_id = partial(_by_own_id, home, word, child, own_id, settled_at)
    by_name = partial(_by_name, home, word, child, settled_at, in_archive)
    return (by_id() or by_name()) if own_id else (by_name() or by_id())


def _by_own_id(home: Home, word: str, child: Record, own_id: str, settled_at: float) -> str:
    parent = own_ids.parent_named(home, word, child, own_id)
    if parent and parent.ended and time.time() < settled_at:
        raise TooEarly  # it may be on its way in again
    return parent.id if parent else ""


def _by_name(home: Home, word: str, child: Record, settled_at: float, in_archive: bool) -> str:
    name = key_of(names.packed(word))
    found = list(_called(home, name, (place for folder in QUEUES for place in home.list(folder))))
    if any(place.folder is INBOX and not record.version for place, record in found):
        raise TooEarly
    is_under_way = any(place.folder in (GATED, ROUTED, WORKING) for place, _ in found)
    if not is_under_way and time.time() < settled_at:
        raise TooEarly  # names are reused, and the files of one batch arrive in any order
    if not found and in_archive:
        found = [each for each, _ in zip(_called(home, name, search.archived(home)), range(20), strict=False)]
    # A file that names itself means an earlier one of its name, if there is one.
    ranked = [(each.id != child.id, _stem(place.file_name) == _stem(word), each.created) for place, each in found]
    best = found[ranked.index(max(ranked))][1] if found else None
    return best.id if best and best.version else ""


def names_of(home: Home, ids: Iterable[str]) -> list[str]:
    """For a reader: each task's file name, with its id."""
    loaded = ((task_id, records.load(home, task_id)) for task_id in ids)
    return [name_of(record) if record else task_id for task_id, record in loaded]


def key_of(name: str) -> str:
    """What all the ways to write a file's name have in common. A Mac stores an accent apart from its letter."""
    return unicodedata.normalize("NFC", _stem(name)).casefold()


def _stem(word: str) -> str:
    """Without its folder, its suffix, or the brackets of a wiki link. A dot in `release-1.2` starts no suffix."""
    name = word[2:-2] if word.startswith("[[") and word.endswith("]]") else word
    name = name.rpartition("/")[2]
    return os.path.splitext(name)[0] if names.is_task(name) else name


def _called(home: Home, wanted: str, places: Iterable[Place]) -> Iterator[tuple[Place, Record]]:
    for place in places:
        stem = key_of(place.file_name)
        if not stem.startswith(wanted):
            continue
        try:
            record = tasks.read(home, place).record
        except (OSError, DroplineError):
            continue
        if wanted in (stem, stem.removesuffix(f"-{record.id}")) and not record.copy_of:
            yield place, record
