"""A cache of what each file in a folder is, so that ten thousand need not be read to list or order them."""

import os
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from dropline import fs
from dropline.errors import DroplineError
from dropline.folders import Folder
from dropline.home import Home, Place
from dropline.store import task as tasks
from dropline.task.header import Header
from dropline.task.wishes import priority_of


class Card(msgspec.Struct, frozen=True, array_like=True, gc=False):
    signature: tuple[int, int, int]
    id: str = ""  # empty for a file that the line has not stamped
    title: str = ""
    in_place: bool = False  # its record says that it is here
    priority: int = 0
    created: float = 0
    moved: float = 0
    not_before: float = 0
    round: int = 0
    repo: str = ""
    waiting: str = ""
    reason: str = ""
    cost: str = ""
    problem: str = ""  # why it cannot be read as a task
    is_reply: bool = False
    machine: str = ""  # as its own header names it


_DECODER = msgspec.msgpack.Decoder(dict[str, Card])


class Index:
    def __init__(self, home: Home, folder: Folder) -> None:
        self.home, self.folder = home, folder
        self._path = home.indexes / f"{folder}.cards"
        self._unsaved = False
        self.cards: dict[str, Card] = {}
        with suppress(OSError, msgspec.MsgspecError, UnicodeDecodeError):
            self.cards = _DECODER.decode(self._path.read_bytes())

    def look(self, name: str) -> Card | None:
        """The file's card, read anew only if the file has changed. None if it has gone."""
        place = Place(self.folder, name)
        try:
            status = os.lstat(self.home.path(place))
            card = self.cards.get(name)
            signature = (status.st_ino, status.st_ctime_ns, status.st_size)
            # A file that is not in place may be half-way through a move, so its card is never relied on.
            if card is None or card.signature != signature or (card.id and not card.in_place):
                # While a change is under way the file may be ahead of its record: the card then serves only once.
                is_final = not _is_changing(self.home)
                card = _card(self.home, place, signature, status.st_mtime)
                card = self.cards[name] = card if is_final or not card.id else replace(card, signature=(0, 0, 0))
                self._unsaved = True
        except FileNotFoundError:
            self.forget(name)
            return None
        return card

    def forget(self, name: str) -> None:
        """For a file whose record was lost or changed under it."""
        self._unsaved |= self.cards.pop(name, None) is not None

    def refresh(self) -> dict[str, Card]:
        for name in {place.name for place in self.home.list(self.folder)}.union(self.cards):
            self.look(name)
        self.save()
        return self.cards

    def rebuild(self) -> None:
        self.cards, self._unsaved = {}, True
        self.refresh()

    def save(self) -> None:
        if self._unsaved:
            with suppress(OSError):
                fs.replace(self._path, msgspec.msgpack.encode(self.cards), durable=False)
                self._unsaved = False


def _is_changing(home: Home) -> bool:
    with suppress(FileNotFoundError):
        return os.stat(home.intent).st_size > 0
    return False


def _card(home: Home, place: Place, signature: tuple[int, int, int], modified: float) -> Card:
    try:
        task = tasks.read(home, place)
    except DroplineError as error:
        return Card(signature, created=modified, moved=modified, problem=str(error))
    record, title, priority, machine = task.record, "", 0, ""
    with suppress(Exception):  # the script that opens the file meets the same fault, and reports it
        title = task.title
        header = Header() if record.origin else task.document.header
        priority, machine = priority_of(header), header.word("machine")
    return Card(
        signature,
        id=task.document.id,
        title=title,
        in_place=record.place == place,
        priority=priority,
        created=record.created,
        moved=record.moved or modified,
        not_before=record.not_before,
        round=record.round,
        repo=record.grant.repo if record.grant else "",
        waiting=record.waiting,
        reason=record.reason,
        cost=record.cost,
        is_reply=record.is_reply,
        machine=machine,
    )
