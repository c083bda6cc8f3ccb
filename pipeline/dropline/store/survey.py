"""What is in the folders, for `status`, the live table and the panel. The archive is never entered."""

import os
from contextlib import suppress
from dataclasses import dataclass, field

from msgspec import Struct

from dropline import names
from dropline.folders import DONE, ERROR, HELD, QUEUES, Folder
from dropline.home import Home, Place
from dropline.store.index import Card, Index
from dropline.text import one_line

FOR_A_PERSON = (DONE, HELD, ERROR)
_COMPANIONS = (".#", "._", "~$")  # what Emacs, macOS and Word put beside a file


class Row(Struct, frozen=True, gc=False):
    place: Place
    card: Card

    @property
    def name(self) -> str:
        return one_line(names.unpacked(self.place.name))

    @property
    def detail(self) -> str:
        """Why it waits or failed, or else its title."""
        waiting = self.card.waiting or ("draft" if self.place.folder is HELD and not self.card.id else "")
        is_explained = self.card.in_place or not self.card.id
        label = "" if self.card.reason.startswith(f"{waiting} ") else waiting  # not "stopped: stopped by"
        reason = ": ".join(filter(None, [label, self.card.reason or self.card.title]))
        return one_line(reason if is_explained else self.card.title)


@dataclass
class Survey:
    counts: dict[Folder, int] = field(default_factory=dict)
    rows: dict[Folder, list[Row]] = field(default_factory=dict)  # by priority, then oldest first
    strays: list[tuple[str, str]] = field(default_factory=list)  # a file that is not a task, and why


def survey(home: Home, most: int | None = None) -> Survey:
    """Counts are always whole. With `most`, only so many files of each folder are opened."""
    found = Survey()
    for folder in QUEUES:
        _look_into(home, folder, most, found)
    for name in sorted(filter(_is_misplaced, _names_in(home.queues))):
        found.strays.append((f"queues/{one_line(name)}", "this lies in no queue. Move it to 1-inbox."))
    return found


def _look_into(home: Home, folder: Folder, most: int | None, found: Survey) -> None:
    index = Index(home, folder)
    tasks, others = [], []
    for name in sorted(_names_in(home.folders[folder])):
        if not names.is_task(name):
            others += [] if names.is_litter(name) else [names.packed(name)]
        elif not name.startswith((".", *_COMPANIONS)):
            tasks.append(names.packed(name))
        elif not name.startswith(_COMPANIONS):
            place = Place(folder, names.packed(name))
            found.strays.append((str(place), "a hidden file is never read. Take the dot off its name."))
    unopened = tasks[most:] if most else []
    known_bad = [name for name in unopened if (card := index.cards.get(name)) and card.problem]
    rows = []
    for name in (*tasks[:most], *known_bad[:most], *others[:most]):
        if (card := index.look(name)) and card.problem:
            found.strays.append((str(Place(folder, name)), card.problem))
        elif card:
            rows.append(Row(Place(folder, name), card))
    found.counts[folder] = len(rows) + len(unopened) - len(known_bad)
    found.rows[folder] = sorted(rows, key=lambda row: (-row.card.priority, row.card.created))
    # A partial look has little to add to the cache, and state/ must be made by `Home.create`, which keeps it private.
    if not most and home.state.is_dir():
        index.save()


def _is_misplaced(name: str) -> bool:
    return names.is_task(name) and not names.is_litter(name)


def _names_in(folder: os.PathLike[str]) -> list[str]:
    with suppress(FileNotFoundError):
        return os.listdir(folder)
    return []
