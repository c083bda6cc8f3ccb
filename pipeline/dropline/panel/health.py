"""The line's health: how it is now, the plots of cost and throughput by day (UTC), and `/metrics`."""

import functools
import math
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from prometheus_client import CollectorRegistry, Gauge, generate_latest

from dropline.channels import intake as channel_health
from dropline.channels.base import fetched_channels
from dropline.config import Config
from dropline.home import APPROVED, ARCHIVE, DONE, ERROR, HELD, PUSHED, WORKING, Home
from dropline.llm import accounts
from dropline.llm.accounts import Total
from dropline.llm.budget import SpendingSummary, spending_summary
from dropline.patrol import incidents
from dropline.patrol.incidents import Incident
from dropline.reporting.alerts import Alert, alerts_in
from dropline.scheduler import liveness
from dropline.store import journal
from dropline.store.index import Survey
from dropline.store.outbox import Outbox
from dropline.util import clock

DAYS = 30
_DAY = 86400
ENDINGS = ("checked", "no change", "held", "failed")
_ENDING_OF = {DONE: "checked", APPROVED: "checked", PUSHED: "no change", ARCHIVE: "no change", HELD: "held"}
Value = float | None  # None is left out
_CLEARED_SHOWN = 10


@dataclass(frozen=True)
class Channel:
    name: str
    kind: str
    is_fetched: bool
    fetched_at: float | None
    problem: str


@dataclass(frozen=True)
class Alarm:
    text: str
    is_fault: bool = True
    ticket: str = ""


@dataclass(frozen=True)
class Health:
    home: Home
    config: Config
    config_problem: str

    @cached_property
    def _status(self) -> liveness.SchedulerStatus:
        return liveness.scheduler_status(self.home)

    @property
    def scheduler(self) -> str:
        return self._status.holder

    @cached_property
    def hang(self) -> str:
        """A sentence, if the scheduler is suspended or stuck."""
        return self._status.fault(self.config.stall)

    @property
    def is_up(self) -> bool:
        return bool(self.scheduler) and not self.hang

    @property
    def cron(self) -> str:
        return self._status.cron_note

    @cached_property
    def paused(self) -> str:
        return liveness.pause_reason(self.home)

    @cached_property
    def money(self) -> SpendingSummary:
        return spending_summary(self.home, self.config)

    @cached_property
    def unsent(self) -> list[str]:
        return Outbox(self.home).problems()

    @cached_property
    def channels(self) -> list[Channel]:
        problems, fetched = channel_health.fetch_problems(self.home), fetched_channels(self.config)
        return [
            Channel(
                name, each.kind, name in fetched, channel_health.fetched_at(self.home, name), problems.get(name, "")
            )
            for name, each in self.config.channels.items()
        ]

    @cached_property
    def patrolled_at(self) -> float | None:
        return incidents.last_run(self.home)

    @property
    def is_patrol_late(self) -> bool:
        return self.patrolled_at is not None and incidents.is_overdue(self.patrolled_at, self.config.patrol.every)

    @cached_property
    def _incidents(self) -> list[Incident]:
        return incidents.incidents(self.home)[::-1]

    @property
    def open_incidents(self) -> list[Incident]:
        return [incident for incident in self._incidents if not incident.cleared]

    @property
    def cleared_incidents(self) -> list[Incident]:
        return [incident for incident in self._incidents if incident.cleared][:_CLEARED_SHOWN]

    @cached_property
    def alerts(self) -> list[Alert]:
        return alerts_in(self.home, self.config)

    def alarms(self) -> list[Alarm]:
        """What stands in the line's way, for the first page."""
        found = [Alarm(f"The configuration is broken: {self.config_problem}")] if self.config_problem else []
        found += [Alarm(alert.text, alert.is_fault) for alert in self.alerts]
        return found + [Alarm(each.summary, ticket=each.ticket) for each in self.open_incidents if each.needs_person]


@dataclass(frozen=True)
class Bar:
    day: str
    values: tuple[float, ...]
    parts: list[tuple[int, float, float]]  # each series' number, its top and its height, as percentages


@dataclass(frozen=True)
class Plot:
    series: tuple[str, ...]
    bars: list[Bar]
    top: float

    @property
    def is_empty(self) -> bool:
        return not any(bar.parts for bar in self.bars)

    @property
    def sums(self) -> list[float]:
        return [sum(column) for column in zip(*(bar.values for bar in self.bars), strict=True)]


def plot(series: tuple[str, ...], days: Sequence[tuple[str, tuple[float, ...]]]) -> Plot:
    top, bars = _round_above(max(sum(values) for _, values in days)), []
    for day, values in days:
        heights = [100 * value / top for value in values]
        parts = [(n, 100 - sum(heights[: n + 1]), height) for n, height in enumerate(heights) if height]
        bars.append(Bar(day, values, parts))
    return Plot(series, bars, top)


