"""What a ticket's page shows. The review comes from the record, by which an approval goes, not from the file."""

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property

import msgspec

from dropline.home import Home
from dropline.panel import diffs, report
from dropline.panel.addresses import content_of, task_at
from dropline.panel.board import log_end
from dropline.panel.conversation import Said, conversation
from dropline.panel.items import Item
from dropline.panel.report import Section
from dropline.store.logbook import Logbook
from dropline.util import limits
from dropline.util.errors import DroplineError
from dropline.work.review import split_diff

_LOG_BYTES = 32 * limits.KIB
_PICTURE_BYTES = 32 * limits.MIB
_PNG = b"\x89PNG\r\n\x1a\n"
_EVENT = re.compile(r"- (\S+) (.*?): (?:(\d-\w+|archive) -> (\d-\w+|archive): )?(.*)")
# The review's sections that the page shows in its own way.
_REDRAWN = re.compile(r"(Review|Draft) of round \d+|Diff|Cost|Its plan|Before and after")


@dataclass(frozen=True)
class Step:
    at: float
    by: str
    to: str
    note: str


class _Planned(msgspec.Struct):
    plan: str = ""


@dataclass(frozen=True)
class Ticket(Item):
    home: Home

    @property
    def trouble(self) -> tuple[Section, ...]:
        return report.sections(self.trouble_text)

    @property
    def review(self) -> list[Section]:
        review = self.record.report.removeprefix(str(self.record.problem or ""))
        return [each for each in report.sections(review) if not _REDRAWN.fullmatch(each.heading)]

    @cached_property
    def plan(self) -> str:
        """The built-in agent's plan can be read while its round runs."""
        path = self.home.logs / self.id / f"conversation-{self.record.rounds.number}.json"
        with suppress(msgspec.MsgspecError, UnicodeDecodeError):
            saved = content_of(self.home.logs, path, limits.TASK_BYTES)
            if saved and (plan := msgspec.json.decode(saved, type=_Planned).plan):
                return plan
        return report.section(self.record.work.review, "Its plan").fenced()

    @cached_property
    def diff(self) -> tuple[str, str]:
        """The patch, and a warning if that is not all of it."""
        section = report.section(self.record.work.review, "Diff")
        path = self.home.diff_path(self.id, self.record.revision)
        if whole := content_of(self.home.diffs, path, limits.DIFF_BYTES):
            cut = f"Only the first {limits.DIFF_BYTES // limits.MIB} MiB of this diff were kept."
            return split_diff(whole)[1], cut if len(whole) == limits.DIFF_BYTES else ""
        is_start = any(block.text.startswith("The diff is long") for block in section.blocks if not block.language)
        return section.fenced("diff"), "This is only the start of the diff. The rest is no longer kept." * is_start

    @property
    def patch(self) -> diffs.Patch:
        return diffs.parse(self.diff[0])

    @cached_property
    def log(self) -> tuple[str, bool]:
        return log_end(self.home, self.id, _LOG_BYTES) if self.id else ("", False)

    @cached_property
    def conversation(self) -> list[Said]:
        return conversation(self.home, self.record) if self.record.version else []

    @cached_property
    def spending(self) -> tuple[str, str]:
        """The cost and the tokens, the running round's included."""
        calls = Logbook(self.home, self.id).calls() if self.id else []
        spending = Logbook(self.home, self.id).total() if calls else self.record.spending
        return (spending.describe_cost(), spending.describe_tokens()) if spending else ("", "")

    @cached_property
    def parents(self) -> list[tuple[str, Item | None]]:
        return [(parent, self._other(parent)) for parent in self.record.after]

    @cached_property
    def timeline(self) -> list[Step]:
        steps = []
        for event in filter(None, map(_EVENT.fullmatch, self.task.document.log)):
            with suppress(ValueError):
                steps.append(Step(datetime.fromisoformat(event[1]).timestamp(), event[2], event[4] or "", event[5]))
        return steps

    def picture(self, number: int, side: str, most: int = _PICTURE_BYTES) -> bytes | None:
        """Only a PNG that the record names, and that lies under state/pictures/."""
        if number >= len(self.record.code.pictures) or side not in ("before", "after"):
            return None
        path = self.home.root / getattr(self.record.code.pictures[number], side)
        data = content_of(self.home.state / "pictures", path, most)
        return data if data and data.startswith(_PNG) else None

    def has_picture(self, number: int, side: str) -> bool:
        return bool(self.picture(number, side, len(_PNG)))

    def _other(self, task_id: str) -> Item | None:
        with suppress(DroplineError):
            return Item(task_at(self.home, task_id))
        return None
