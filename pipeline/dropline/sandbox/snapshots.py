"""Take the changed tree out of a checkout, without running the host's git on it. `snapshot_child` does the sorting."""

import functools
import json
import os
import re
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib.resources import files
from typing import IO, Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from dropline import git
from dropline.git.checkout import SNAP
from dropline.git.commits import TicketCommits
from dropline.programs import Finished, Sink
from dropline.sandbox.workspace import Workspace
from dropline.scope import Touched
from dropline.task.review import LeftOut
from dropline.util import limits
from dropline.util.text import one_line

_MOST_REPORT_BYTES = 4 * limits.MIB
_MOST_PACK_BYTES = limits.CHANGE_BYTES + 64 * limits.MIB  # the change, and what is kept of the rest
_LEFT_OUT = "left-out/"
_GOES_BACK = "the agent ended on an older commit than it was given, so this change undoes later work"

_TreeId = Annotated[str, Meta(pattern=r"\A([0-9a-f]{40}|[0-9a-f]{64}|)\Z")]


class _Left(Struct):
    kind: Literal["ignored", "setup", "cache", "branch", "stash", "worktree", "gone"]
    paths: Annotated[list[str], Meta(max_length=100)]
    count: int
    name: str = ""
    tree: _TreeId = ""


class _Report(Struct):
    tree: _TreeId = ""
    left: Annotated[list[_Left], Meta(max_length=100)] = []
    goes_back: bool = False
    new_files: int = 0  # set in place of the rest if there are too many


class UnusableChange(Exception):
    """What the agent left cannot become a commit. The message is for the agent."""


def too_large() -> UnusableChange:
    return UnusableChange(f"the change is larger than {limits.CHANGE_BYTES // limits.MIB} MiB")


def too_many(files: int) -> UnusableChange:
    return UnusableChange(f"the change touches {files} files, and the limit is {limits.CHANGE_FILES}")


@dataclass(frozen=True)
class Snapshot:
    tree: str
    pack_bytes: int
    left_out: Mapping[LeftOut, str]  # each with the tree that would have it too, if its content is kept
    caution: str = ""  # why a person must read the change
    touched: list[Touched] = field(default_factory=list)  # against where the round started


def discount_setup(workspace: Workspace) -> None:
    """What `setup` has added to the checkout, or changed in it, is not the agent's change."""
    if not (noted := _run_child(workspace, ["note_setup"])).ok:
        raise git.failure("noting what `setup` left", noted)


def restore(workspace: Workspace, commits: Mapping[LeftOut, str]) -> None:
    """Put back what an earlier round left out. Each commit adds one such thing to what was checked out."""
    as_files = [commit for what, commit in commits.items() if what.kind in ("ignored", "setup")]
    branches = {what.kept_as: commit for what, commit in commits.items() if commit not in as_files}
    if commits and not (restored := _run_child(workspace, ["restore", branches, as_files], writable=True)).ok:
        raise git.failure("restoring what was left out", restored)


def edited_submodules(workspace: Workspace, paths: Sequence[str]) -> list[str]:
    """A snapshot would drop such edits without a word."""
    if not paths:
        return []
    found = _run_child(workspace, ["edited_submodules", paths])
    found.raise_if_killed("the search for edited submodules")
    return os.fsdecode(found.stdout).split("\0")[:-1]


def take(workspace: Workspace, commits: TicketCommits, start: str) -> Snapshot:
    """Put the checkout's present tree among the ticket's objects. `start` is what was checked out."""
    with tempfile.TemporaryFile(dir=commits.path) as pack:
        output = _Output(pack)
        taken = _run_child(workspace, ["take", start, limits.CHANGE_FILES], sink=output.add)
        if taken.cut == "output":
            raise too_large()
        report = output.report() if taken.ok else _Report()
        if report.new_files:
            raise too_many(report.new_files)
        pack.flush()
        size, is_empty = pack.tell(), os.pread(pack.fileno(), 4, 8) == bytes(4)
        if report.tree and not is_empty:
            taken = commits.receive(pack)
    if report.tree and taken.ok:
        return Snapshot(report.tree, size, _described(report.left), _GOES_BACK if report.goes_back else "")
    said = git.complaint(taken)
    is_our_fault = taken.exit_code < 0 or taken.was_killed or "No space left" in said
    if is_our_fault or not commits.has(start) or commits.mirror.heal():
        raise git.failure("taking the change out", taken)
    raise UnusableChange(f"git cannot commit what is in the workspace\n{said}")


class _Output:
    """The child's first line, and the rest in a file, so that memory does not grow with the change."""

    def __init__(self, pack: IO[bytes]) -> None:
        self._line = b""
        self._pack = pack

    def add(self, chunk: bytes) -> None:
        if not self._line.endswith(b"\n") and len(self._line) < _MOST_REPORT_BYTES:
            line, newline, chunk = chunk.partition(b"\n")
            self._line += line + newline
        self._pack.write(chunk)

    def report(self) -> _Report:
        try:
            return msgspec.json.decode(self._line, type=_Report)
        except (msgspec.MsgspecError, UnicodeDecodeError):
            return _Report()


def _described(left: Sequence[_Left]) -> dict[LeftOut, str]:
    described: dict[LeftOut, str] = {}
    for each in left:
        what = LeftOut(each.kind, tuple(map(one_line, each.paths)), each.count, one_line(each.name, 100))
        if each.tree:
            what = msgspec.structs.replace(what, kept_as=branch_for(what, [other.kept_as for other in described]))
        described[what] = each.tree
    return described


def branch_for(what: LeftOut, taken: Sequence[str]) -> str:
    """A plain name that is not taken. One that was restored in an earlier round keeps its own."""
    words = re.findall("[A-Za-z0-9]+", what.name.removeprefix(_LEFT_OUT)) or [what.kind]
    branch = _LEFT_OUT + "-".join(words)[:60]
    while branch in taken:
        branch += "-2"
    return branch


@functools.cache
def _child_source() -> str:
    return files(__package__).joinpath("snapshot_child.py").read_text()


def _run_child(
    workspace: Workspace, order: list[object], *, writable: bool = False, sink: Sink | None = None
) -> Finished:
    argv = [workspace.python, "-I", "-S", "-c", _child_source(), json.dumps(order)]
    env = {
        **git.ISOLATED,
        "DROPLINE_GIT": workspace.git,
        "GIT_DIR": workspace.inside(SNAP),
        "GIT_WORK_TREE": workspace.inside("repo"),
        # From the checkout, since a colon would split a full path. The last holds the agent's own commits.
        "GIT_ALTERNATE_OBJECT_DIRECTORIES": "../objects:../own:.git/objects",
        "HOME": os.devnull,  # the real one is the agent's to write, and git reads ignore rules from under it
    }
    return workspace.run(
        argv,
        env=env,
        extra_part=SNAP,
        writable=writable,
        timeout=1800,
        apart=True,
        on_stdout=sink,
        most=_MOST_PACK_BYTES,
    )
