"""What a change must pass before it becomes a checked commit. A new kind of check is one more entry in `CHECKS`."""

import re
import shutil
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from dropline import scope
from dropline.git import checkout
from dropline.git.repository import Repository
from dropline.leaks import Leaks
from dropline.sandbox import snapshots
from dropline.sandbox.snapshots import Snapshot
from dropline.sandbox.workspace import Workspace
from dropline.scope import SUBMODULE, Touched
from dropline.task.record import Grant
from dropline.task.review import Check, Evidence
from dropline.util import limits
from dropline.util.errors import Transient
from dropline.util.text import one_line
from dropline.work.base_commit import Start
from dropline.work.codebase import Codebase, Log

_MOST_NAMED = 20
_LITTLE_ROOM = 16 * limits.MIB
# Such words only raise the question. The untouched base decides it.
_OUTAGE = re.compile(
    r"No space left|quota exceeded|ENOSPC|EAI_AGAIN|ENOTFOUND|ECONNRE(FUSED|SET)|ETIMEDOUT|Network is unreachable"
    r"|[Cc]ould not resolve host|name resolution|Connection (refused|reset|timed out)|Max retries exceeded"
    r"|dial tcp|[Ff]ailed to (download|fetch)|Bad Gateway|Service Unavailable|Gateway Time-?out|Too Many Requests"
)


class CannotCheck(Transient):
    """A check failed for a cause outside the change, such as a package index that is down."""


@dataclass
class Candidate:
    """A change that is being checked."""

    codebase: Codebase
    workspace: Workspace  # the agent's
    start: Start
    grant: Grant
    snapshot: Snapshot
    message: str
    task_verify: str
    log: Log
    results: list[Check] = field(default_factory=list)  # of the commands that have run on it

    @cached_property
    def changes(self) -> list[Touched]:
        """Against the base, as the review shows them. The snapshot has only this round's."""
        if self.start.tree == self.start.base:
            return self.snapshot.touched
        return self.codebase.commits.touched(self.start.base, self.snapshot.tree)

    @cached_property
    def unfetched(self) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """The submodules and the Git LFS files."""
        return (
            self.codebase.commits.unfetched(self.start.tree) if checkout.is_unusual(self.workspace.root) else ((), ())
        )

    @cached_property
    def commit(self) -> str:
        return self.codebase.commits.make(
            self.snapshot.tree, self.start.parents, self.message, self.codebase.config.author
        )

    @property
    def is_empty(self) -> bool:
        """Whether there is nothing to commit."""
        start = self.start
        if not self.snapshot.touched and not start.needs_commit:
            return True
        return not self.changes and (start.kind == "rebuilt" or bool(start.unmarked))

    @property
    def clean_room(self) -> Path:
        return clean_room_of(self.workspace)


@dataclass(frozen=True)
class Rejected:
    why: str
    by_repository_check: bool = False


def _scope(candidate: Candidate) -> list[str]:
    repo = candidate.codebase.repo
    return scope.violations(candidate.snapshot.touched, candidate.grant.scopes(repo.scope), repo.protected)


def _conflict_markers(candidate: Candidate) -> list[str]:
    start = candidate.start
    if not start.conflicts and not start.continues:
        return []
    marked = candidate.codebase.commits.with_markers(start.base, candidate.snapshot.tree)
    return [f"{one_line(path)} still has conflict markers" for path in marked]


def _filters(candidate: Candidate) -> list[str]:
    return under_filters(candidate.codebase.commits, [candidate.start.base, candidate.snapshot.tree], candidate.changes)


def _submodules(candidate: Candidate) -> list[str]:
    submodules, _ = candidate.unfetched
    untouched = set(submodules).difference(change.path for change in candidate.snapshot.touched)
    edited = snapshots.edited_submodules(candidate.workspace, sorted(untouched))
    return [f"{one_line(path)} is a submodule, and the files in it cannot be changed" for path in edited]


def _secrets(candidate: Candidate) -> list[str]:
    leaking = _adding_secrets(candidate.codebase.commits, candidate.codebase.leaks, candidate.changes)
    return [f"{one_line(', '.join(leaking))} holds a secret, or something shaped like a token"] if leaking else []


def _commands(candidate: Candidate) -> list[str]:
    """`setup`, `verify` and the task's own `verify`, on a clean checkout of the commit."""
    codebase, base = candidate.codebase, candidate.start.base
    candidate.results += run_on_change(
        codebase, candidate.commit, base, candidate.clean_room, candidate.log, candidate.task_verify
    )
    return [str(result) for result in candidate.results if not result.passed]


@dataclass(frozen=True)
class Step:
    find_faults: Callable[[Candidate], list[str]]  # each in words for the agent
    is_costly: bool = False  # so it runs only on a change in which nothing has been found yet


CHECKS = (
    Step(_scope),
    Step(_conflict_markers),
    Step(_filters),
    Step(_submodules),
    Step(_secrets, is_costly=True),
    Step(_commands, is_costly=True),
)


