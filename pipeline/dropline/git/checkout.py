"""Checkouts: lay one out for a workspace, and copy the uncommitted changes of a person's own.

A workspace's checkout has what `sandbox.snapshots` needs to take the change out again.
"""

import hashlib
import os
import shutil
import sys
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Protocol

from msgspec import Struct

from dropline import git, programs
from dropline.util import fs, limits
from dropline.util.errors import DroplineError
from dropline.util.text import one_line

_MOST_COMMITS = 5000
_LEAVE_NO_TRACE = ("core.fsmonitor=false", "core.splitIndex=false", "core.hooksPath=/dev/null", "gc.auto=0")
SNAP = "snap"  # a git directory that the agent never sees, so nothing it configures shapes the snapshot
OWN = "own"  # the objects of the checkout that the remote does not have: the ticket's and its parents'
REFS = "checkout-refs"  # in a mirror: its branches and tags, as a clone names them
ALTERNATES = b"../../../objects\n../../../own\n"
_NEVER_WANTED = b"__pycache__/\n"
_UNUSUAL = "unusual"  # marks a checkout that may have attributes or submodules
_ELSEWHERE = "elsewhere"  # in place of the parts, when they are on another machine
_PARTS = frozenset({"repo", "out", "objects", SNAP, _UNUSUAL, _ELSEWHERE})
_SUBMODULE_IN_INDEX = (0o160000).to_bytes(4)


def history_of(checkout: str) -> list[str]:
    return _git(checkout, "rev-list", "--topo-order", f"--max-count={_MOST_COMMITS}", "HEAD", "--").decode().split()


def copy_of(checkout: str, since: str) -> bytes:
    """Ignored files stay behind. No agent has written there, so git runs with that person's settings.

    It writes only to an index and an object folder that are thrown away.
    """
    places = _git(checkout, "rev-parse", "--path-format=absolute", "--git-path", "index", "--git-path", "objects")
    index, objects = places.splitlines()
    with tempfile.TemporaryDirectory(prefix="dropline-copy-") as scratch:
        os.makedirs(f"{scratch}/objects/info")
        with open(f"{scratch}/objects/info/alternates", "wb") as alternates:
            alternates.write(objects + b"\n")
        with suppress(FileNotFoundError):
            shutil.copy2(os.fsdecode(index), f"{scratch}/index")
        env = {"GIT_INDEX_FILE": f"{scratch}/index", "GIT_OBJECT_DIRECTORY": f"{scratch}/objects"}
        _git(checkout, "add", "-A", env=env)
        tree = _git(checkout, "write-tree", env=env)
        wanted = tree + f"^{since}^{{tree}}\n".encode()
        return tree + _git(checkout, "pack-objects", "-q", "--revs", "--window=0", "--stdout", stdin=wanted, env=env)


def _git(checkout: str, *arguments: str, stdin: bytes = b"", env: dict[str, str] | None = None) -> bytes:
    options = [word for setting in _LEAVE_NO_TRACE for word in ("-c", setting)]
    theirs = {name: value for name, value in os.environ.items() if name[:4] != "GIT_" or name[4:10] == "CONFIG"}
    finished = programs.run(
        [git.program(), "-C", os.path.expanduser(checkout), *options, *arguments],
        env=theirs | {"LC_ALL": "C", "GIT_OPTIONAL_LOCKS": "0"} | (env or {}),
        cwd="/",
        stdin=stdin,
        timeout=600,
        apart=True,
        most=limits.CHANGE_BYTES,
        keep=2 * limits.CHANGE_BYTES,
    )
    finished.raise_if_killed(f"copying {checkout}")
    if finished.cut == "output":
        raise DroplineError(f"the changes in {checkout} are larger than {limits.CHANGE_BYTES // limits.MIB} MiB.")
    if not finished.ok:
        said = one_line(finished.stderr.decode(errors="replace")) or f"git {finished.ending}"
        raise DroplineError(f"cannot copy {checkout} ({said}). `start_from` must name a git checkout with a commit.")
    return finished.stdout


class Submodule(Struct, frozen=True):
    path: bytes
    commit: str


class Externals(Struct, frozen=True):
    """What a tree only points at, as far as its objects are in `OWN`."""

    submodules: tuple[Submodule, ...] = ()  # outermost first
    lfs_files: tuple[tuple[bytes, str], ...] = ()  # each path with the blob of its content


class ObjectStore(Protocol):
    """A mirror, or another machine's cache of one."""

    path: Path
    objects: Path


