"""Records on disk: one JSON file a task. Open ones lie apart, so that no scan grows with the archive."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress

import msgspec

from dropline.home import FORMAT, Home, NewerFormat
from dropline.task.record import Record
from dropline.task.stored import StoredRecord, from_stored, to_stored
from dropline.util import fs

_DECODER = msgspec.json.Decoder(StoredRecord)


class _AnyFormat(msgspec.Struct):
    format: int


def path_of(home: Home, task_id: str, *, ended: bool) -> str:
    return f"{home.records}/{'ended' if ended else 'open'}/{task_id}.json"


def exists(home: Home, task_id: str) -> bool:
    return any(os.path.exists(path_of(home, task_id, ended=ended)) for ended in (False, True))


def load(home: Home, task_id: str) -> Record | None:
    """None if the record is missing or damaged. Nothing in the task's file is then trusted."""
    for ended in (False, True, False):  # it may be reopened between the first two looks
        record = load_one(home, task_id, ended=ended)
        if record:
            return record
    return None


def load_one(home: Home, task_id: str, *, ended: bool) -> Record | None:
    try:
        data = fs.read(path_of(home, task_id, ended=ended))
        record: StoredRecord | _AnyFormat
        try:
            record = _DECODER.decode(data)
        except msgspec.ValidationError:  # a newer one need not have our shape, and must not pass for damaged
            record = msgspec.json.decode(data, type=_AnyFormat)
    except (FileNotFoundError, NotADirectoryError, msgspec.MsgspecError, UnicodeDecodeError):
        return None
    if record.format > FORMAT:
        raise NewerFormat(f"the record of task {task_id}", record.format, task_id)
    return from_stored(record) if isinstance(record, StoredRecord) and record.id == task_id else None


def save(home: Home, record: Record) -> str:
    """Only the ledger calls this, and syncs the path that it returns. A reader gets a whole record or none."""
    path = path_of(home, record.id, ended=record.ended)
    # Half a first version reads as no record, which is what there was before. So that needs no draft.
    draft = f"{home.records}/draft" if record.version > 1 else path
    fs.write(draft, msgspec.json.encode(to_stored(record)) + b"\n")
    if record.version > 1:
        fs.put(draft, path)
        with suppress(FileNotFoundError):
            os.unlink(path_of(home, record.id, ended=not record.ended))
    return path


def every(home: Home, *, ended: bool) -> Iterator[Record]:
    """Those that can be read."""
    return among(home, ids(home, ended=ended))


def among(home: Home, task_ids: Iterable[str]) -> Iterator[Record]:
    """For a look at many tasks, which one of a newer format must not stop."""
    for task_id in task_ids:
        with suppress(NewerFormat):
            record = load(home, task_id)
            if record:
                yield record


def ids(home: Home, *, ended: bool) -> list[str]:
    try:
        found = os.listdir(home.records / ("ended" if ended else "open"))
    except FileNotFoundError:
        return []
    return [name.removesuffix(".json") for name in found if name.endswith(".json")]
