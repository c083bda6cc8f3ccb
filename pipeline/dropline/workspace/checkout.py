"""Fill a cell with a checkout, and take the changed tree out again without running the host's git on it."""

import os
import shlex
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
_SNAPSHOT = """\
set -e
git=$1 start=$2
rm -f "$GIT_DIR/index.lock"
"$git" add -A
tree=$("$git" write-tree)
echo "$tree"
printf '%s\\n^%s^{tree}\\n' "$tree" "$start" | "$git" pack-objects -q --revs --window=0 --stdout
"""


class UnusableChange(Exception):
    """What the agent left cannot become a commit. The message is for the agent."""


@dataclass(frozen=True)
class Snapshot:
    tree: str
    pack_bytes: int


def fill(root: Path, mirror: Mirror, head: str, *, tree: str = "", for_agent: bool = False) -> None:
    """A new checkout at `head`, or of `tree` on top of it, with a private .git that borrows the mirror's objects."""
    for part in ("repo", "out", _SNAP):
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
        fs.write(root / _SNAP / "index", (own / "index").read_bytes())
        os.utime(root / _SNAP / "index", ns=(written.st_atime_ns, written.st_mtime_ns))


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


def has_attributes(root: Path) -> bool:
    return b".gitattributes" in (root / _SNAP / "index").read_bytes()


def ignore_untracked(cell: Cell) -> None:
    """What `setup` has left in the checkout is not the agent's change."""
    listing = "ls-files --others --exclude-standard --directory --no-empty-directory"
    literal = r"""sed -e 's/[][*?\\ ]/\\&/g' -e 's|^|/|'"""
    script = f'{shlex.quote(git.program())} -c core.quotePath=false {listing} | {literal} >>"$GIT_DIR/info/exclude"'
    _in_snap(cell, script)


def snapshot(cell: Cell, mirror: Mirror, start: str) -> Snapshot:
    """Put the checkout's present tree into the mirror. `start` is what `fill` checked out."""
    chunks: list[bytes] = []
    taken = _in_snap(cell, _SNAPSHOT, git.program(), start, chunks=chunks)
    if taken.cut == "output":
        raise UnusableChange(f"the change is larger than {limits.CHANGE_BYTES // limits.MIB} MiB")
    tree, _, pack = b"".join(chunks).partition(b"\n")
    if taken.ok and OBJECT_ID.fullmatch(name := tree.decode(errors="replace")):
        is_empty = pack[8:12] == bytes(4)
        if is_empty or (taken := mirror.unpack(pack)).ok:
            return Snapshot(name, len(pack))
    said = ends_of(readable(taken.stderr), limits.SHOWN_OUTPUT_CHARACTERS)
    if taken.exit_code < 0 or "No space left" in said:
        raise git.failure("taking the change out", taken)
    raise UnusableChange(f"git cannot commit what is in the workspace\n{said}")


def _in_snap(cell: Cell, script: str, *arguments: str, chunks: list[bytes] | None = None) -> Finished:
    # HOME is the agent's to write, and git reads ignore rules and attributes from under it.
    env = {**git.ISOLATED, "GIT_DIR": cell.inside(_SNAP), "GIT_WORK_TREE": cell.inside("repo"), "HOME": os.devnull}
    return cell.run(
        ["/bin/sh", "-c", script, "sh", *arguments],
        env=env,
        extra_part=_SNAP,
        writable=False,
        timeout=1800,
        apart=True,
        on_stdout=None if chunks is None else chunks.append,
        most=limits.CHANGE_BYTES,
    )
