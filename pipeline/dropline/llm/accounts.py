"""Every model call of a home, in one append-only file a month.

Each line carries the sums of its day and month, so one write records a call and counts it, and a budget is checked
by reading the last line alone. Days and months are UTC.
"""

import fcntl
import os
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec
from msgspec import Struct

from dropline.config.models import Budget, ModelSettings, Period
from dropline.home import Home
from dropline.llm import catalog
from dropline.store.logbook import Usage, describe_amount
from dropline.util import clock, fs

_TAIL_BYTES = 4096


class Total(Struct, frozen=True):
    cost: float = 0  # of the calls that have a price
    unpriced: int = 0  # the tokens of the others

    def plus(self, calls: Iterable[Usage]) -> "Total":
        cost, unpriced = self.cost, self.unpriced
        for call in calls:
            cost += call.cost or 0
            unpriced += call.input + call.output if call.cost is None else 0
        return Total(round(cost, 12), unpriced)  # or ten calls at 0.1 would stay just under 1

    def __str__(self) -> str:
        if not self.unpriced:
            return describe_amount(self.cost) if self.cost else "nothing"
        known = f"over {describe_amount(self.cost)}" if self.cost else "unknown"
        return f"{known} ({self.unpriced:,} tokens have no price)"


def exceeded_cap(budget: Budget, period: Period, spent: Total, model: ModelSettings | None) -> str:
    """Which cap forbids a call to this model, if one does. It names no running sum, so files can keep the words."""
    money, tokens = budget.caps(period)
    price = model.price if model else None
    if price and not (price.input or price.output or price.cached):
        return ""
    if money is not None and spent.cost >= money:
        return f"budget.{period} ({money:g}) is spent"
    if price is None and tokens is not None and spent.unpriced >= tokens:
        if model and catalog.is_listed(model.base_url, model.model):
            return ""
        return f"budget.{period}_tokens ({tokens:,.0f}) is spent, which caps models with no `price`"
    return ""


class Entry(msgspec.Struct, frozen=True, omit_defaults=True):
    at: str
    ticket: str
    usage: Usage
    day: Total
    month: Total
    is_share: bool = False  # one more ticket's part of the call on the line above


_DECODER = msgspec.json.Decoder(Entry)


def folder_of(home: Home) -> Path:
    return home.state / "money"


@contextmanager
def lock(home: Home) -> Iterator[None]:
    """On a folder, which filelock cannot open. Each holder opens it anew, so this keeps threads apart too."""
    if not folder_of(home).is_dir():
        home.create()
        folder_of(home).mkdir(exist_ok=True)
    descriptor = os.open(folder_of(home), os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def record(home: Home, ticket: str, usage: Usage, *, is_share: bool = False) -> None:
    with lock(home):
        now = time.time()
        day, month = (total.plus([usage]) for total in totals(home, now))
        entry, path = Entry(clock.stamp(now), ticket, usage, day, month, is_share), _path(home, now)
        is_first = not path.exists()
        fs.append_lines(path, msgspec.json.encode(entry) + b"\n")
    fs.sync([path, path.parent] if is_first else [path])


def totals(home: Home, now: float) -> tuple[Total, Total]:
    """What the day and the month have spent."""
    last = _last_entry(_path(home, now))
    if not last:
        return Total(), Total()
    if last.at < _day(now):
        return Total(), last.month
    return last.day, last.month


def entries(home: Home, since: float) -> Iterator[Entry]:
    """From the start of that day on."""
    first_day = _day(since)
    for path in sorted(folder_of(home).glob("*.jsonl")):
        if path.stem >= first_day[:7]:
            with path.open("rb") as file:
                yield from (entry for entry in _readable_entries(file) if entry.at >= first_day)


def _last_entry(path: Path) -> Entry | None:
    try:
        file = path.open("rb", buffering=0)
    except FileNotFoundError:
        return None
    with file:
        size = os.fstat(file.fileno()).st_size
        length = _TAIL_BYTES
        while True:
            tail = os.pread(file.fileno(), length, max(size - length, 0))
            last = next(_readable_entries(reversed(tail.splitlines())), None)
            if last or length >= size:
                return last
            length *= 16  # a damaged end must not make the month look unspent


def _readable_entries(lines: Iterable[bytes]) -> Iterator[Entry]:
    for line in lines:
        try:
            yield _DECODER.decode(line)
        except (msgspec.MsgspecError, UnicodeDecodeError):
            continue


def _path(home: Home, now: float) -> Path:
    return folder_of(home) / f"{_day(now)[:7]}.jsonl"


def _day(moment: float) -> str:
    return clock.stamp(moment)[:10]
