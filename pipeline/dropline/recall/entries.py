"""What recall knows of one message or ticket without opening its file."""

from contextlib import suppress

import msgspec

from dropline.errors import DroplineError
from dropline.home import Home
from dropline.store import task as tasks
from dropline.task.change import Task
from dropline.task.record import Record

TEXT_CHARACTERS = 400


class Entry(msgspec.Struct, frozen=True, omit_defaults=True):
    id: str
    at: float
    sender: str
    text: str
    is_ticket: bool = False
    by_stranger: bool = False


def entry_for(record: Record, words: str, *, is_ticket: bool = False) -> Entry:
    sender = record.origin.sender if record.origin else record.asked_by
    return Entry(record.id, record.created, sender, words[:TEXT_CHARACTERS], is_ticket, record.admission.by_stranger)


def task_of(home: Home, record: Record) -> Task | None:
    with suppress(OSError, DroplineError):
        if record.place and (task := tasks.read(home, record.place)).id == record.id:
            return task
    return None


def is_remembered(record: Record) -> bool:
    """What strangers said, repeats and the agent's own messages can be found with grep, and by no model."""
    return bool(record.grant or record.admission.kind)
