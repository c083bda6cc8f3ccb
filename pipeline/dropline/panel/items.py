"""A task as the panel lists it: its address, its buttons, and the lists of the first page.

No address leads out of the home. Only the rows that are shown have their files read.
"""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from urllib.parse import quote

from dropline.config.core import NO_REPO
from dropline.home import ARCHIVE, DONE, ERROR, HELD, PUSHED, QUEUES, ROUTED, Folder, Home, Place
from dropline.store import records, search, steering
from dropline.store import tasks as tasks
from dropline.store.index import Row, Survey
from dropline.store.steering import Decide, MovedOn
from dropline.task import manual_moves
from dropline.task.change import Change, Task
from dropline.task.document import ID, digest, trimmed
from dropline.task.record import Problem, Record, Text
from dropline.task.review import Review
from dropline.task.states import WaitReason
from dropline.util import limits, names
from dropline.util.errors import BadText, DroplineError
from dropline.util.text import one_line

_SHOWN = 15  # of each group


class Missing(DroplineError):
    """The address names nothing."""


def address(place: Place, task_id: str, *, in_place: bool) -> str:
    """By id, unless the line has yet to see the file where it is: it may be new, or a copy with another's id."""
    return f"/task/{task_id}" if task_id and in_place else f"/task/{place.folder}/{quote(place.name)}"


def address_of(task: Task) -> str:
    return address(task.place, task.document.id, in_place=task.record.place == task.place)


def task_at(home: Home, reference: str, *, follows: bool = False) -> Task:
    """`reference` is an id, or a folder and a name. With `follows`, that name is also looked for in other folders."""
    for _ in range(3):  # it may move between the search and the reading
        for place in _places(home, reference, follows):
            try:
                return tasks.read(home, place)
            except (FileNotFoundError, NotADirectoryError):
                continue
            except BadText as error:
                raise Missing(error.at(str(place))) from None
    record = records.load(home, reference) if ID.fullmatch(reference) else None
    why = record.reason if record and not record.place else "It may have been renamed, moved or deleted"
    raise Missing(f'there is no task "{one_line(reference, 100)}". {why}.')


def _places(home: Home, reference: str, follows: bool) -> list[Place]:
    if ID.fullmatch(reference):
        record = records.load(home, reference)
        found = search.whereabouts(home, record) if record else None
        return [found] if found else []
    folder, _, name = reference.partition("/")
    if folder not in tuple(Folder) or not _is_name(name, is_nested=folder == ARCHIVE):
        return []
    place = Place(Folder(folder), name)
    if not is_inside(home.folders[place.folder], Path(home.path(place)).parent):
        return []
    if not follows:
        return [place]
    newest = next(search.archived(home), place).name.rpartition("/")[0]
    filed = Place(ARCHIVE, f"{newest}/{place.file_name}".lstrip("/"))
    return [place, *(Place(queue, place.file_name) for queue in QUEUES), filed]


def _is_name(name: str, *, is_nested: bool) -> bool:
    parts = names.unpacked(name).split("/")
    is_plain = all(part and part[0] != "." and "\0" not in part and len(os.fsencode(part)) < 256 for part in parts)
    return is_plain and len(parts) <= (8 if is_nested else 1)


def is_inside(folder: Path, path: Path) -> bool:
    """Links are followed first."""
    return Path(os.path.realpath(path)).is_relative_to(os.path.realpath(folder))


def content_of(folder: Path, path: Path, most: int, start: int = 0) -> bytes | None:
    """None unless it is a plain file that lies under `folder`."""
    try:
        if not is_inside(folder, path) or not path.is_file():
            return None
        with path.open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            return os.pread(file.fileno(), min(most, size), start)
    except (OSError, ValueError):
        return None


@dataclass(frozen=True)
class Offer:
    action: str
    label: str
    key: str
    explains: str
    field: str = ""  # the label of the text that goes with it
    authorises: bool = False  # so the words are shown beside it


