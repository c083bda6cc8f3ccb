"""state/swap/: new versions on their way in, and displaced versions kept in case someone still writes to them.

A name there holds the digests of both versions, so the content alone tells which of the two a file is, or that
a person has written to it.
"""

import hashlib
import os
import re
import time
from collections.abc import Iterator
from contextlib import suppress

from dropline.home import HELD, Home, Place
from dropline.util import fs, limits, names

KEEP_SECONDS = 5
_BACKDATED = 0.02  # seconds; more than one tick of the clock that dates files
_NAME = re.compile(r"(\d+)-[0-9a-f]{6}-([0-9a-f]{16})-([0-9a-f]{16})-(.*)\.swap", re.DOTALL)


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


def name_for(file_name: str, old: bytes, new: bytes, now: float) -> str:
    stem = names.shortened(os.path.splitext(file_name)[0].replace("\0", "%"), 150)
    return f"{now:.0f}-{os.urandom(3).hex()}-{_digest(old)}-{_digest(new)}-{stem}.swap"


def stage(home: Home, name: str, data: bytes, now: float, like: os.stat_result | None = None) -> str:
    """Named only once it is whole: half a version would look like a person's edit. Returns the path."""
    draft, path = f"{home.swap}/draft", f"{home.swap}/{name}"
    fs.write_draft(draft, data, like)
    # A file that was last renamed after it was last written is known to be complete, and need not settle.
    os.utime(draft, (now, now - _BACKDATED))
    os.rename(draft, path)
    return path


def _content(home: Home, name: str) -> tuple[bytes, bool]:
    """And whether it is open for writing."""
    try:
        data, _, being_written = fs.read_plain(home.swap / name, limits.TASK_BYTES * 2)
    except OSError as error:
        if isinstance(error, FileNotFoundError) or fs.is_disk_fault(error):
            raise
        return b"a link, a folder or a locked file, which a person put in the task's place", False
    return data, being_written


def was_exchanged(home: Home, name: str) -> bool:
    parts = _NAME.fullmatch(name)
    try:
        return parts is not None and _digest(_content(home, name)[0]) != parts[3]
    except FileNotFoundError:
        return False


def written_to(home: Home, name: str) -> str | None:
    """Delete a kept file whose time is up. If a person wrote to it, return the task's name, without its suffix.

    The name must have been listed under the ledger's lock, so that it is no new version still on its way in.
    """
    if not (parts := _NAME.fullmatch(name)):
        return None
    with suppress(FileNotFoundError):
        data, being_written = _content(home, name)
        if being_written:
            return None
        if _digest(data) not in (parts[2], parts[3]) and data:
            return parts[4]
        if abs(time.time() - int(parts[1])) > KEEP_SECONDS:
            os.unlink(home.swap / name)
    return None


def hold(home: Home, name: str, stem: str) -> Place:
    """The new name marks it as a conflict copy, so it is held even if this process dies right after the rename."""
    home.folders[HELD].mkdir(parents=True, exist_ok=True)
    for new_name in names.with_suffixes(names.packed(f"{stem}.edit-conflict.md"), "copy"):
        with suppress(FileExistsError):
            fs.rename_new(home.swap / name, home.path(place := Place(HELD, new_name)))
            fs.sync([home.folders[HELD]])
            return place
    raise AssertionError("the names never run out")


def kept(home: Home, *, only_due: bool) -> Iterator[str]:
    with suppress(FileNotFoundError):
        for name in os.listdir(home.swap):
            if (parts := _NAME.fullmatch(name)) and not (only_due and abs(time.time() - int(parts[1])) <= KEEP_SECONDS):
                yield name
