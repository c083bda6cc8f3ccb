"""Free what ended tickets leave under state/, by the `keep` settings. Records and the journal stay for good."""

import os
import time
from contextlib import suppress
from pathlib import Path

from dropline import fs
from dropline.folders import ERROR, HELD
from dropline.formats import NewerFormat
from dropline.home import Place
from dropline.line import Line
from dropline.store import records
from dropline.task.record import Record
from dropline.workspace import git
from dropline.workspace.mirror import Mirror

_REPACK_SECONDS = 7 * 86400


def free_space(line: Line) -> None:
    home, keep = line.home, line.config.keep
    for path in _entries(home.workspaces):
        record = _owner(line, path)
        # A failed ticket's workspace is only there to be looked at. Any other may hold work that will go on.
        is_in_use = record is not None and (bool(record.worker) or record.folder is not ERROR)
        if (record and record.ended) or (not is_in_use and _age(path, record) >= keep.workspaces):
            _discard(line, path, record)
    fs.remove_tree(home.state / "trash")
    kept = {"logs": keep.transcripts, "attachments": keep.transcripts, "diffs": keep.caches, "pictures": keep.caches}
    for name, most in kept.items():
        for path in _entries(home.state / name):
            if (
                _age(path) >= most
                and (not (record := _owner(line, path)) or record.ended)
                and _age(path, record) >= most
            ):
                fs.remove_tree(path)
    mirrors = [Mirror(home, name, repo).path for name, repo in line.config.repos.items()]
    for path in _entries(home.mirrors):
        pins = _entries(path / "refs" / "tickets")
        unneeded = [pin for pin in pins if _age(pin) >= keep.caches and not _is_open(line, pin, keep.caches)]
        for pin in unneeded:
            pin.unlink(missing_ok=True)
        if path not in mirrors and len(unneeded) == len(pins) and _age(path) >= keep.caches:
            fs.remove_tree(path)
        elif path in mirrors:
            _repack(path)


def _discard(line: Line, path: Path, record: Record | None) -> None:
    """Moved away under the lock, so that a ticket which is starting again never loses half a workspace."""
    trash = line.home.state / "trash"
    trash.mkdir(exist_ok=True)
    with line.ledger.lock(), suppress(FileNotFoundError):
        if _owner(line, path) == record:
            path.rename(trash / os.urandom(6).hex())


def _repack(mirror: Path) -> None:
    """Each commit arrives as loose objects. The grace period protects those of rounds that are still running."""
    mark = mirror / "repacked"
    if _age(mark if mark.exists() else mirror / "HEAD") >= _REPACK_SECONDS:
        mark.touch()
        git.local(mirror, "gc", "--quiet", "--prune=30.days.ago", check=False)


def _is_open(line: Line, path: Path, grace: float) -> bool:
    record = _owner(line, path)
    return record is not None and (not record.ended or _age(path, record) < grace)


def _owner(line: Line, path: Path) -> Record | None:
    try:
        return records.load(line.home, path.name[:8])
    except NewerFormat:  # as for a task that waits, nothing of it is freed
        return Record(path.name[:8], 0, 0, place=Place(HELD, ""))


def _age(path: Path, record: Record | None = None) -> float:
    with suppress(FileNotFoundError):
        return time.time() - max(path.lstat().st_mtime, record.moved if record else 0)
    return 0


def _entries(folder: Path) -> list[Path]:
    with suppress(FileNotFoundError, NotADirectoryError):
        return list(folder.iterdir())
    return []