def fill(root: Path, mirror: ObjectStore, head: str, *, tree: str = "", for_agent: bool = False) -> None:
    """A new checkout at `head`, or of `tree` on top of it. Its private .git borrows from the mirror and from `OWN`."""
    os.makedirs(root / OWN, exist_ok=True)
    for part in _PARTS.intersection(present := os.listdir(root)):
        fs.remove_tree(root / part)
    for part in ("repo", "out", *(() if "home" in present else ["home"])):
        os.mkdir(f"{root}/{part}")
    link_objects(root, mirror)
    own = root / "repo" / ".git"
    files = {
        "HEAD": b"ref: refs/heads/work\n",
        "refs/heads/work": f"{head}\n".encode(),
        "config": _settings(head) + b"[user]\nname = Agent\nemail = agent@localhost\n",
        "objects/info/alternates": ALTERNATES,
        "info/exclude": _NEVER_WANTED,
    }
    for name, source in (("shallow", "shallow"), ("packed-refs", REFS)):
        with suppress(FileNotFoundError), open(f"{mirror.path}/{source}", "rb", buffering=0) as file:
            files[name] = file.read()
    _lay_out(own, ("objects/info", "refs/heads", "info"), files)
    git.local(own, "read-tree", "--reset", "-u", tree or head, env={"GIT_WORK_TREE": f"{root}/repo"})
    if for_agent:
        index, written, _ = fs.read_plain(f"{own}/index", sys.maxsize)
        settings = _settings(head) + f"[core]\nexcludesFile = ../{SNAP}/exclude\nbigFileThreshold = 16m\n".encode()
        known = f"{head}\n".encode() + files.get("packed-refs", b"")  # commits that are not the agent's work
        files = {"HEAD": f"{head}\n".encode(), "config": settings, "exclude": _NEVER_WANTED, "index": index}
        files["known"] = known
        _lay_out(root / SNAP, (), files)
        # With its time, by which git knows which of the index's entries it may trust without reading the file.
        os.utime(f"{root}/{SNAP}/index", ns=(written.st_atime_ns, written.st_mtime_ns))
        if b".gitattributes" in index or _SUBMODULE_IN_INDEX in index:
            (root / _UNUSUAL).touch()


def add_externals(root: Path, externals: Externals) -> None:
    """To a checkout that has just been filled. They count as `setup`'s work, and so as no part of a change."""
    repo = root / "repo"
    for submodule in externals.submodules:
        folder = repo / os.fsdecode(submodule.path)
        files = {
            "HEAD": f"{submodule.commit}\n".encode(),
            "shallow": f"{submodule.commit}\n".encode(),
            "config": _settings(submodule.commit),
            "objects/info/alternates": os.fsencode(os.path.relpath(root / OWN, folder / ".git" / "objects")) + b"\n",
        }
        _lay_out(folder / ".git", ["objects/info"], files)
        git.local(folder / ".git", "read-tree", "--reset", "-u", "HEAD", env={"GIT_WORK_TREE": str(folder)})
    if not externals.lfs_files:
        return
    is_for_agent = (root / SNAP).exists()
    index = root / SNAP / "index" if is_for_agent else root / "lfs-index"
    env = {"GIT_WORK_TREE": str(repo), "GIT_INDEX_FILE": str(index)}
    paths = b"".join(path + b"\0" for path, _ in externals.lfs_files)
    rows = b"".join(
        b"%s %s\t%s\0" % (b"100755" if os.access(repo / os.fsdecode(path), os.X_OK) else b"100644", blob.encode(), path)
        for path, blob in externals.lfs_files
    )
    git.local(repo / ".git", "update-index", "--add", "-z", "--index-info", stdin=rows, env=env)
    git.local(repo / ".git", "checkout-index", "-f", "-u", "-z", "--stdin", stdin=paths, env=env)
    # The checkout's own git has no filter, and would show each as changed.
    git.local(
        repo / ".git", "update-index", "--skip-worktree", "-z", "--stdin", stdin=paths, env={"GIT_WORK_TREE": str(repo)}
    )
    if is_for_agent:
        borrowed = {"GIT_OBJECT_DIRECTORY": str(root / SNAP / "objects"), "GIT_INDEX_FILE": str(index)}
        fs.write(
            root / SNAP / "after-setup", git.local(repo / ".git", "write-tree", "--missing-ok", env=borrowed).stdout
        )
    else:
        index.unlink()


def link_objects(root: Path, mirror: ObjectStore) -> None:
    """Inside a sandbox the objects are mounted at this same place. The link is relative, so that the home can move."""
    os.symlink(os.path.relpath(mirror.objects, root), root / "objects")


def note_elsewhere(root: Path, stamp: str) -> None:
    """The checkout is on the machine that holds this stamp. Its word that nothing is unusual would not be taken."""
    for part in _PARTS:
        fs.remove_tree(root / part)
    fs.write(root / _ELSEWHERE, stamp.encode())
    (root / _UNUSUAL).touch()


def stamp_elsewhere(root: Path) -> str:
    with suppress(OSError, ValueError):
        return (root / _ELSEWHERE).read_text()
    return ""


def _lay_out(git_dir: Path, folders: Sequence[str], files: Mapping[str, bytes]) -> None:
    """Written here because `git clone` takes several times as long. A folder costs as much as five files."""
    for folder in ("", "objects", "refs", *folders):
        os.mkdir(f"{git_dir}/{folder}")
    for name, data in files.items():
        fs.write(f"{git_dir}/{name}", data)


def _settings(head: str) -> bytes:
    return f"{git.format_settings(is_sha256=len(head) == 64)}[gc]\nauto = 0\n".encode()


def is_whole(root: Path) -> bool:
    """Whether a change can still be taken out of a checkout that was filled for an agent. May raise `OSError`."""
    parts = ("repo", "home", "out", *(f"{SNAP}/{name}" for name in ("HEAD", "objects", "refs", "exclude")))
    if not all((root / part).exists() for part in parts):
        return False
    index = fs.read_plain(root / SNAP / "index", limits.CHANGE_BYTES)[0]
    return hashlib.sha1(index[:-20]).digest() == index[-20:] or hashlib.sha256(index[:-32]).digest() == index[-32:]


def is_unusual(root: Path) -> bool:
    """False if what was checked out has neither attributes nor submodules, which spares looking for them."""
    return (root / _UNUSUAL).exists()
