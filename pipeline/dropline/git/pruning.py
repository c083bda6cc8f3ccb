"""Delete from a mirror, or from a machine's cache of one, what the remote no longer has.

Agents can read every object there, and a branch is often deleted or rewritten to purge a secret.
"""

import mmap
import os
import re
import tempfile
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

from dropline import git
from dropline.git import checkout
from dropline.git.checkout import ObjectStore

STAMP = "pruned"  # in a mirror: it changes with each pruning, which tells a machine to prune its cache too
REMOVED = "removed"  # in a mirror: deleted branches, on which a ticket may be built. No sandbox shows it.
GRACE_DAYS = 30
_ROOMS = ("*", "*/check", "*/critic", "*/split")  # where checkouts are made; deeper down, an agent could make a link
_LENT = "lent"
_MOST_SOUGHT = 1000  # for more objects, searching a pack's index takes longer than writing the pack anew


def removed_with(store: ObjectStore, old_tips: Collection[str]) -> list[str]:
    """Each object that only these tips reach, and perhaps a few that the store's refs reach too."""
    if not old_tips:
        return []
    options = ("--objects", "--no-object-names", "--ignore-missing", "--stdin", "--not", "--all")
    return git.word(git.local(store.path, "rev-list", *options, stdin=git.lines([*old_tips]))).split()


def unreachable(store: ObjectStore) -> list[str]:
    """Slower than `removed_with`, since it reads the whole history."""
    found = git.local(store.path, "fsck", "--unreachable", "--connectivity-only", "--no-progress", check=False)
    return re.findall(r"(?m)^unreachable \w+ (\w+)$", git.word(found))


def borrowers(store: ObjectStore, workspaces: Path, removed: Collection[str]) -> list[Path]:
    """The checkouts that may need these objects. Each has shown them already, so a copy gives nothing away."""
    links = (link for room in _ROOMS for link in workspaces.glob(f"{room}/objects"))
    roots = [link.parent for link in links if link.resolve() == store.objects.resolve()]
    gone = set(removed)

    def may_need(root: Path) -> bool:
        try:
            known = (root / checkout.SNAP / "known").read_text(errors="replace").split()
        except FileNotFoundError:
            return True  # it is a check's, or is being filled
        return not gone.isdisjoint(known) or any(root.glob(f"{checkout.OWN}/pack/{_LENT}-*"))

    return list(filter(may_need, roots)) if gone else []


def tickets_under_way(store: ObjectStore, workspaces: Path, commits: Path, checkouts: Sequence[Path]) -> set[Path]:
    """The object folder of each that has one of these checkouts, or one on another machine."""
    found = set()
    for root in (*checkouts, *filter(checkout.stamp_elsewhere, workspaces.glob("*"))):
        task_id = root.relative_to(workspaces).parts[0].partition(".")[0]
        objects = commits / f"{task_id}.git" / "objects"
        with suppress(FileNotFoundError):
            if f"/{store.path.name}/" in (objects / "info" / "alternates").read_text(errors="replace"):
                found.add(objects)
    return found


def lend(store: ObjectStore, removed: list[str], objects: Path) -> None:
    """Copy them into another object folder, unless its round has ended meanwhile."""
    with suppress(FileNotFoundError, git.GitError):
        (objects / "pack").mkdir(exist_ok=True)
        target = str(objects / "pack" / _LENT)
        git.local(store.path, "pack-objects", "-q", "--window=0", target, stdin=git.lines(removed))


def set_aside(store: ObjectStore, removed: list[str]) -> None:
    """As loose objects, since a pack for each deleted branch would slow down every ticket's git."""
    (folder := store.path / REMOVED).mkdir(exist_ok=True)
    with tempfile.TemporaryFile(dir=store.path) as pack:
        options = ("-q", "--window=0", "--stdout")
        git.local(store.path, "pack-objects", *options, stdin=git.lines(removed), on_stdout=pack.write, most=1 << 60)
        pack.flush()
        os.lseek(pack.fileno(), 0, os.SEEK_SET)
        git.local(store.path, "unpack-objects", "-q", stdin=pack.fileno(), env={"GIT_OBJECT_DIRECTORY": str(folder)})


def expire(store: ObjectStore, days: float) -> None:
    """Delete what was set aside at least so long ago."""
    for path in (store.path / REMOVED).glob("*/*"):
        with suppress(FileNotFoundError):
            if abs(time.time() - path.stat().st_mtime) >= days * 86400:
                path.unlink()


def prune(store: ObjectStore, removed: Sequence[str]) -> None:
    """Keep what the store's refs reach. The largest pack is most of the history, and seldom needs to be rewritten."""
    largest = max(store.objects.glob("pack/*.idx"), key=lambda index: index.stat().st_size, default=None)
    kept = [f"--keep-pack={largest.stem}.pack"] if largest and not _may_hold(largest, removed) else []
    (store.objects / "info" / "commit-graph").unlink(missing_ok=True)  # it would name commits that are gone
    git.local(store.path, "repack", "-q", "-a", "-d", "-n", "--window=0", "--no-write-bitmap-index", *kept)
    git.local(store.path, "prune", "--expire=now")


def _may_hold(index: Path, ids: Sequence[str]) -> bool:
    if len(ids) > _MOST_SOUGHT:
        return True
    with index.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as table:
        return any(table.find(bytes.fromhex(name)) >= 0 for name in ids)


def new_stamp() -> bytes:
    return os.urandom(8).hex().encode()
