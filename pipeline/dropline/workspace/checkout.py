"""Fill a cell with a checkout, and take the changed tree out again without running the host's git on it."""

import hashlib
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from dropline import fs, limits
from dropline.text import ends_of, readable
from dropline.workspace import git
from dropline.workspace.cell import Cell
from dropline.workspace.mirror import OBJECT_ID, Mirror
from dropline.workspace.process import Finished

_SNAP = "snap"  # a git directory that the agent never sees, so nothing it configures shapes the snapshot
_NEVER_WANTED = "__pycache__/\n"
_UNUSUAL = "unusual"  # marks a checkout that may have attributes or submodules
_SUBMODULE_IN_INDEX = (0o160000).to_bytes(4)

# These scripts run inside the sandbox.
_AFTER_SETUP = r"""
"$git" -c core.quotePath=false ls-files --others --exclude-standard --directory --no-empty-directory |
    sed -e 's/[][*?\\ ]/\\&/g' -e 's|^|/|' >>"$GIT_DIR/info/exclude"
"$git" add -A
"$git" write-tree >"$GIT_DIR/after-setup"
"""
_SNAPSHOT = r"""
export start="$1"
rm -f "$GIT_DIR/index.lock" "$GIT_DIR/change.lock"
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
unset GIT_DIR GIT_WORK_TREE
for path; do
    if [ -e "$path/.git" ]; then
        found=$("$git" -C "$path" status --porcelain --untracked-files=no) || found=unreadable
    else
        found=$(ls -A -- "$path") || found=
    fi
    [ -z "$found" ] || printf '%s\0' "$path"
done
"""


class UnusableChange(Exception):
    """What the agent left cannot become a commit. The message is for the agent."""


@dataclass(frozen=True)
class Snapshot:
    tree: str
    pack_bytes: int


def fill(root: Path, mirror: Mirror, head: str, *, tree: str = "", for_agent: bool = False) -> None:
    """A new checkout at `head`, or of `tree` on top of it, with a private .git that borrows the mirror's objects."""
    for part in ("repo", "out", _SNAP, _UNUSUAL):
        if os.path.lexists(root / part):
            fs.remove_tree(root / part)
    for part in ("repo", "home", "out"):
        os.makedirs(root / part, exist_ok=True)
    # Inside a sandbox the objects are mounted at this same relative place.
    (root / "objects").unlink(missing_ok=True)
    (root / "objects").symlink_to(mirror.objects)
    own = root / "repo" / ".git"
    _skeleton(own, mirror, head, "../../../objects")
    with suppress(FileNotFoundError):
        fs.write(own / "packed-refs", (mirror.path / "tags").read_bytes())
    git.local(own, "read-tree", "--reset", "-u", tree or head, env={"GIT_WORK_TREE": str(root / "repo")})
    if for_agent:
        _skeleton(root / _SNAP, mirror, head, "../../objects")
        # With its time, by which git knows which of the index's entries it may trust without reading the file.
        written = (own / "index").stat()
        fs.write(root / _SNAP / "index", index := (own / "index").read_bytes())
        os.utime(root / _SNAP / "index", ns=(written.st_atime_ns, written.st_mtime_ns))
        if b".gitattributes" in index or _SUBMODULE_IN_INDEX in index:
            (root / _UNUSUAL).touch()


def _skeleton(git_dir: Path, mirror: Mirror, head: str, objects: str) -> None:
    """Written here because `git clone` takes several times as long."""
    for folder in ("", "objects", "objects/info", "refs", "refs/heads", "info"):
        os.mkdir(git_dir / folder)
    hashing = "[extensions]\nobjectFormat = sha256\n" if len(head) == 64 else ""
    settings = f"[core]\nrepositoryFormatVersion = {int(bool(hashing))}\n{hashing}[gc]\nauto = 0\n"
    files = {
        "HEAD": "ref: refs/heads/work\n",
        "refs/heads/work": f"{head}\n",
        "config": f"{settings}[user]\nname = Agent\nemail = agent@localhost\n",
        "objects/info/alternates": f"{objects}\n",
        "info/exclude": _NEVER_WANTED,
    }
    with suppress(FileNotFoundError):
        files["shallow"] = (mirror.path / "shallow").read_text()
    for name, text in files.items():
        fs.write(f"{git_dir}/{name}", text.encode())


def is_whole(root: Path) -> bool:
    """Whether a change can still be taken out of a checkout that was filled for an agent. May raise `OSError`."""
    parts = ("repo", "home", "out", "objects", f"{_SNAP}/HEAD", f"{_SNAP}/objects/info/alternates")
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


def snapshot(cell: Cell, mirror: Mirror, start: str) -> Snapshot:
    """Put the checkout's present tree into the mirror. `start` is what `fill` checked out."""
    chunks: list[bytes] = []
    taken = _in_snap(cell, _SNAPSHOT, start, "yes" if is_unusual(cell.root) else "", chunks=chunks)
    if taken.cut == "output":
        raise UnusableChange(f"the change is larger than {limits.CHANGE_BYTES // limits.MIB} MiB")
    tree, _, pack = b"".join(chunks).partition(b"\n")
    if taken.ok and OBJECT_ID.fullmatch(name := tree.decode(errors="replace")):
        is_empty = pack[8:12] == bytes(4)
        if is_empty or (taken := mirror.unpack(pack)).ok:
            return Snapshot(name, len(pack))
    said = ends_of(readable(taken.stderr), limits.SHOWN_OUTPUT_CHARACTERS)
    if taken.exit_code < 0 or "No space left" in said or not mirror.has(start):
        raise git.failure("taking the change out", taken)
    raise UnusableChange(f"git cannot commit what is in the workspace\n{said}")


def _in_snap(cell: Cell, script: str, *arguments: str, chunks: list[bytes] | None = None) -> Finished:
    # HOME is the agent's to write, and git reads ignore rules and attributes from under it.
    env = {**git.ISOLATED, "GIT_DIR": cell.inside(_SNAP), "GIT_WORK_TREE": cell.inside("repo"), "HOME": os.devnull}
    return cell.run(
        ["/bin/sh", "-ec", script, "sh", *arguments],
        env={**env, "git": git.program()},
        extra_part=_SNAP,
        writable=False,
        timeout=1800,
        apart=True,
        on_stdout=None if chunks is None else chunks.append,
        most=limits.CHANGE_BYTES,
    )
