"""The board: a column for each folder, made from the index's cards."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

from dropline.home import PUSHED, QUEUES, WORKING, Folder, Home
from dropline.panel.addresses import address, content_of
from dropline.panel.archive import Words, start_of
from dropline.store import records
from dropline.store.index import Row, Survey
from dropline.store.logbook import log_path
from dropline.util import limits, names
from dropline.util.text import one_line, readable

_IN_A_COLUMN = 20
_IN_ONE_FOLDER = 120


@dataclass(frozen=True)
class Tile:
    row: Row
    address: str
    worker: str = ""
    last_words: str = ""


@dataclass(frozen=True)
class Column:
    folder: Folder
    count: int
    tiles: list[Tile]
    rest: int  # where the next page starts; 0 if there is none


def columns(home: Home, found: Survey, query: Mapping[str, str]) -> list[Column]:
    """`query` may hold the words `q`, a `repo`, a `folder`, and in that folder a row to `start` at."""
    words, repo, start = Words(query.get("q", "")), query.get("repo", ""), query.get("start", "")
    chosen = [folder for folder in QUEUES if folder == query.get("folder")]
    first = int(start) if chosen and start.isdecimal() and len(start) < 9 else 0
    last = first + (_IN_ONE_FOLDER if chosen else _IN_A_COLUMN)
    made = []
    for folder in chosen or QUEUES:
        rows = [row for row in found.rows[folder] if repo in ("", row.entry.repo)]
        if words:
            rows = [row for row in rows if words.are_in(names.unpacked(row.place.name), start_of(home.path(row.place)))]
        if folder is PUSHED:
            rows.sort(key=lambda row: -row.entry.moved)
        tiles = [_tile(home, row) for row in rows[first:last]]
        made.append(Column(folder, len(rows), tiles, last if len(rows) > last else 0))
    return made


def _tile(home: Home, row: Row) -> Tile:
    link = address(row.place, row.entry.id, in_place=row.entry.in_place)
    if row.place.folder is WORKING and row.entry.in_place and (record := records.load(home, row.entry.id)):
        lines = log_end(home, record.id, 2 * limits.KIB)[0].strip().split("\n")
        return Tile(
            row, link, " on ".join(filter(None, [record.rounds.ran, record.rounds.machine])), one_line(lines[-1], 140)
        )
    return Tile(row, link)


def log_end(home: Home, task_id: str, least: int) -> tuple[str, bool]:
    """The end of a ticket's log, and whether there is more. It starts at a round number, so it mostly only grows."""
    path, start = log_path(home, task_id), 0
    with suppress(OSError):
        start = max(path.stat().st_size // least - 1, 0) * least
    data = content_of(home.logs, path, 3 * least, start) or b""
    if start:
        data = data.partition(b"\n")[2] or data
    return readable(data), start > 0
