"""Take the agent's work out of its workspace: as a checked commit with its review, or as unfinished work."""

from dataclasses import dataclass

from msgspec.structs import replace

from dropline.git.commits import Aside, Patch, Unfinished
from dropline.sandbox import snapshots
from dropline.sandbox.snapshots import Snapshot
from dropline.sandbox.workspace import Workspace
from dropline.task.record import Outcome, Record
from dropline.task.review import Comparison, Diff, LeftOut, Review, Since
from dropline.util import fs, limits
from dropline.util.text import ends_of, one_line
from dropline.work import overlaps, review
from dropline.work.base_commit import Start
from dropline.work.checks import Candidate
from dropline.work.codebase import Codebase
from dropline.work.review import Work

_NOTE_CHARACTERS = 4000
_SMALL_PACK = limits.CHANGE_BYTES // 1100  # zlib shrinks nothing by more than that


@dataclass(frozen=True)
class Collector:
    codebase: Codebase
    workspace: Workspace
    start: Start
    task_id: str

    def snapshot(self) -> Snapshot:
        """Raises `UnusableChange`."""
        commits = self.codebase.commits
        snapshot = snapshots.take(self.workspace, commits, self.start.checked_out)
        touched = commits.touched(self.start.tree, snapshot.tree)
        if len(touched) > limits.CHANGE_FILES:
            raise snapshots.too_many(len(touched))
        if snapshot.pack_bytes > _SMALL_PACK and commits.size_of(touched) > limits.CHANGE_BYTES:
            raise snapshots.too_large()
        left_out = {self._named(what): tree for what, tree in snapshot.left_out.items()}
        return Snapshot(snapshot.tree, snapshot.pack_bytes, left_out, snapshot.caution, touched)

    def _named(self, what: LeftOut) -> LeftOut:
        """What an earlier round left out comes back as a branch, but keeps its first reason."""
        for aside in self.codebase.commits.unfinished().asides:
            if what.kind == "branch" and what.name == aside.what.kept_as:
                what = replace(what, kind=aside.what.kind, name=aside.what.name)
        blocked = self.codebase.leaks.blocked
        return replace(what, name=blocked(what.name), paths=tuple(map(blocked, what.paths)))

    def accept(self, candidate: Candidate, result: Outcome, asked: str) -> Work:
        """For a change that the checks have let through."""
        self.codebase.commits.pin(self.start.base, candidate.commit)
        missing = self.codebase.unfetched
        submodules, lfs_files = ([path for path in paths if path in missing] for paths in candidate.pointers)
        cautions = (self.start.caution or candidate.snapshot.caution, candidate.judgement.caution)
        details = Review(
            summary=result.summary,
            diff=self.diff(candidate.commit),
            plan=result.plan,
            checks=tuple(candidate.judgement.checks),
            evidence=candidate.judgement.evidence,
            asked=one_line(self.codebase.leaks.blocked(asked)),
            tests=self._comparison(candidate),
            left_out=tuple(candidate.snapshot.left_out),
            submodules=tuple(map(one_line, submodules)),
            lfs_files=tuple(map(one_line, lfs_files)),
            caution="; and ".join(filter(None, cautions)),
        )
        files = tuple(one_line(change.path) for change in candidate.changes[: overlaps.MOST_FILES])
        return Work(self.start.base, candidate.commit, result, details, files)

    def since(self, record: Record, commit: str) -> Since | None:
        """Against the commit that a person last sent back or approved, without what came only from a newer base."""
        code, commits = record.code, self.codebase.commits
        since = code.details.since if code.details else None
        notes = tuple(ends_of(said.text, _NOTE_CHARACTERS) for said in record.unread_inputs if said.kind == "person")
        was_out = code.commit in (record.delivery.shown, record.delivery.pushed)
        was_seen = (was_out and (notes or self.start.is_submitted)) or code.commit in commits.noted("approved")
        if code.details and was_seen:
            since = Since(code.details.run.round, code.base, code.commit)
        if not since or not commits.can_show(since.base, since.commit):
            return None
        gained = commits.diff(commits.as_reviewed(since.base, since.commit, self.start.base), commit).stdout
        return replace(since, notes=(*since.notes, *notes), diff=review.start_of_diff(gained) if gained else None)

    def _comparison(self, candidate: Candidate) -> Comparison:
        comparison, commits = candidate.judgement.comparison, self.codebase.commits
        if candidate.output:
            comparison = replace(comparison, log=str(candidate.output.relative_to(self.codebase.home.root)))
        concerned = set(candidate.judgement.concerned)
        if not comparison.changed or not concerned:
            return comparison
        tree = commits.tree_with(self.start.base, [change for change in candidate.changes if change.path in concerned])
        return replace(comparison, diff=review.start_of_diff(commits.diff(self.start.base, tree).stdout))

    def unfinished(self, snapshot: Snapshot, *, is_committed: bool) -> Unfinished:
        """All in the snapshot that no checked commit holds."""
        commits, start = self.codebase.commits, self.start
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
        caution = start.caution or snapshot.caution
        return Unfinished(draft, tuple(asides), caution=caution, submitted=commits.unfinished().submitted)

    def diff(self, commit: str, *, may_leak: bool = False) -> Diff:
        """Against the base. A long one goes to a file."""
        finished = self.codebase.commits.diff(self.start.base, commit)
        output = finished.stdout
        if may_leak:
            output = self.codebase.leaks.blocked(output.decode("latin-1")).encode("latin-1")
        diff = review.read_diff(output)
        if diff.is_cut:
            path = self.codebase.home.diff_path(self.task_id, commit)
            fs.replace(path, output)
            path.chmod(0o400)  # an edit to it would change nothing
            diff = replace(diff, file=str(path.relative_to(self.codebase.home.root)), is_cut=bool(finished.cut))
        return diff
