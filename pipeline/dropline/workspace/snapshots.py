"""Take the changed tree out of a checkout, without running the host's git on it."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

from dropline import limits
from dropline.text import ends_of, readable
from dropline.workspace import git
from dropline.workspace.cell import Cell
from dropline.workspace.checkout import SNAP, is_unusual
from dropline.workspace.objects import Objects
from dropline.workspace.process import Finished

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


class UnusableChange(Exception):
    """What the agent left cannot become a commit. The message is for the agent."""


@dataclass(frozen=True)
class Snapshot:
    tree: str
    pack_bytes: int


def discount_setup(cell: Cell) -> None:
    """What `setup` has added to the checkout, or changed in it, is not the agent's change."""
    if not (noted := _in_snap(cell, _AFTER_SETUP)).ok:
        raise git.failure("noting what `setup` left", noted)


def edited_submodules(cell: Cell, paths: Sequence[str]) -> list[str]:
    """A snapshot would drop such edits without a word."""
    return os.fsdecode(_in_snap(cell, _EDITED_SUBMODULES, *paths).stdout).split("\0")[:-1] if paths else []


def take(cell: Cell, mirror: Objects, start: str) -> Snapshot:
    """Put the checkout's present tree into the mirror. `start` is what was checked out."""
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
    env = {**git.ISOLATED, "GIT_DIR": cell.inside(SNAP), "GIT_WORK_TREE": cell.inside("repo"), "HOME": os.devnull}
    env["GIT_ALTERNATE_OBJECT_DIRECTORIES"] = "../objects"  # from the checkout; a colon would split a full path
    return cell.run(
        ["/bin/sh", "-ec", script, "sh", *arguments],
        env={**env, "git": cell.git},
        extra_part=SNAP,
        writable=False,
        timeout=1800,
        apart=True,
        on_stdout=None if chunks is None else chunks.append,
        most=limits.CHANGE_BYTES,
    )
