"""When a cron expression is due, and which due time to act on after any downtime or change of the clock."""

import math
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, tzinfo
from itertools import takewhile
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError
from msgspec import Struct

from dropline.util.errors import suggest
from dropline.util.text import one_line

_SHORTHANDS = {
    "@hourly": "0 * * * *",
    **dict.fromkeys(("@daily", "@midnight"), "0 0 * * *"),
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    **dict.fromkeys(("@yearly", "@annually"), "0 0 1 1 *"),
}
_HOW = 'Write minute, hour, day of the month, month and weekday, as in "0 7 * * 1" for Mondays at 07:00.'
_LOOKS_BACK = (3600, 86400, 32 * 86400, 367 * 86400, math.inf)  # so that years of minutes are never walked
_MOST_STRETCHES = 50
_SLIP = 60  # a clock that is corrected by less has not been set back


class Mark(Struct, frozen=True):
    """How far a timetable has been served."""

    rule: str = ""  # the expression and the zone that this holds for
    looked: float = 0  # nothing before this is still due
    # The first and the last of each unbroken stretch of due times that were acted on. A single high-water mark
    # would let one look at a clock that is years ahead silence the timetable for those years.
    served: tuple[tuple[float, float], ...] = ()


@dataclass(frozen=True)
class Turn:
    mark: Mark  # to be saved in one step with the act
    due: float | None = None
    missed_from: float | None = None  # the first of the earlier due times that this one stands in for
    is_set_back: bool = False


@dataclass(frozen=True)
class Timetable:
    cron: str
    timezone: str = ""

    def after(self, moment: float) -> Iterator[float]:
        expression = _SHORTHANDS.get(self.cron.lower(), self.cron)
        dues = (due.timestamp() for due in CronSim(expression, self.local(moment)))
        # Within an hour that comes twice, cronsim names the first time round, which may have passed.
        return (due for due in dues if due > moment)

    def next(self, moment: float) -> float | None:
        return next(self.after(moment), None)

    def local(self, moment: float) -> datetime:
        return datetime.fromtimestamp(moment, zone(self.timezone))

    def shown(self, moment: float) -> str:
        return f"{self.local(moment):%Y-%m-%d %H:%M %Z}"

    def turn(self, mark: Mark, now: float) -> Turn:
        rule = f"{' '.join(self.cron.split())} {self.timezone}".strip()
        is_set_back = now < mark.looked - _SLIP
        if mark.rule != rule or is_set_back:
            mark = Mark(rule, now // 60 * 60 - 1, mark.served)  # the present minute counts, as it does for cron
        if (due := self._latest(mark.looked, now)) is None:
            return Turn(mark, is_set_back=is_set_back)
        if any(first <= due <= last for first, last in mark.served):
            return Turn(Mark(rule, due, mark.served), is_set_back=is_set_back)
        if mark.served and self.next(mark.served[-1][1]) == due:
            served = (*mark.served[:-1], (mark.served[-1][0], due))
        else:
            served = (*mark.served[-_MOST_STRETCHES:], (due, due))
        first_due = self.next(mark.looked)
        return Turn(Mark(rule, due, served), due, first_due if first_due != due else None, is_set_back)

    def _latest(self, start: float, end: float) -> float | None:
        for seconds in _LOOKS_BACK:
            dues = list(takewhile(lambda due: due <= end, self.after(max(start, end - seconds))))
            if dues or end - seconds <= start:
                return max(dues, default=None)
        return None


def zone(name: str = "") -> tzinfo:
    """With no name, the machine's zone with its rules, where `astimezone` would give only today's offset."""
    if name:
        return ZoneInfo(name)
    with suppress(LookupError, ValueError, OSError):
        named = os.environ.get("TZ", "/etc/localtime").removeprefix(":")
        if not os.path.isabs(named):
            return ZoneInfo(named)
        with open(named, "rb") as file:
            return ZoneInfo.from_file(file)
    return datetime.now().astimezone().tzinfo or UTC


def cron_problem(cron: str) -> str:
    shown = f'"{one_line(cron, 60)}"'
    # cronsim reads a sixth field as seconds, so a stray star would turn a daily task into an hourly one.
    if cron.lower() not in _SHORTHANDS and len(cron.split()) != 5:
        return f"{shown} does not have five fields. {_HOW}"
    try:
        return "" if Timetable(cron, "UTC").next(time.time()) else f"{shown} is never due. {_HOW}"
    except (CronSimError, ValueError, TypeError) as error:
        what = str(error).lower() if isinstance(error, CronSimError) else "bad field"
        return f"{shown} has a {what}. {_HOW}"


def zone_problem(name: str) -> str:
    try:
        zone(name)
    except (LookupError, ValueError, OSError):
        known = available_timezones()
        same = [each for each in known if name.lower().replace(" ", "_") in (each.lower(), each.lower().split("/")[-1])]
        near = f'Did you mean "{min(same, key=len)}"?' if same else suggest(name, known)
        fix = near if near.endswith("?") else "Write one such as Europe/Berlin or UTC."
        return f'no time zone "{one_line(name, 60)}". {fix}'
    return ""
