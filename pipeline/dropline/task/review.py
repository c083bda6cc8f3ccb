"""A review as values: the checks, the evidence, the diff, and what was left out of the commit."""

from typing import Literal

from msgspec import Struct

from dropline.text import one_line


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
