"""Search the archive as grep would, newest first, a slice of time at once. So it needs no index, and is never stale."""

import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple, Self

from dropline.home import ARCHIVE, Home, Place
from dropline.store import tasks as tasks
from dropline.task.change import Task
from dropline.util import limits, names
from dropline.util.errors import DroplineError
from dropline.util.text import one_line

PAGE = 40
_SECONDS = 0.25
_NO_SUMMARY = "(no summary)"  # what the line records for an agent that said nothing
_TERM = re.compile(r'["“”]([^"“”]*)["“”]|([^\s"“”]+)')


class Words:
    """All must occur, in any order and case, in what people and agents said. Words in quotes must stand together."""

    def __init__(self, query: str) -> None:
        terms = (" ".join((phrase or word).split()) for phrase, word in _TERM.findall(query.casefold()))
        self._terms = list(filter(None, terms))[:20]
        self._encoded = [word.encode() for term in self._terms for word in term.split()]
        self._is_ascii = "".join(self._terms).isascii()

    def __bool__(self) -> bool:
        return bool(self._terms)

    def may_be_in(self, name: str, data: bytes) -> bool:
        """A quick look at the file's bytes, which spares most files from being parsed."""
        data = os.fsencode(name) + b"\n" + data
        folded = data.lower() if self._is_ascii else data.decode(errors="replace").casefold().encode()
        return all(word in folded for word in self._encoded)

    def match(self, task: Task) -> str | None:
        """None if the task does not fit. Otherwise the line that shows why it does, or nothing if its title does."""
        texts = _said_in(task) if self._terms else []
        folded = "\n".join(" ".join(text.casefold().split()) for text in texts)
        if not all(term in folded for term in self._terms):
            return None
        unseen = [term for term in self._terms if term not in task.title.casefold()]
        return next(filter(None, (_around(text, unseen[0]) for text in texts)), "") if unseen else ""


def _said_in(task: Task) -> list[str]:
    """Without the line's own keys, headings, advice and log. The names by which a person knows it count too."""
    record, review = task.record, task.record.code.details
    spoken = (each.text for each in record.inputs if each.kind != "system" and each.text != _NO_SUMMARY)
    said = [task.title, task.words, task.notes, *spoken]
    if review:
        said += [review.summary, review.plan]
    name = os.path.splitext(names.unpacked(task.place.file_name))[0]
    return [*said, name, task.document.id, record.origin.sender if record.origin else "", *record.code.files]


def _around(text: str, term: str) -> str:
    """The line that holds it, or the whole text if it runs over a line's end."""
    for line in (*text.split("\n"), text):
        flat = " ".join(line.split())
        at = flat.casefold().find(term)
        if at >= 0:
            return one_line(("..." if at > 60 else "") + flat[max(at - 60, 0) :], 200)
    return ""


def match_at(home: Home, place: Place, words: Words) -> str | None:
    """As `Words.match`, for a file that may have gone."""
    if not words.may_be_in(names.unpacked(place.name), start_of(home.path(place))):
        return None
    try:
        return words.match(tasks.read(home, place))
    except (OSError, DroplineError):
        return None


class Cursor(NamedTuple):
    """The last file that was looked at. It stays true while files come and go."""

    folder: tuple[str, ...]
    modified: int
    name: str

    def __str__(self) -> str:
        return names.packed("/".join([str(self.modified), *self.folder, self.name]))

    @classmethod
    def parse(cls, text: str) -> Self | None:
        with suppress(ValueError):
            modified, *folder, name = names.unpacked(text).split("/")
            return cls(tuple(folder), int(modified), name)
        return None

    @property
    def day(self) -> str:
        return "-".join(self.folder)


@dataclass(frozen=True)
class Found:
    tasks: list[Task]
    rest: Cursor | None  # None once the oldest file has been looked at


def search(
    home: Home,
    words: Words,
    outcome: str = "",
    after: Cursor | None = None,
    seconds: float = _SECONDS,
    wanted: Callable[[Task], bool] = lambda _: True,
) -> Found:
    found, deadline = [], 0.0
    mark = f"\noutcome: {outcome}".encode() if outcome else b""
    for path, at in _newest_first(str(home.folders[ARCHIVE]), (), after):
        deadline = deadline or time.monotonic() + seconds  # from here, since listing a flood's day may take longer
        if mark in (data := start_of(path)) and words.may_be_in(at.name, data):
            with suppress(OSError, DroplineError):
                task = tasks.read(home, Place(ARCHIVE, names.packed("/".join([*at.folder, at.name]))))
                has_outcome = outcome in ("", (task.record.end_reason or ""))  # the mark may be in a sender's text
                if has_outcome and wanted(task) and words.match(task) is not None:
                    found.append(task)
        if len(found) == PAGE or time.monotonic() > deadline:
            return Found(found, at)
    return Found(found, None)


def start_of(path: str) -> bytes:
    """As much of a file as is searched. Nothing of a link, or of one that has gone."""
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        try:
            data = os.read(descriptor, size := 16 * limits.KIB)  # a large buffer for each small file would be slow
            return data + os.read(descriptor, limits.TASK_BYTES) if len(data) == size else data
        finally:
            os.close(descriptor)
    except OSError:
        return b""


def _newest_first(path: str, folder: tuple[str, ...], after: Cursor | None) -> Iterator[tuple[str, Cursor]]:
    """A folder's own files come before its subfolders'. `after`, if given, lies in this folder or below it."""
    files, subfolders = [], []
    has_passed_files = after is not None and after.folder != folder
    with suppress(OSError), os.scandir(path) as entries:
        for entry in entries:
            with suppress(OSError):
                if entry.is_dir(follow_symlinks=False):
                    subfolders.append(entry.name)
                elif not has_passed_files and names.is_task(entry.name) and entry.name[0] != ".":
                    files.append(Cursor(folder, entry.stat(follow_symlinks=False).st_mtime_ns, entry.name))
    for at in sorted(files, reverse=True):
        if not after or at < after:
            yield f"{path}/{at.name}", at
    reached = after.folder[len(folder)] if after and has_passed_files else None
    for name in sorted(subfolders, reverse=True):
        if reached is None or name <= reached:
            yield from _newest_first(f"{path}/{name}", (*folder, name), after if name == reached else None)
