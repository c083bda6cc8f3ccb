"""Where a ticket stands with its parents, and what follows from that. Pure, given a way to look up a record."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from dropline.folders import APPROVED, ARCHIVE, DONE, ERROR, HELD, PUSHED, ROUTED, WORKING
from dropline.store.task import Change, Task
from dropline.task.record import Record
from dropline.text import one_line

Load = Callable[[str], Record | None]

_HELD_BY_CHAIN = ("parent", "cycle")
_MISSING = ", which is missing"
_HELD_AS = "is held, as "
_ADVICE = {
    "parent": "It goes on by itself if that task does. Or take it out of `after`, and move this file to 1-inbox.",
    "cycle": "Take one of them out of another's `after`, and move that file to 1-inbox. The rest follow by themselves.",
}


@dataclass(frozen=True)
class Obstacle:
    waiting: Literal["after", "parent", "cycle"]  # only the first passes without a person
    reason: str


def parents_of(record: Record, load: Load) -> list[Record]:
    """A parent that went on as a new ticket is followed there. One whose record is lost counts as deleted."""
    parents = []
    for task_id in record.after:
        parent = load(task_id)
        while parent and parent.replaced_by:
            parent = load(parent.replaced_by)
        parents.append(parent or Record(task_id, record.format, 0, outcome="deleted", reason="its record is lost"))
    return parents


def commits_for(record: Record, load: Load) -> dict[str, str]:
    """What it must build on. A parent in another repository, or with no commit, only comes first."""
    return {
        parent.id: parent.commit
        for parent in parents_of(record, load)
        if parent.commit
        and not parent.text
        and parent.grant
        and record.grant
        and parent.grant.repo == record.grant.repo
    }


def is_stale(record: Record, load: Load) -> bool:
    return bool(record.commit) and not record.has_landed and commits_for(record, load) != record.built_on


def obstacle_to_work(record: Record, load: Load) -> Obstacle | None:
    if cycle := _cycle(record, load):
        return Obstacle("cycle", _spelled_out(cycle))
    parents = parents_of(record, load)
    for parent in parents:
        if fate := _bad_fate(parent):
            return Obstacle("parent", f"its parent {name_of(parent)} {fate}")
    if late := [parent for parent in parents if not _is_checked(parent) or is_stale(parent, load)]:
        return Obstacle("after", f"waits for {', '.join(map(_with_need, late))}")
    return None


def missing(words: Sequence[str]) -> Obstacle:
    return Obstacle("after", f"waits for {one_line(', '.join(words))}{_MISSING}")


def lacks_a_parent(waiting: str, reason: str) -> bool:
    """It goes on by itself if the parent arrives, but most often the name is a slip that only a person can mend."""
    return waiting == "after" and reason.endswith(_MISSING)


def obstacle_to_push(record: Record, load: Load) -> Obstacle | None:
    if (obstacle := obstacle_to_work(record, load)) and obstacle.waiting != "after":
        return obstacle
    early = [parent for parent in parents_of(record, load) if parent.pushed != parent.commit]
    if early or obstacle or is_stale(record, load):
        names = ", ".join(map(name_of, early or parents_of(record, load)))
        return Obstacle("after", f"approved, and is pushed after {names}")
    return None


def waiting(task: Task, obstacle: Obstacle) -> Change | None:
    """None if the file says so already."""
    reason = obstacle.reason[:499]  # a hold cuts a longer one, which would then never compare equal
    if (task.record.waiting, task.record.reason) == (obstacle.waiting, reason.partition("\n")[0]):
        return None
    if obstacle.waiting == "after":
        return task.move(task.place.folder, obstacle.reason, waiting="after", reason=reason)
    facts = {"approved": "", "approved_by": "", "open_round": None}
    return task.hold(obstacle.waiting, reason, _ADVICE[obstacle.waiting], **facts)


def after_news(task: Task, load: Load) -> Change | None:
    """For a ticket that is not waiting for its turn: what its parents' present state does to it."""
    record, folder = task.record, task.place.folder
    is_ours = folder is HELD and record.waiting in _HELD_BY_CHAIN
    if record.has_landed or not (is_ours or folder in (WORKING, DONE, APPROVED, PUSHED)):
        return None
    obstacle = obstacle_to_work(record, load)
    if obstacle and obstacle.waiting != "after":
        return waiting(task, obstacle)
    if folder is not WORKING and not record.pushing and is_stale(record, load):
        return task.move(ROUTED, "a parent was reworked, so this goes round again", approved="", approved_by="")
    if not is_ours:
        return None
    has_work = not record.commit or record.merge or any(said.kind == "person" for said in record.inputs[record.heard :])
    return task.move(ROUTED if has_work else record.resting_folder, "its parents no longer hold it up")


def is_abandoned(parent: Record) -> bool:
    return parent.ended and bool(_bad_fate(parent))


def name_of(record: Record) -> str:
    return f"{str(record.place).rpartition('/')[2]} ({record.id})" if record.place else record.id


def _with_need(parent: Record) -> str:
    return name_of(parent) + (f", which is held ({parent.waiting})" if parent.folder is HELD else "")


def _is_checked(parent: Record) -> bool:
    return parent.folder in (DONE, APPROVED, PUSHED) or parent.ended


def _bad_fate(parent: Record) -> str:
    if parent.folder is ERROR:
        return f"failed: {parent.reason}"
    if parent.folder is HELD and parent.waiting == "cycle":
        return "is held by a cycle"
    if parent.folder is HELD and parent.waiting == "parent":  # however long the chain, each names where it broke
        return _HELD_AS + (parent.reason.partition(_HELD_AS)[2] or parent.reason.removeprefix("its parent "))
    # Tidying away a pushed file takes nothing back. Closing its pull request does.
    is_out = parent.has_landed or (bool(parent.pushed) and parent.pushed == parent.commit and not parent.pull)
    if not parent.ended or is_out or parent.outcome in ("pushed", "answered", "nothing"):
        return ""
    if parent.folder is not ARCHIVE:
        return "was deleted"
    is_said = parent.reason.startswith(f"{parent.outcome} by ")
    return f"was {parent.reason}" if is_said else f"was {parent.outcome}: {parent.reason}"


def _spelled_out(cycle: Sequence[Record]) -> str:
    """In the same words for each of its members, so that it is seen to be one matter."""
    if len(members := [name_of(each) for each in cycle]) == 1:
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
