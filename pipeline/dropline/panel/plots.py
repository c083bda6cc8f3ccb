"""Cost and throughput by day (UTC), and the geometry of a plot of stacked bars."""

import functools
import math
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from dropline.home import APPROVED, ARCHIVE, DONE, ERROR, HELD, PUSHED, WORKING, Home
from dropline.llm import accounts
from dropline.llm.accounts import Total
from dropline.store import journal
from dropline.util import clock

DAYS = 30
_DAY = 86400
ENDINGS = ("checked", "no change", "held", "failed")
_ENDING_OF = {DONE: "checked", APPROVED: "checked", PUSHED: "no change", ARCHIVE: "no change", HELD: "held"}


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
    with suppress(FileNotFoundError):
        path = journal.path_of(home, day)
        return _endings(path, path.stat().st_size)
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
