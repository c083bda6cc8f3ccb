"""Records on disk: one JSON file a task. Open ones lie apart, so that no scan grows with the archive."""

import os
from collections.abc import Iterator
from contextlib import suppress

import msgspec

from dropline import fs
from dropline.errors import ConfigError
from dropline.home import Home
from dropline.task.record import FORMAT, Record

_DECODER = msgspec.json.Decoder(Record)


def path_of(home: Home, task_id: str, *, ended: bool) -> str:
    return f"{home.records}/{'ended' if ended else 'open'}/{task_id}.json"


def load(home: Home, task_id: str) -> Record | None:
    """None if the record is missing or damaged. Nothing in the task's file is then trusted."""
    for ended in (False, True, False):  # it may be reopened between the first two looks
        if record := load_one(home, task_id, ended=ended):
            return record
    return None


def load_one(home: Home, task_id: str, *, ended: bool) -> Record | None:
    try:
        with open(path_of(home, task_id, ended=ended), "rb", buffering=0) as file:
            record = _DECODER.decode(file.read())
    except (FileNotFoundError, NotADirectoryError, msgspec.MsgspecError, UnicodeDecodeError):
        return None
    if record.format > FORMAT:
        raise ConfigError(f"task {task_id} was written by a newer Dropline (format {record.format}). Upgrade.")
    return record if record.id == task_id else None


def save(home: Home, record: Record) -> str:
    """Only the ledger calls this, and syncs the path that it returns. A reader gets a whole record or none."""
    path = path_of(home, record.id, ended=record.ended)
    # Half a first version reads as no record, which is what there was before. So that needs no draft.
    draft = f"{home.records}/draft" if record.version > 1 else path
    fs.write(draft, msgspec.json.encode(record) + b"\n")
    if record.version > 1:
        fs.put(draft, path)
        with suppress(FileNotFoundError):
            os.unlink(path_of(home, record.id, ended=not record.ended))
    return path


def every(home: Home, *, ended: bool) -> Iterator[Record]:
    """Those that can be read."""
    return filter(None, (load(home, task_id) for task_id in ids(home, ended=ended)))


def ids(home: Home, *, ended: bool) -> list[str]:
    try:
        found = os.listdir(home.records / ("ended" if ended else "open"))
    except FileNotFoundError:
        return []
    return [name.removesuffix(".json") for name in found if name.endswith(".json")]
