"""Search the archive as grep would, newest first, a slice of time at once. So it needs no index, and is never stale."""

import os
import time
from collections.abc import Iterator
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


class Words:
    """All must occur, in any order and case."""

    def __init__(self, query: str) -> None:
        self._words = query.casefold().split()[:20]
        self._encoded = [word.encode() for word in self._words]
        self._is_ascii = query.isascii()

    def __bool__(self) -> bool:
        return bool(self._words)

    def are_in(self, name: str, data: bytes) -> bool:
        data = os.fsencode(name) + b"\n" + data
        folded = data.lower() if self._is_ascii else data.decode(errors="replace").casefold().encode()
        return all(word in folded for word in self._encoded)

    def excerpt(self, task: Task) -> str:
        """A line that shows why the task was found, unless its title does."""
        unseen = [word for word in self._words if word not in task.title.casefold()]
        if not unseen:
            return ""
        for line in f"{task.words}\n{task.data.decode(errors='replace')}".split("\n"):
            at = line.casefold().find(unseen[0])
            if at >= 0:
                return one_line(("..." if at > 60 else "") + line[max(at - 60, 0) :], 200)
        return ""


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
    home: Home, words: Words, outcome: str = "", after: Cursor | None = None, seconds: float = _SECONDS
) -> Found:
    found, deadline = [], 0.0
    mark = f"\noutcome: {outcome}".encode() if outcome else b""
    for path, at in _newest_first(str(home.folders[ARCHIVE]), (), after):
        deadline = deadline or time.monotonic() + seconds  # from here, since listing a flood's day may take longer
        if mark in (data := start_of(path)) and words.are_in(at.name, data):
            with suppress(OSError, DroplineError):
                task = tasks.read(home, Place(ARCHIVE, names.packed("/".join([*at.folder, at.name]))))
                if outcome in ("", (task.record.end_reason or "")):  # the mark may have been in a sender's text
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
