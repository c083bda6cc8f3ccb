"""Fill a cell with a checkout, and take the changed tree out again without running the host's git on it."""

import hashlib
import os
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from dropline import fs, limits
from dropline.text import ends_of, readable
from dropline.workspace import git
from dropline.workspace.cell import Cell
from dropline.workspace.process import Finished

if TYPE_CHECKING:
    from dropline.workspace.mirror import Mirror

_SNAP = "snap"  # a git directory that the agent never sees, so nothing it configures shapes the snapshot
_NEVER_WANTED = b"__pycache__/\n"
_UNUSUAL = "unusual"  # marks a checkout that may have attributes or submodules
_ELSEWHERE = "elsewhere"  # in place of the parts, when they are on another machine
_PARTS = frozenset({"repo", "out", "objects", _SNAP, _UNUSUAL, _ELSEWHERE})
_SUBMODULE_IN_INDEX = (0o160000).to_bytes(4)

# These scripts run inside the sandbox.
_AFTER_SETUP = r"""
"$git" -c core.quotePath=false ls-files --others --exclude-standard --directory --no-empty-directory |
    sed -e 's/[][*?\\ ]/\\&/g' -e 's|^|/|' >>"$GIT_DIR/exclude"
"$git" add -A
"$git" write-tree >"$GIT_DIR/after-setup"
"""
_SNAPSHOT = r"""
export start="$1"
for lock in "$GIT_DIR"/*.lock; do [ ! -e "$lock" ] || rm -f "$lock"; done
"$git" add -A
# Attributes can make git see a change in a file that is byte for byte as it was checked out.
if [ "$2" ] || [ -e .gitattributes ]; then
    "$git" diff-index --cached -z --name-only --diff-filter=M "$start" | xargs -0 -r sh -ec 'for path; do
        [ -f "$path" ] && [ ! -L "$path" ] || continue
        "$git" cat-file --filters "$start:$path" | cmp -s - "./$path" || continue
        mode=$("$git" ls-files -s -- ":(literal)$path" | cut -c1-6)
        "$git" update-index --cacheinfo "$mode,$("$git" rev-parse "$start:$path"),$path"
    done' sh
fi
tree=$("$git" write-tree)
# Only what changed after `setup` is the agent's.
if [ -s "$GIT_DIR/after-setup" ]; then
    export GIT_INDEX_FILE="$GIT_DIR/change"
    "$git" read-tree "$start"
    "$git" diff-tree -r --no-renames "$(cat "$GIT_DIR/after-setup")" "$tree" >"$GIT_DIR/changed"
    sed -E 's/^:[0-7]+ ([0-7]+) [0-9a-f]+ ([0-9a-f]+) ./\1 \2/' "$GIT_DIR/changed" | "$git" update-index --index-info
    tree=$("$git" write-tree)
fi
echo "$tree"
printf '%s\n^%s^{tree}\n' "$tree" "$start" | "$git" pack-objects -q --revs --window=0 --stdout
"""
_EDITED_SUBMODULES = r"""
unset GIT_DIR GIT_WORK_TREE GIT_ALTERNATE_OBJECT_DIRECTORIES
for path; do
    if [ -e "$path/.git" ]; then
        found=$("$git" -C "$path" status --porcelain --untracked-files=no) || found=unreadable
    else
        found=$(ls -A -- "$path") || found=
    fi
    [ -z "$found" ] || printf '%s\0' "$path"
done
"""


class Store(Protocol):
    """A mirror, or another machine's cache of one."""

    path: Path
    objects: Path


class UnusableChange(Exception):
    """What the agent left cannot become a commit. The message is for the agent."""


@dataclass(frozen=True)
class Snapshot:
    tree: str
    pack_bytes: int