def examine(candidate: Candidate) -> Rejected | None:
    """Raises `CannotCheck` if a command failed for a cause outside the change."""
    faults: list[str] = []
    for step in CHECKS:
        if not step.is_costly or not (faults or candidate.is_empty):
            faults += step.find_faults(candidate)
    if not faults:
        return None
    if len(faults) > _MOST_NAMED:
        faults[_MOST_NAMED:] = [f"... and {len(faults) - _MOST_NAMED} more"]
    failed = [result.label for result in candidate.results if not result.passed]
    return Rejected("\n".join(faults), "setup" in failed or "verify" in failed)


def clean_room_of(workspace: Workspace) -> Path:
    """Where a ticket's commits are checked out for their checks."""
    return workspace.root / "check"


def run_commands(codebase: Codebase, commit: str, root: Path, log: Log, task_verify: str = "") -> list[Check]:
    """On a clean checkout with a clean HOME, up to the first that fails. Empty if there is no `verify`."""
    commands = {"verify": codebase.repo.verify, "the task's verify": task_verify}
    if not any(commands.values()):
        return []
    workspace = codebase.workspace(root)
    workspace.clear()
    try:
        codebase.fill(workspace, commit)
        results = list(filter(None, [codebase.set_up(workspace, log)]))
        for label, command in commands.items():
            if command and all(result.passed for result in results):
                results.append(codebase.run_command(workspace, label, command, log))
        return results
    finally:
        workspace.clear()


def run_on_change(
    codebase: Codebase, commit: str, base: str, root: Path, log: Log, task_verify: str = ""
) -> list[Check]:
    """Like `run_commands`, but raises `CannotCheck` if the failure is not the change's."""
    results = run_commands(codebase, commit, root, log, task_verify)
    if not _may_be_outage(results):
        return results
    failure = results[-1]
    if shutil.disk_usage(codebase.home.state).free < _LITTLE_ROOM:
        raise CannotCheck(f"the disk is full, and {failure}")
    log("\n== checking the untouched base, to see whether the check can run at all\n")
    if _may_be_outage(run_commands(codebase, base, root, log)):
        raise CannotCheck(f"on the untouched base too, {failure}")
    return run_commands(codebase, commit, root, log, task_verify)  # the outage may just have ended


def _may_be_outage(results: Sequence[Check]) -> bool:
    if not results or results[-1].passed:
        return False
    return results[-1].label == "setup" or bool(_OUTAGE.search(results[-1].output))


def gather_evidence(candidate: Candidate) -> Evidence | None:
    """That a change which has passed fixes something: its tests fail on the base, and pass on the commit."""
    codebase, base, room, log = candidate.codebase, candidate.start.base, candidate.clean_room, candidate.log
    tests = [change for change in candidate.changes if scope.matches(change.path, codebase.repo.tests)]
    if not codebase.repo.verify or all(change.is_deletion for change in tests) or len(tests) == len(candidate.changes):
        return None
    log("\n== checking the base with only the changed tests\n")
    only_tests = codebase.commits.commit(codebase.commits.tree_with(base, tests), [base], "Only the tests\n")
    failure = run_commands(codebase, only_tests, room, log)[-1]
    if failure.passed or failure.label != "verify":
        return None
    # A base that is red by itself would make any test look like proof.
    log("\n== checking the untouched base\n")
    if not run_commands(codebase, base, room, log)[-1].passed:
        return None
    names = tuple(one_line(change.path) for change in tests)
    return Evidence(names, failure, codebase.commits.count_lines(base, candidate.commit))


def under_filters(repository: Repository, trees: Sequence[str], changes: Sequence[Touched]) -> list[str]:
    """Dropline runs no filter, so it would commit plain text where the repository expects a pointer or a cipher."""
    if not changes:
        return []
    filters = repository.filters_of(trees, [change.path for change in changes])
    faults = []
    for change in changes:
        name, path = filters.get(change.path), one_line(change.path)
        if name == "lfs":
            faults.append(f"{path} is kept in Git LFS, and such files cannot be changed")
        elif name and not change.is_deletion:
            faults.append(
                f'{path} goes through the git filter "{one_line(name, 60)}", which Dropline does not run, '
                "so it cannot be changed"
            )
    return faults


def _adding_secrets(repository: Repository, leaks: Leaks, changes: Sequence[Touched]) -> list[str]:
    """The files to which a change adds a secret. One that it only moves or keeps was there before."""

    def count(touched: Sequence[Touched]) -> Counter[bytes]:
        counter = leaks.counter()
        present = [change for change in touched if not change.is_deletion and change.new_mode != SUBMODULE]
        counter.add("".join(f"{change.path}\n" for change in present).encode(errors="replace"))
        repository.read_blobs([change.blob for change in present], counter.add)
        return counter.total()

    def added(touched: Sequence[Touched]) -> set[bytes]:
        found = count(touched)
        return set(found - count([change.reversed for change in touched])) if found else set()

    def blame(touched: Sequence[Touched]) -> list[str]:
        """By halves, since a change may have thousands of files."""
        if not secrets & added(touched):
            return []
        if len(touched) == 1:
            return [leaks.blocked(touched[0].path)]
        middle = len(touched) // 2
        return blame(touched[:middle]) + blame(touched[middle:])

    secrets = added(changes)
    return blame(changes) if secrets else []
