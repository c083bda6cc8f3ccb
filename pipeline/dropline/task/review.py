"""A review as values: the checks, the evidence, the diff, and what was left out of the commit."""

import re
from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from dropline.home import ARCHIVE, Place
from dropline.util import limits
from dropline.util.text import counted, fenced, one_line

QUEUE_DEPTH = 2  # a record holds its report as it reads in queues/FOLDER/

_FENCE_OR_LINK = re.compile(r"^(`{3,})\w*\r?\n.*?^\1\r?$|\]\((?:\.\./)+state/", re.MULTILINE | re.DOTALL)
_WHY_LEFT_OUT = {
    "ignored": "Ignored by git, and not added with `git add -f`",
    "setup": "Made by `setup` or lying in a folder of its tools, and not both changed and added with `git add`",
    "branch": "Committed on another branch",
    "stash": "Stashed",
    "conflict": "In a conflict that has no markers, where the other side's version stands",
}


def link(label: str, path_from_home: str) -> str:
    return f"[{label}]({'../' * QUEUE_DEPTH}{path_from_home})"


def depth_of(place: Place) -> int:
    return 1 + place.name.count("/") if place.folder is ARCHIVE else QUEUE_DEPTH


def at_depth(report: str, depth: int = QUEUE_DEPTH) -> str:
    """What is fenced is foreign text, and stays as it is."""
    if "](../" not in report:
        return report
    return _FENCE_OR_LINK.sub(lambda found: found[0] if found[1] else f"]({'../' * depth}state/", report)


class Check(Struct, frozen=True):
    label: str  # setup, verify, or the task's verify
    command: str
    passed: bool
    ending: str
    seconds: float
    output: str

    def __str__(self) -> str:
        return f"{self.label} `{one_line(self.command)}` {self.ending}\n{self.output}".rstrip()


class Evidence(Struct, frozen=True):
    """That a change fixes something: its tests fail on the base, and pass on the commit."""

    tests: tuple[str, ...]
    failure: Check  # of the base with only those tests added
    lines: int | None  # added and removed; None if a binary file changed


class Diff(Struct, frozen=True, omit_defaults=True):
    stat: str
    patch: str  # only its start, if there is a `file`
    file: str = ""  # holds a long diff; named from the home
    is_cut: bool = False  # even the file holds only the start


class LeftOut(Struct, frozen=True, omit_defaults=True):
    """Something that the agent made, and that is not in the commit."""

    kind: Literal["ignored", "setup", "cache", "branch", "stash", "conflict"]
    paths: tuple[str, ...]  # the first of them, if there are very many
    count: int
    name: str = ""  # of the branch or the stash
    kept_as: str = ""  # the branch that holds it among the ticket's commits


class Uncommitted(Struct, frozen=True, omit_defaults=True):
    """Work that is in no checked commit, and that the next round would continue."""

    diff: Diff | None = None
    left_out: tuple[LeftOut, ...] = ()


class Picture(Struct, frozen=True, omit_defaults=True):
    """One page of the preview, at the base and at the commit. The files are named from the home."""

    path: str
    before: str = ""
    after: str = ""
    problem: str = ""  # why one is missing


class Review(Struct, frozen=True, omit_defaults=True):
    """What is known about a commit that has passed every check."""

    summary: str
    diff: Diff
    plan: str = ""
    checks: tuple[Check, ...] = ()
    evidence: Evidence | None = None
    left_out: tuple[LeftOut, ...] = ()
    submodules: tuple[str, ...] = ()  # not fetched
    lfs_files: tuple[str, ...] = ()  # not fetched
    caution: str = ""  # why a person must read it, even if the task asks for automatic approval


def describe_left_out(left_out: Sequence[LeftOut]) -> str:
    parts = []
    for what in left_out:
        files = counted(what.count, "file")
        if what.kind == "cache":
            parts.append(fenced(f"Caches, {files}: {one_line(', '.join(what.paths), 200)}"))
            continue
        kept = f" The next round gets this back (`{what.kept_as}`)." if what.kept_as else ""
        parts.append(f"{_WHY_LEFT_OUT[what.kind]}: {files}.{kept}\n")
        heading = [f"{what.name}:"] if what.name else []
        parts.append(fenced("\n".join([*heading, *what.paths])))
    return "\n".join(parts)


def describe_uncommitted(work: Uncommitted) -> str:
    parts = []
    if work.diff:
        parts += ["### The change that was not accepted\n", *describe_diff(work.diff)]
    if work.left_out:
        parts += ["### Left out\n", describe_left_out(work.left_out)]
    return "\n".join(parts)


def describe_diff(diff: Diff) -> list[str]:
    parts = [fenced(diff.stat)]
    if diff.file:
        whole = f"Its first {limits.DIFF_BYTES // limits.MIB} MiB are" if diff.is_cut else "All of it is"
        parts.append(f"The diff is long. {whole} in {link(diff.file, diff.file)}. It begins:\n")
    return [*parts, fenced(diff.patch, "diff")]
