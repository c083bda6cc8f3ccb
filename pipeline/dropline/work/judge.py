"""From the agent's workspace to a commit that has passed every check, or to the reason why not."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from dropline import fs, limits, scope
from dropline.leaks import Leaks
from dropline.scope import SUBMODULE, Touched
from dropline.task.outcome import Outcome
from dropline.task.record import Grant
from dropline.task.review import Diff, LeftOut, Review
from dropline.text import one_line
from dropline.work import evidence, overlaps, review
from dropline.work.desk import Desk, Start
from dropline.work.review import Work
from dropline.work.site import Log, Site
from dropline.workspace import checkout, snapshots
from dropline.workspace.cell import Cell
from dropline.workspace.commits import Aside, Patch, Unfinished
from dropline.workspace.repository import Repository
from dropline.workspace.snapshots import Snapshot

_SMALL_PACK = limits.CHANGE_BYTES // 1100  # zlib shrinks nothing by more than that
_MOST_NAMED = 20


@dataclass(frozen=True)
class Rejected:
    why: str
    by_repository_check: bool = False


@dataclass(frozen=True)
class Judge:
    site: Site
    desk: Desk
    cell: Cell
    start: Start
    grant: Grant
    task_id: str
    task_verify: str
    log: Log

    def snapshot(self) -> Snapshot:
        """Raises `UnusableChange`."""
        commits = self.site.commits
        snapshot = snapshots.take(self.cell, commits, self.start.checked_out)
        touched = commits.touched(self.start.tree, snapshot.tree)
        if len(touched) > limits.CHANGE_FILES:
            raise snapshots.too_many(len(touched))
        if snapshot.pack_bytes > _SMALL_PACK and commits.size_of(touched) > limits.CHANGE_BYTES:
            raise snapshots.too_large()
        left_out = {self._named(what): tree for what, tree in snapshot.left_out.items()}
        return Snapshot(snapshot.tree, snapshot.pack_bytes, left_out, touched)

    def _named(self, what: LeftOut) -> LeftOut:
        """What an earlier round left out comes back as a branch, but keeps its first reason."""
        for aside in self.site.commits.unfinished().asides:
            if what.kind == "branch" and what.name == aside.what.kept_as:
                what = replace(what, kind=aside.what.kind, name=aside.what.name)
        blocked = self.site.leaks.blocked
        return replace(what, name=blocked(what.name), paths=tuple(map(blocked, what.paths)))

    def examine(self, snapshot: Snapshot, claim: Outcome, message: str) -> Work | Rejected | None:
        """None if nothing was changed."""
        commits, start = self.site.commits, self.start
        changes = snapshot.touched if start.tree == start.base else commits.touched(start.base, snapshot.tree)
        submodules, lfs_files = commits.unfetched(start.tree) if checkout.is_unusual(self.desk.root) else ((), ())
        if faults := self._faults(snapshot, changes, submodules):
            if len(faults) > _MOST_NAMED:
                faults[_MOST_NAMED:] = [f"... and {len(faults) - _MOST_NAMED} more"]
            return Rejected("\n".join(faults))
        if not snapshot.touched and not start.needs_commit:
            return None
        if not changes and (start.kind == "rebuilt" or start.unmarked):
            return None
        commit = commits.make(snapshot.tree, start.parents, message, self.site.config.author)
        checks = self.site.check_change(commit, start.base, self.desk.clean_room, self.log, self.task_verify)
        if checks and not checks[-1].passed:
            return Rejected(str(checks[-1]), checks[-1].label in ("setup", "verify"))
        commits.pin(start.base, commit)
        details = Review(
            claim.summary,
            self.diff(commit),
            claim.plan,
            tuple(checks),
            evidence.gather(self.site, start.base, commit, changes, self.desk.clean_room, self.log),
            tuple(snapshot.left_out),
            tuple(map(one_line, submodules)),
            tuple(map(one_line, lfs_files)),
            start.caution,
        )
        files = tuple(one_line(change.path) for change in changes[: overlaps.MOST_FILES])
        return Work(start.base, commit, claim, details, files)

    def unfinished(self, snapshot: Snapshot, *, is_committed: bool) -> Unfinished:
        """All in the snapshot that no checked commit holds."""
        commits, start = self.site.commits, self.start
        asides = []
        for what, tree in snapshot.left_out.items():
            if tree:
                parent = commits.commit(snapshot.tree, start.parents[:1], "The change\n")
                asides.append(Aside(what, Patch(parent, commits.commit(tree, [parent], "Left out\n"))))
        if is_committed:
            return Unfinished(asides=tuple(asides))
        draft = None
        if snapshot.touched:
            draft = Patch(start.tree, commits.commit(snapshot.tree, start.parents[:1], "Unfinished\n"))
        return Unfinished(draft, tuple(asides), caution=start.caution)

    def diff(self, commit: str, *, may_leak: bool = False) -> Diff:
        """Against the base. A long one goes to a file."""
        finished = self.site.commits.diff(self.start.base, commit)
        output = finished.stdout
        if may_leak:
            output = self.site.leaks.blocked(output.decode("latin-1")).encode("latin-1")
        diff = review.read_diff(output)
        if diff.is_cut:
            path = self.site.home.diff_path(self.task_id, commit)
            fs.replace(path, output)
            diff = replace(diff, file=str(path.relative_to(self.site.home.root)), is_cut=bool(finished.cut))
        return diff

    def _faults(self, snapshot: Snapshot, changes: list[Touched], submodules: Sequence[str]) -> list[str]:
        commits, repo, start = self.site.commits, self.site.repo, self.start
        faults = scope.violations(snapshot.touched, scopes_of(self.grant, repo.scope), repo.protected)
        if start.conflicts or start.continues:
            marked = commits.with_markers(start.base, snapshot.tree)
            faults += [f"{one_line(path)} still has conflict markers" for path in marked]
        faults += under_filters(commits, [start.base, snapshot.tree], changes)
        untouched = set(submodules).difference(change.path for change in snapshot.touched)
        for path in snapshots.edited_submodules(self.cell, sorted(untouched)):
            faults.append(f"{one_line(path)} is a submodule, and the files in it cannot be changed")
        if not faults and (leaking := _adding_secrets(commits, self.site.leaks, changes)):
            faults.append(f"{one_line(', '.join(leaking))} holds a secret, or something shaped like a token")
        return faults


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


def scopes_of(grant: Grant, repository_now: tuple[str, ...]) -> list[tuple[str, ...]]:
    """A wider configuration does not widen a grant, and a narrower one narrows it."""
    return [*filter(None, [grant.scope]), grant.repo_scope, repository_now]
