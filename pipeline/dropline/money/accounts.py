"""Every model call of a home, in one append-only file a month.

Each line carries the sums of its day and month, so one write records a call and counts it, and a budget is checked
by reading the last line alone. Days and months are UTC.
"""

import fcntl
import os
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from dropline import clock, fs
from dropline.home import Home
from dropline.models.usage import Usage
from dropline.money.totals import Total

_TAIL_BYTES = 4096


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
    """Each holder opens the folder anew, so this keeps threads apart as well as processes."""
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
    if not (last := _last_entry(_path(home, now))):
        return Total(), Total()
    return last.day if last.at >= _day(now) else Total(), last.month


def entries(home: Home, since: float) -> Iterator[Entry]:
    """From the start of that day on."""
    first_day = _day(since)
    for path in sorted(folder_of(home).glob("*.jsonl")):
        if path.stem >= first_day[:7]:
            with path.open("rb") as file:
                yield from (entry for entry in _whole(file) if entry.at >= first_day)


def _last_entry(path: Path) -> Entry | None:
    with suppress(FileNotFoundError), path.open("rb", buffering=0) as file:
        size, length = os.fstat(file.fileno()).st_size, _TAIL_BYTES
        while True:
            tail = os.pread(file.fileno(), length, max(size - length, 0))
            if (last := next(_whole(reversed(tail.splitlines())), None)) or length >= size:
                return last
            length *= 16  # a damaged end must not make the month look unspent
    return None


def _whole(lines: Iterable[bytes]) -> Iterator[Entry]:
    for line in lines:
        with suppress(msgspec.MsgspecError, UnicodeDecodeError):
            yield _DECODER.decode(line)


def _path(home: Home, now: float) -> Path:
    return folder_of(home) / f"{_day(now)[:7]}.jsonl"


def _day(moment: float) -> str:
    return clock.stamp(moment)[:10]
