"""From the words in `after` to tasks. A name is bound once, so a later file of that name is not mistaken for it."""

import os
import time
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import suppress

from dropline import names
from dropline.chains.standing import name_of
from dropline.errors import DroplineError
from dropline.folders import GATED, INBOX, QUEUES, ROUTED, WORKING
from dropline.home import Home, Place
from dropline.store import records, search
from dropline.store import task as tasks
from dropline.task.document import ID
from dropline.task.record import Record


class TooEarly(Exception):
    """The file that is meant may be the next to arrive."""


def find(home: Home, word: str, child: Record, *, settled_at: float, in_archive: bool) -> str:
    """The parent's id, or nothing. Of several files with the name, it is the newest."""
    if ID.fullmatch(word) and records.load(home, word):
        return word
    name = key_of(names.packed(word))
    found = list(_called(home, name, (place for folder in QUEUES for place in home.list(folder))))
    if any(place.folder is INBOX and not record.version for place, record in found):
        raise TooEarly
    is_under_way = any(place.folder in (GATED, ROUTED, WORKING) for place, _ in found)
    if not is_under_way and time.time() < settled_at:
        raise TooEarly  # names are reused, and the files of one batch arrive in any order
    if not found and in_archive:
        found = [each for each, _ in zip(_called(home, name, search.archived(home)), range(20), strict=False)]
    # A file that names itself means an earlier one of its name, if there is one.
    ranked = [(each.id != child.id, _stem(place.file_name) == _stem(word), each.created) for place, each in found]
    best = found[ranked.index(max(ranked))][1] if found else None
    return best.id if best and best.version else ""


def names_of(home: Home, ids: Iterable[str]) -> list[str]:
    """For a reader: each task's file name, with its id."""
    return [name_of(record) if (record := records.load(home, each)) else each for each in ids]


def key_of(name: str) -> str:
    """What all the ways to write a file's name have in common. A Mac stores an accent apart from its letter."""
    return unicodedata.normalize("NFC", _stem(name)).casefold()


def _stem(word: str) -> str:
    """Without its folder, its suffix, or the brackets of a wiki link. A dot in `release-1.2` starts no suffix."""
    name = word[2:-2] if word.startswith("[[") and word.endswith("]]") else word
    name = name.rpartition("/")[2]
    return os.path.splitext(name)[0] if names.is_task(name) else name


def _called(home: Home, wanted: str, places: Iterable[Place]) -> Iterator[tuple[Place, Record]]:
    for place in places:
        if (stem := key_of(place.file_name)).startswith(wanted):
            with suppress(OSError, DroplineError):
                record = tasks.read(home, place).record
                if wanted in (stem, stem.removesuffix(f"-{record.id}")) and not record.copy_of:
                    yield place, record