def _round_above(most: float) -> float:
    """A top whose half is round too."""
    unit = 10.0 ** math.floor(math.log10(most or 1))
    return next(step * unit for step in (2, 4, 6, 8, 10, 20) if step * unit >= most)


def last_days() -> list[str]:
    now = time.time()
    return [clock.stamp(now - back * _DAY)[:10] for back in reversed(range(DAYS))]


def throughput(home: Home) -> Plot:
    """How the rounds of each day ended."""
    endings = [(day, endings_on(home, day)) for day in last_days()]
    return plot(ENDINGS, [(day, tuple(counts[name] for name in ENDINGS)) for day, counts in endings])


def endings_on(home: Home, day: str) -> Counter[str]:
    path = journal.path_of(home, day)
    try:
        return _endings(path, path.stat().st_size)
    except FileNotFoundError:
        return Counter()


@functools.lru_cache(maxsize=2 * DAYS)
def _endings(path: Path, size: int) -> Counter[str]:
    """`size` makes the cache forget a journal that has grown."""
    counts = Counter[str]()
    names: dict[str, str] = {str(folder): name for folder, name in (_ENDING_OF | {ERROR: "failed"}).items()}
    for event in journal.events_at(path):
        if event.source == WORKING and event.target in names:
            counts["no change" if event.unchanged else names[event.target]] += 1
    return counts


def spending(home: Home) -> tuple[Plot, Plot]:
    """In money, and in tokens that have no price."""
    days = last_days()
    spent = _spent(home, days[0], accounts.totals(home, time.time()))
    totals = [(day, spent.get(day, Total())) for day in days]
    return (
        plot(("cost",), [(day, (total.cost,)) for day, total in totals]),
        plot(("tokens",), [(day, (total.unpriced,)) for day, total in totals]),
    )


@functools.lru_cache(maxsize=1)
def _spent(home: Home, first_day: str, latest: tuple[Total, Total]) -> dict[str, Total]:
    """The last two arguments make the cache forget. Each entry carries its day's sum so far."""
    return {entry.at[:10]: entry.day for entry in accounts.entries(home, time.time() - (DAYS - 1) * _DAY)}


def exposition(health: Health, found: Survey) -> bytes:
    """`/metrics`. Each value is read from the home when it is asked for, so all are gauges."""
    registry = CollectorRegistry()

    def gauge(name: str, about: str, values: Value | Mapping[str, Value], label: str = "") -> None:
        if isinstance(values, Mapping):
            family = Gauge(f"dropline_{name}", about, [label], registry=registry)
            for key, value in values.items():
                if value is not None:
                    family.labels(key).set(value)
        elif values is not None:
            Gauge(f"dropline_{name}", about, registry=registry).set(values)

    counts: dict[str, Value] = {str(folder): count for folder, count in found.counts.items()}
    oldest = {str(folder): min((row.entry.moved for row in rows), default=None) for folder, rows in found.rows.items()}
    gauge("tasks", "Tasks in each queue.", counts, "folder")
    gauge("oldest_task_timestamp_seconds", "When the longest-waiting task entered each queue.", oldest, "folder")
    gauge("scheduler_up", "1 while a scheduler runs, and is neither suspended nor stuck.", health.is_up)
    gauge("config_ok", "1 while dropline.yaml loads.", not health.config_problem)
    gauge("paused", "1 after `dropline pause`.", bool(health.paused))
    gauge("workers", "Worker slots.", health.config.workers)
    endings = endings_on(health.home, clock.stamp()[:10])
    gauge("rounds_today", "Rounds ended today (UTC).", {name: endings[name] for name in ENDINGS}, "ending")
    spending = health.money.spending.items()
    gauge("spent", "Cost of the calls that have a price.", {key: s.known_cost for key, s in spending}, "period")
    gauge("unpriced_tokens", "Tokens of calls with no price.", {k: s.unpriced_tokens for k, s in spending}, "period")
    gauge("budget", "The cap on cost.", {key: s.budget for key, s in spending}, "period")
    gauge("model_paused", "1 for each paused model.", {pause.model: 1 for pause in health.money.pauses}, "model")
    channels = health.channels
    gauge("channel_ok", "0 if the last fetch failed.", {c.name: not c.problem for c in channels}, "channel")
    gauge("fetch_timestamp_seconds", "The last good fetch.", {c.name: c.fetched_at for c in channels}, "channel")
    gauge("unsent_messages", "Messages that are stuck, failed or uncertain.", len(health.unsent))
    gauge("patrol_timestamp_seconds", "When the patrol last ran.", health.patrolled_at)
    gauge("open_incidents", "The patrol's open incidents.", len(health.open_incidents))
    return generate_latest(registry)
