"""From an address to a task or a file. No address leads out of the home."""

import os
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

from dropline.home import ARCHIVE, QUEUES, Folder, Home, Place
from dropline.store import records, search
from dropline.store import tasks as tasks
from dropline.task.change import Task
from dropline.task.document import ID
from dropline.util import names
from dropline.util.errors import BadText, DroplineError
from dropline.util.text import one_line


class Missing(DroplineError):
    """The address names nothing."""


def address(place: Place, task_id: str, *, in_place: bool) -> str:
    """By id, unless the line has yet to see the file where it is: it may be new, or a copy with another's id."""
    return f"/task/{task_id}" if task_id and in_place else f"/task/{place.folder}/{quote(place.name)}"


def address_of(task: Task) -> str:
    return address(task.place, task.document.id, in_place=task.record.place == task.place)


def task_at(home: Home, reference: str, *, follows: bool = False) -> Task:
    """`reference` is an id, or a folder and a name. With `follows`, that name is also looked for in other folders."""
    for _ in range(3):  # it may move between the search and the reading
        for place in _places(home, reference, follows):
            try:
                return tasks.read(home, place)
            except (FileNotFoundError, NotADirectoryError):
                continue
            except BadText as error:
                raise Missing(error.at(str(place))) from None
    record = records.load(home, reference) if ID.fullmatch(reference) else None
    why = record.reason if record and not record.place else "It may have been renamed, moved or deleted"
    raise Missing(f'there is no task "{one_line(reference, 100)}". {why}.')


def _places(home: Home, reference: str, follows: bool) -> list[Place]:
    if ID.fullmatch(reference):
        record = records.load(home, reference)
        return [found] if record and (found := search.whereabouts(home, record)) else []
    folder, _, name = reference.partition("/")
    if folder not in tuple(Folder) or not _is_name(name, is_nested=folder == ARCHIVE):
        return []
    place = Place(Folder(folder), name)
    if not is_inside(home.folders[place.folder], Path(home.path(place)).parent):
        return []
    if not follows:
        return [place]
    newest = next(search.archived(home), place).name.rpartition("/")[0]
    filed = Place(ARCHIVE, f"{newest}/{place.file_name}".lstrip("/"))
    return [place, *(Place(queue, place.file_name) for queue in QUEUES), filed]


def _is_name(name: str, *, is_nested: bool) -> bool:
    parts = names.unpacked(name).split("/")
    is_plain = all(part and part[0] != "." and "\0" not in part and len(os.fsencode(part)) < 256 for part in parts)
    return is_plain and len(parts) <= (8 if is_nested else 1)


def is_inside(folder: Path, path: Path) -> bool:
    """Links are followed first."""
    return Path(os.path.realpath(path)).is_relative_to(os.path.realpath(folder))


def content_of(folder: Path, path: Path, most: int, start: int = 0) -> bytes | None:
    """None unless it is a plain file that lies under `folder`."""
    with suppress(OSError, ValueError):
        if is_inside(folder, path) and path.is_file():
            with path.open("rb") as file:
                size = os.fstat(file.fileno()).st_size
                return os.pread(file.fileno(), min(most, size), start)
    return None
