"""Done means done: from the agent's workspace to a commit that has passed every check, or to the reason why not."""

from dataclasses import dataclass

from dropline import fs, limits, scope
from dropline.scope import Touched
from dropline.task.outcome import Outcome
from dropline.task.record import Grant
from dropline.text import one_line
from dropline.work import evidence, overlaps, review
from dropline.work.desk import Desk, Start
from dropline.work.review import Work
from dropline.work.site import Log, Site
from dropline.workspace import checkout, snapshots
from dropline.workspace.cell import Cell
from dropline.workspace.objects import Unfetched

_SMALL_PACK = limits.CHANGE_BYTES // 1100  # zlib shrinks nothing by more than that
_MOST_NAMED = 20


@dataclass(frozen=True)
class Rejected:
    why: str
    by_repository_check: bool = False
    tree: str = ""  # what was rejected, where that may be shown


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

    def examine(self, claim: Outcome, message: str) -> Work | Rejected | None:
        """None if nothing was changed."""
        mirror, start = self.site.mirror, self.start
        try:
            snapshot = snapshots.take(self.cell, mirror, start.copied or start.tree)
        except snapshots.UnusableChange as error:
            return Rejected(str(error))
        touched = mirror.touched(start.tree, snapshot.tree)
        unfetched = mirror.unfetched(start.tree) if checkout.is_unusual(self.desk.root) else Unfetched()
        faults = self._faults(snapshot, touched) + self._in_unfetched(snapshot.tree, touched, unfetched)
        if not faults and not touched and len(start.parents) == 1:
            return None
        if faults:
            more = [f"... and {len(faults) - _MOST_NAMED} more"] if len(faults) > _MOST_NAMED else []
            return Rejected(
                "\n".join([*faults[:_MOST_NAMED], *more]),
                tree=snapshot.tree if snapshot.pack_bytes <= _SMALL_PACK else "",
            )
        commit = mirror.commit(snapshot.tree, start.parents, message, self.site.config.author)
        output = mirror.diff(start.base, commit)
        is_whole = not output.cut and b"\nBinary files " not in output.stdout
        patch = output.stdout if is_whole else mirror.changed_lines(start.base, commit)
        if leaking := self.site.leaks.added_by(patch.decode("latin-1")):
            return Rejected(f"{one_line(', '.join(leaking))} holds a secret, or something shaped like a token")
        checks = self.site.check(commit, self.desk.clean_room, self.log, self.task_verify)
        if checks and not checks[-1].passed:
            return Rejected(str(checks[-1]), checks[-1].label in ("setup", "verify"), snapshot.tree)
        mirror.pin(self.task_id, commit)
        is_first = start.tree == start.base
        changes = touched if is_first else mirror.touched(start.base, commit)
        proof = evidence.gather(self.site, start.base, commit, changes, self.desk.clean_room, self.log)
        diff = review.read_diff(output.stdout[: 4 * limits.SHOWN_DIFF_BYTES], is_cut=bool(output.cut))
        diff_file = ""
        if diff.is_long or len(output.stdout) > 4 * limits.SHOWN_DIFF_BYTES:
            fs.replace(path := self.site.home.diff_path(self.task_id, commit), output.stdout)
            diff_file = str(path.relative_to(self.site.home.root))
        files = tuple(one_line(change.path) for change in changes[: overlaps.MOST_FILES])
        return Work(start.base, commit, claim, checks, diff, diff_file, unfetched, proof, files)

    def _faults(self, snapshot: snapshots.Snapshot, touched: list[Touched]) -> list[str]:
        mirror, repo = self.site.mirror, self.site.repo
        if len(touched) > limits.CHANGE_FILES:
            return [f"the change touches {len(touched)} files, and the limit is {limits.CHANGE_FILES}"]
        if snapshot.pack_bytes > _SMALL_PACK and mirror.size_of(touched) > limits.CHANGE_BYTES:
            return [f"the change is larger than {limits.CHANGE_BYTES // limits.MIB} MiB"]
        faults = scope.violations(touched, scopes_of(self.grant, repo.scope), repo.protected)
        return faults + self._unresolved(snapshot.tree)

    def _in_unfetched(self, tree: str, touched: list[Touched], unfetched: Unfetched) -> list[str]:
        paths = [change.path for change in touched]
        in_lfs = set(unfetched.lfs).intersection(paths)
        if checkout.is_unusual(self.desk.root) or any(path.endswith(".gitattributes") for path in paths):
            in_lfs.update(self.site.mirror.stored_in_lfs(tree, paths))
        edited = snapshots.edited_submodules(self.cell, sorted(set(unfetched.submodules).difference(paths)))
        return [
            *(f"{one_line(path)} is kept in Git LFS, and such files cannot be changed" for path in sorted(in_lfs)),
            *(f"{one_line(path)} is a submodule, and the files in it cannot be changed" for path in edited),
        ]

    def _unresolved(self, tree: str) -> list[str]:
        conflicts, sides = self.start.conflicts, self.start.parents
        paths = self.site.mirror.with_markers(tree, conflicts, sides) if conflicts else []
        return [f"{one_line(path)} still has conflict markers" for path in paths]


def scopes_of(grant: Grant, repository_now: tuple[str, ...]) -> list[tuple[str, ...]]:
    """A wider configuration does not widen a grant, and a narrower one narrows it."""
    return [*filter(None, [grant.scope]), grant.repo_scope, repository_now]