def fill(root: Path, mirror: Store, head: str, *, tree: str = "", for_agent: bool = False) -> None:
    """A new checkout at `head`, or of `tree` on top of it, with a private .git that borrows the mirror's objects."""
    os.makedirs(root, exist_ok=True)
    for part in _PARTS.intersection(present := os.listdir(root)):
        fs.remove_tree(root / part)
    for part in ("repo", "out", *(() if "home" in present else ["home"])):
        os.mkdir(f"{root}/{part}")
    # Inside a sandbox the objects are mounted at this same relative place.
    os.symlink(mirror.objects, f"{root}/objects")
    own = root / "repo" / ".git"
    files = {
        "HEAD": b"ref: refs/heads/work\n",
        "refs/heads/work": f"{head}\n".encode(),
        "config": _settings(head) + b"[user]\nname = Agent\nemail = agent@localhost\n",
        "objects/info/alternates": b"../../../objects\n",
        "info/exclude": _NEVER_WANTED,
    }
    for name, source in (("shallow", "shallow"), ("packed-refs", "tags")):
        with suppress(FileNotFoundError), open(f"{mirror.path}/{source}", "rb", buffering=0) as file:
            files[name] = file.read()
    _lay_out(own, ("objects/info", "refs/heads", "info"), files)
    git.local(own, "read-tree", "--reset", "-u", tree or head, env={"GIT_WORK_TREE": f"{root}/repo"})
    if for_agent:
        index, written, _ = fs.read_plain(f"{own}/index", sys.maxsize)
        settings = _settings(head) + f"[core]\nexcludesFile = ../{_SNAP}/exclude\n".encode()
        files = {"HEAD": f"{head}\n".encode(), "config": settings, "exclude": _NEVER_WANTED, "index": index}
        _lay_out(root / _SNAP, (), files)
        # With its time, by which git knows which of the index's entries it may trust without reading the file.
        os.utime(f"{root}/{_SNAP}/index", ns=(written.st_atime_ns, written.st_mtime_ns))
        if b".gitattributes" in index or _SUBMODULE_IN_INDEX in index:
            (root / _UNUSUAL).touch()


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
    hashing = "[extensions]\nobjectFormat = sha256\n" if len(head) == 64 else ""
    return f"[core]\nrepositoryFormatVersion = {int(bool(hashing))}\n{hashing}[gc]\nauto = 0\n".encode()


def is_whole(root: Path) -> bool:
    """Whether a change can still be taken out of a checkout that was filled for an agent. May raise `OSError`."""
    parts = ("repo", "home", "out", "objects", *(f"{_SNAP}/{name}" for name in ("HEAD", "objects", "refs", "exclude")))
    if not all((root / part).exists() for part in parts):
        return False
    index = fs.read_plain(root / _SNAP / "index", limits.CHANGE_BYTES)[0]
    return hashlib.sha1(index[:-20]).digest() == index[-20:] or hashlib.sha256(index[:-32]).digest() == index[-32:]


def is_unusual(root: Path) -> bool:
    """False if what was checked out has neither attributes nor submodules, which spares looking for them."""
    return (root / _UNUSUAL).exists()


def discount_setup(cell: Cell) -> None:
    """What `setup` has added to the checkout, or changed in it, is not the agent's change."""
    if not (noted := _in_snap(cell, _AFTER_SETUP)).ok:
        raise git.failure("noting what `setup` left", noted)


def edited_submodules(cell: Cell, paths: Sequence[str]) -> list[str]:
    """A snapshot would drop such edits without a word."""
    return os.fsdecode(_in_snap(cell, _EDITED_SUBMODULES, *paths).stdout).split("\0")[:-1] if paths else []


def snapshot(cell: Cell, mirror: "Mirror", start: str) -> Snapshot:
    """Put the checkout's present tree into the mirror. `start` is what `fill` checked out."""
    chunks: list[bytes] = []
    taken = _in_snap(cell, _SNAPSHOT, start, "yes" if is_unusual(cell.root) else "", chunks=chunks)
    if taken.cut == "output":
        raise UnusableChange(f"the change is larger than {limits.CHANGE_BYTES // limits.MIB} MiB")
    tree, _, pack = b"".join(chunks).partition(b"\n")
    if taken.ok and git.OBJECT_ID.fullmatch(name := tree.decode(errors="replace")):
        is_empty = pack[8:12] == bytes(4)
        if is_empty or (taken := mirror.unpack(pack)).ok:
            return Snapshot(name, len(pack))
    said = ends_of(readable(taken.stderr), limits.SHOWN_OUTPUT_CHARACTERS)
    if taken.exit_code < 0 or taken.was_killed or "No space left" in said or not mirror.has(start):
        raise git.failure("taking the change out", taken)
    raise UnusableChange(f"git cannot commit what is in the workspace\n{said}")


def _in_snap(cell: Cell, script: str, *arguments: str, chunks: list[bytes] | None = None) -> Finished:
    # HOME is the agent's to write, and git reads ignore rules and attributes from under it.
    env = {**git.ISOLATED, "GIT_DIR": cell.inside(_SNAP), "GIT_WORK_TREE": cell.inside("repo"), "HOME": os.devnull}
    env["GIT_ALTERNATE_OBJECT_DIRECTORIES"] = "../objects"  # from the checkout; a colon would split a full path
    return cell.run(
        ["/bin/sh", "-ec", script, "sh", *arguments],
        env={**env, "git": cell.git},
        extra_part=_SNAP,
        writable=False,
        timeout=1800,
        apart=True,
        on_stdout=None if chunks is None else chunks.append,
        most=limits.CHANGE_BYTES,
    )
