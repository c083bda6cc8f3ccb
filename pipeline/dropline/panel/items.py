"""A task as a list shows it, and the lists of the first page. Only the rows that are shown have their files read."""

import re
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from dropline.config.core import NO_REPO
from dropline.home import DONE, ERROR, HELD, ROUTED, Folder, Home
from dropline.panel import actions, report
from dropline.panel.actions import Offer
from dropline.panel.addresses import address_of
from dropline.store import tasks as tasks
from dropline.store.dependencies import lacks_a_parent
from dropline.store.index import Row, Survey
from dropline.task.change import Task
from dropline.task.document import digest
from dropline.task.record import Record, Text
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
        return grant.repo if (grant := self.record.grant) and grant.repo != NO_REPO else ""

    @property
    def is_unnoticed(self) -> bool:
        """A person has moved it, and its record still tells of where it was."""
        return bool(self.record.version) and self.record.folder is not self.folder

    @property
    def state(self) -> str:
        """Why it waits, or how it ended."""
        if not self.record.version:
            return "draft" if self.folder is HELD else ""
        return (
            "moved by hand"
            if self.is_unnoticed
            else ((self.record.end_reason or "") or (self.record.wait_reason or "")).replace("_", " ")
        )

    @property
    def since(self) -> float:
        return self.record.moved or self.task.status.st_mtime

    @property
    def offers(self) -> tuple[Offer, ...]:
        return actions.offers(self.folder, self.record)

    @property
    def summary(self) -> str:
        return report.section(self.record.work.review, "The agent's summary").fenced()

    @property
    def trouble_text(self) -> str:
        return "" if self.is_unnoticed else str(self.record.problem or "")

    @property
    def cause(self) -> str:
        return "" if self.is_unnoticed else report.cause(self.trouble_text) or self.record.reason

    @property
    def gist(self) -> str:
        """The cause's first line, and the last that names an error, if a check's output follows."""
        first, *rest = self.cause.split("\n")
        telling = [line for line in rest if re.search(r"(?i)error\b", line)] or [line for line in rest if line.strip()]
        return "\n".join(one_line(line) for line in [first, *telling[-1:]])

    @property
    def size(self) -> tuple[int, int, int] | None:
        """Files changed, and lines added and removed."""
        totals = r"(?m)^ (\d+) files? changed(?:, (\d+) insertions?\(\+\))?(?:, (\d+) deletions?\(-\))?$"
        found = re.findall(totals, report.section(self.record.work.review, "Diff").fenced())
        files, added, removed = found[-1] if found else ("", "", "")
        return (int(files), int(added or 0), int(removed or 0)) if files else None

    @property
    def text(self) -> str:
        """What it delivers in place of a commit."""
        return self.record.work.text if isinstance(self.record.work, Text) else ""

    @property
    def has_evidence(self) -> bool:
        return bool(report.section(self.record.work.review, "Evidence").blocks)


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
    orphans = [row for row in found.rows[ROUTED] if lacks_a_parent(row.entry.waiting, row.entry.reason)]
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
        with suppress(OSError, DroplineError):  # it has moved since the survey, and the next update shows where to
            items.append(Item(tasks.read(home, row.place)))
    return items