_NOTES = Offer("reply", "Send notes", "n", "The agent starts another round with them.", "Notes for the agent")
_ANSWER = Offer("reply", "Answer", "n", "The agent goes on with your answer.", "Your answer")
_REJECT = Offer("reject", "Reject", "x", "It goes to the archive, and nothing is pushed.", "Reason (optional)")
_CLOSE = Offer("reject", "Close", "x", "It goes to the archive. Its branch stays.", "Reason (optional)")
_STOP = Offer("stop", "Stop", "s", "Its agent is ended, its work is kept, and it is held.")
_RETRY = Offer("retry", "Retry", "r", "It goes back to the inbox for another try.")
_REOPEN = Offer("retry", "Reopen", "r", "It goes back to the inbox, and is worked on.")
_AUTHORISES = "You authorise it: an agent works from this request, whoever wrote it."
_RELEASE = Offer("retry", "Release", "r", _AUTHORISES, authorises=True)
_RELEASE_WITH_NOTES = Offer("reply", "Release with notes", "n", _AUTHORISES, _NOTES.field, authorises=True)
_REVIEW = Offer("review", "Back to review", "v", "Its checked commit is put up for approval again.")


def offers(folder: Folder, record: Record) -> tuple[Offer, ...]:
    """The likeliest comes first."""
    if folder is DONE and record.revision:
        return _approve(record), _NOTES, _REJECT
    if folder is HELD and record.wait_reason is WaitReason.QUESTION:
        return _ANSWER, _REJECT
    is_authorised = record.grant or (not record.origin and folder is not HELD)
    notes = _NOTES if is_authorised else _RELEASE_WITH_NOTES
    if folder in (HELD, ERROR):
        again = _RETRY if is_authorised else _RELEASE
        return (again, _REVIEW, notes, _REJECT) if record.revision else (again, notes, _REJECT)
    if folder is ARCHIVE:
        return _REOPEN if is_authorised else _RELEASE, notes
    return (notes, _CLOSE) if folder is PUSHED else (_STOP, notes, _REJECT)


def _approve(record: Record) -> Offer:
    if isinstance(record.work, Text):
        return Offer("approve", "Approve", "a", f"Exactly this text will be sent to {record.delivery.destination}.")
    order = ", after the tasks that it builds on" if record.after else ""
    return Offer(
        "approve", "Approve", "a", f"It will be pushed to {record.delivery.destination.replace('`', '')}{order}."
    )


def decision(form: Mapping[str, str]) -> Decide:
    """Besides the `action` and its `text`, a form names the `folder` and the `commit` that the page showed."""
    action, text = form.get("action", ""), trimmed(form.get("text", ""))
    if len(text.encode()) > limits.REQUEST_BYTES:
        raise BadText(f"the text is larger than {limits.REQUEST_BYTES // limits.MIB} MiB. Shorten it.")
    if action == "approve":
        return steering.approval_of(form.get("commit", ""))
    if action == "stop":
        return steering.stopping
    if action == "reply" and not text:
        raise BadText("write something first.")
    moves: dict[str, Decide] = {
        "reply": lambda task, person: steering.replying(task, person, text),
        "reject": lambda task, person: steering.rejection(task, person, text),
        "retry": steering.resending,
        "review": _back_to_review,
    }
    if action not in moves:
        raise BadText("there is no such action.")

    def decide(task: Task, person: str) -> Change | None:
        if task.place.folder != form.get("folder"):
            raise MovedOn(f"{task.place} has moved on since the page showed it. Nothing was changed.")
        return moves[action](task, person)

    return decide


def _back_to_review(task: Task, person: str) -> Change:
    if not task.record.revision:
        raise DroplineError(f"{task.place} has no checked commit to review.")
    return manual_moves.moved(task, DONE, person)


