"""A task as a list shows it, and the lists of the first page. Only the rows that are shown have their files read."""

import re
from dataclasses import dataclass
from functools import cached_property

from dropline.config.core import NO_REPO
from dropline.home import DONE, ERROR, HELD, ROUTED, Folder, Home
from dropline.panel import actions
from dropline.panel.actions import Offer
from dropline.panel.addresses import address_of
from dropline.store import tasks as tasks
from dropline.store.index import Row, Survey
from dropline.task.change import Task
from dropline.task.document import digest
from dropline.task.record import Problem, Record, Text
from dropline.task.review import Review
from dropline.util import names
from dropline.util.errors import DroplineError
from dropline.util.text import one_line

_SHOWN = 15  # of each group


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
        return actions.offers(self.folder, self.record)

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