@dataclass(frozen=True)
class Item:
    task: Task

    @property
    def record(self) -> Record:
        return self.task.record

    @property
    def folder(self) -> Folder:
        return self.task.place.folder

    @property
    def id(self) -> str:
        """Empty for a file that the line has not stamped."""
        return self.task.document.id

    @cached_property
    def address(self) -> str:
        return address_of(self.task)

    @cached_property
    def key(self) -> str:
        """Tells one row from another across live updates."""
        return f"item-{digest(f'{self.folder}{self.address}')}"

    @cached_property
    def title(self) -> str:
        return self.task.title or one_line(names.unpacked(self.task.place.file_name))

    @property
    def repo(self) -> str:
        grant = self.record.grant
        return grant.repo if grant and grant.repo != NO_REPO else ""

    @property
    def is_unnoticed(self) -> bool:
        """A person has moved it, and its record still tells of where it was."""
        return bool(self.record.version) and self.record.folder is not self.folder

    @property
    def state(self) -> str:
        """Why it waits, or how it ended."""
        if not self.record.version:
            return "draft" if self.folder is HELD else ""
        if self.is_unnoticed:
            return "moved by hand"
        return str(self.record.end_reason or self.record.wait_reason or "").replace("_", " ")

    @property
    def since(self) -> float:
        return self.record.moved or self.task.status.st_mtime

    @property
    def offers(self) -> tuple[Offer, ...]:
        return offers(self.folder, self.record)

    @property
    def review(self) -> Review | None:
        return self.record.code.details

    @property
    def summary(self) -> str:
        return self.review.summary if self.review else ""

    @property
    def caution(self) -> str:
        return self.review.caution if self.review else ""

    @property
    def files_left_out(self) -> int:
        return self.review.files_left_out if self.review else 0

    @property
    def problem(self) -> Problem | None:
        return None if self.is_unnoticed else self.record.problem

    @property
    def cause(self) -> str:
        if self.problem and self.problem.cause:
            return self.problem.cause.removesuffix("\n")
        return "" if self.is_unnoticed else self.record.reason

    @property
    def gist(self) -> str:
        """The cause's first line, and the last that names an error, if a check's output follows."""
        first, *rest = self.cause.split("\n")
        errors = [line for line in rest if re.search(r"(?i)error\b", line)] or [line for line in rest if line.strip()]
        return "\n".join(one_line(line) for line in [first, *errors[-1:]])

    @property
    def size(self) -> tuple[int, int, int] | None:
        """Files changed, and lines added and removed."""
        if not self.review or not self.review.diff.files:
            return None
        return self.review.diff.files, self.review.diff.added, self.review.diff.removed

    @property
    def text(self) -> str:
        """What it delivers in place of a commit."""
        return self.record.work.text if isinstance(self.record.work, Text) else ""

    @property
    def has_evidence(self) -> bool:
        return bool(self.review and self.review.evidence)


@dataclass(frozen=True)
class Group:
    name: str
    heading: str
    folder: Folder
    count: int
    items: list[Item]


def needs(home: Home, found: Survey) -> list[Group]:
    """Questions come first: each takes seconds, and an agent goes on."""
    asks = [row for row in found.rows[HELD] if row.entry.waiting == "question"]
    held = [row for row in found.rows[HELD] if row.entry.waiting != "question"]
    orphans = [row for row in found.rows[ROUTED] if row.entry.lacks_a_parent]
    groups = (
        ("questions", "Questions", HELD, asks),
        ("reviews", "Ready for review", DONE, found.rows[DONE]),
        ("held", "Held", HELD, held),
        ("orphans", "Waiting for a parent that is missing", ROUTED, orphans),
        ("errors", "Failed", ERROR, found.rows[ERROR]),
    )
    return [
        Group(name, heading, folder, len(rows), _items(home, rows[:_SHOWN]))
        for name, heading, folder, rows in groups
        if rows
    ]


def _items(home: Home, rows: list[Row]) -> list[Item]:
    items = []
    for row in rows:
        try:
            items.append(Item(tasks.read(home, row.place)))
        except (OSError, DroplineError):
            continue  # it has moved since the survey, and the next update shows where to
    return items
