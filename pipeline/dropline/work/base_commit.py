"""What a round builds on: the base, the ticket's last commit, its parents' commits, or a merge of those.

Where the history under the ticket has been removed, its change is applied to the new history. Work that an earlier
round did not finish goes on top.
"""

import os
from collections.abc import Iterable
from typing import Literal

import msgspec
from msgspec.structs import replace

from dropline import git, scope
from dropline.git import squash
from dropline.git.commits import Aside, Patch, Unfinished
from dropline.git.repository import Merge
from dropline.sandbox import snapshots
from dropline.sandbox.workspace import Workspace
from dropline.scope import Touched
from dropline.task import restore_transitions
from dropline.task.record import Grant
from dropline.task.review import LeftOut
from dropline.task.states import WaitReason
from dropline.util import limits
from dropline.util.errors import DroplineError
from dropline.util.text import one_line
from dropline.work.codebase import Codebase
from dropline.work.landing import TRAILER, Landing

_UNMARKED = "a conflict that has no markers was settled in favour of the other side"


class Start(msgspec.Struct, frozen=True):
    """What a round builds on."""

    base: str  # what its review is compared with
    parents: tuple[str, ...]
    tree: str  # the first parent, or what merging or rebuilding has made of it
    conflicts: tuple[bytes, ...] = ()
    after: str = ""  # the ticket's checked commit when the round began
    copied: str = ""  # the tree of a person's own checkout, which is checked out in place of `tree`
    draft: str = ""  # `tree` with an earlier round's unfinished change, which is checked out in its place
    continues: bool = False  # the workspace holds such a change, whether it was checked out or has stayed there
    unmarked: tuple[bytes, ...] = ()  # conflicts without markers, where the other side's version stands
    kind: Literal["", "merged", "rebuilt", "undone"] = ""  # undone: what it pushed has been reverted or replaced
    caution: str = ""  # why a person must read the review
    round: int = 0
    refs: str = ""  # a digest of the remote's branches and tags
    is_submitted: bool = False  # it holds a person's commits, which have not passed the checks yet

    @property
    def checked_out(self) -> str:
        return self.draft or self.copied or self.tree

    @property
    def needs_commit(self) -> bool:
        """Whether there is something to commit even if the agent changes nothing."""
        return self.kind in ("merged", "rebuilt") or self.is_submitted


class NeedsPerson(DroplineError):
    """The ticket is held."""

    def __init__(self, waiting: WaitReason, why: str, advice: str) -> None:
        super().__init__(why)
        self.waiting = waiting
        self.advice = advice


class StartPlanner:
    def __init__(self, landing: Landing) -> None:
        self.landing = landing
        self.commits = landing.commits
        self.record = landing.record
        self.base = landing.refs.base_tip
        self.given_way: list[Touched] = []  # would bring back the ticket's side of conflicts that have no markers

    def start(self) -> Start:
        if objection := self.landing.unknown_work():
            advice = (
                "That happens when a backup is restored. If the work is done, move this file to archive/. "
                "To have more done on top of it, add notes and move it to 1-inbox."
            )
            raise NeedsPerson(WaitReason.LANDED, objection.why, advice)
        start = self._from_commit() if self.record.code.commit else _plain(self._foundation())
        if not self.record.delivery.pushed and self.commits.noted("seen"):
            start = replace(start, caution="the remote had work of this task already")
        if dropped := self.landing.dropped_parent():
            why = f"its parent's branch {dropped} was deleted and not merged, so it is made without that work"
            start = replace(start, caution=start.caution or why)
        if self.record.restored:
            start = replace(start, caution=start.caution or restore_transitions.CAUTION)
        return start

    def _foundation(self) -> str:
        """What the ticket's first commit goes on, if it is made now."""
        landing = self.landing
        if landing.own_tip:
            foundation = landing.own_tip
            advice = f"Rebase the branch {landing.branch} on the remote, or delete it."
        else:
            foundation = self._joined(self._parents() or [self.base])
            advice = "Move its parent to 1-inbox first, to have that rebuilt."
        if foundation != self.base and (why := landing.removed_from_base(foundation)):
            raise NeedsPerson(WaitReason.BASE_REWRITTEN, why, f"{advice} Then move this file to 1-inbox.")
        return foundation

    def _from_commit(self) -> Start:
        landing, commits, record = self.landing, self.commits, self.record
        own_tip, pushed = landing.own_tip, record.delivery.pushed
        is_merged = bool(pushed) and commits.contains(self.base, pushed)
        if is_merged and pushed == record.code.commit and (not own_tip or commits.contains(self.base, own_tip)):
            return self._after_landing()
        if pushed and not is_merged and not (own_tip and commits.contains(own_tip, pushed)):
            return self._after_removal()
        if objection := landing.removed_history(record.code.commit):
            return self._rebuilt(record.code.base, objection.why)
        if objection := landing.unfit(record.code.commit):
            start = self._rebuilt(pushed or record.code.base, objection.why)
            conflict = f", and it conflicted with {landing.refs.base}" if start.conflicts or start.unmarked else ""
            return replace(start, caution=f"it was made again, because {objection.why}{conflict}")
        if record.code.merge and not commits.contains(record.code.commit, other := self._to_merge()):
            merge = squash.merge_after(commits, record.code.commit, other, landing.merged_parents())
            merge = self._settled(merge, record.code.commit, other)
            return self._with_conflicts(Start(other, (record.code.commit, other), merge.tree, kind="merged"), merge)
        if own_tip and own_tip != record.code.commit and commits.contains(own_tip, record.code.commit):
            return _plain(own_tip)  # people have pushed more on top of it
        return Start(record.code.base, (record.code.commit,), record.code.commit)

    def _after_landing(self) -> Start:
        """The next change is compared with the base as it is now, which may have reverted the last one."""
        again = self.commits.replay(self.record.code.base, self.record.code.commit, self.base)
        if again.conflicts or not self.commits.touched(self.base, again.tree):
            return _plain(self.base)
        why = f"commit {self.record.code.commit[:12]} of this task has been reverted on {self.landing.refs.base}"
        return replace(_plain(self.base), kind="undone", caution=why)

    def _after_removal(self) -> Start:
        """What was pushed has been squashed, replaced or deleted. That was a person's choice, and it stands."""
        landing, record = self.landing, self.record
        is_replaced = bool(landing.tip) or landing.was_merged(record.delivery.pushed)
        has_newer_base = not self.commits.contains(record.delivery.pushed, record.code.base)
        since = (
            record.delivery.pushed
            if is_replaced and (record.delivery.pushed == record.code.commit or not has_newer_base)
            else record.code.base
        )
        why = f"{landing.branch} no longer has commit {record.delivery.pushed[:12]}, which was pushed to it"
        start = self._rebuilt(since, why)
        if since == record.code.commit and landing.is_in_base(record.delivery.pushed):
            return replace(start, caution="")
        return start

    def _rebuilt(self, since: str, why: str) -> Start:
        onto, commit = self._foundation(), self.record.code.commit
        if since == commit:
            return replace(_plain(onto), kind="undone", caution=why)
        merge = self._settled(self.commits.replay(since, commit, onto), commit, onto)
        caution = f"it was rebuilt, because {why}. Look in the diff for anything that was removed on purpose"
        start = Start(onto, (onto,), merge.tree, kind="rebuilt", caution=caution)
        return self._with_conflicts(start, merge)

    def _to_merge(self) -> str:
        """`record.merge` says which side has moved on. That side is merged as it is now."""
        record, own_tip = self.record, self.landing.own_tip
        moved = self.base
        if record.code.merge != record.code.base and not self.commits.contains(self.base, record.code.merge):
            if record.code.merge in record.code.built_on.values():
                moved = record.code.base
            elif stacked_on := [
                tip for tip in self.landing.parent_tips() if self.commits.contains(tip, record.code.merge)
            ]:
                moved = stacked_on[0]
            elif own_tip:
                moved = own_tip
        return self._joined([moved, *self._parents()])

    def _parents(self) -> list[str]:
        return [self.landing.stand_in_for(parent, commit) for parent, commit in self.record.code.built_on.items()]

    def _joined(self, tips: Iterable[str]) -> str:
        """A commit that contains them all. Where one already contains the rest, it is that one."""
        commits, task_id = self.commits, self.record.id
        head, *others = dict.fromkeys(tips)
        for other in others:
            if commits.contains(other, head):
                head = other
            elif not commits.contains(head, other):
                merge = commits.merge(head, other)
                if merge.conflicts:
                    why = f"its parents' changes conflict in {one_line(', '.join(merge.conflicts))}"
                    advice = (
                        "Put one of them in the other's `after` and move it to 1-inbox. Then move this file there too."
                    )
                    raise NeedsPerson(WaitReason.CONFLICT, why, advice)
                message = f"Join the parents of task {task_id}\n\n{TRAILER}: {task_id}\n"
                head = commits.make(merge.tree, (head, other), message, self.landing.author)
        return head

    def with_unfinished(self, start: Start, unfinished: Unfinished) -> Start:
        if not (draft := unfinished.draft):
            return replace(start, caution=start.caution or unfinished.caution)
        merge = self._settled(self.commits.replay(draft.old, draft.new, start.tree), draft.new, start.tree)
        start = replace(start, draft=merge.tree, continues=True, caution=start.caution or unfinished.caution)
        return self._with_conflicts(start, merge)

    def asides(self, start: Start, unfinished: Unfinished) -> tuple[Aside, ...]:
        """What earlier rounds left out, and the ticket's side of the conflicts that were just settled."""
        if not self.given_way:
            return unfinished.asides
        paths = tuple(one_line(change.path) for change in self.given_way)
        what = LeftOut("conflict", paths, len(paths))
        earlier = [aside for aside in unfinished.asides if (aside.what.kind, aside.what.paths) != ("conflict", paths)]
        what = replace(what, kept_as=snapshots.branch_for(what, [aside.what.kept_as for aside in earlier]))
        tree = self.commits.tree_with(start.checked_out, self.given_way)
        commit = self.commits.commit(tree, start.parents[:1], "Left out\n")
        return (*earlier, Aside(what, Patch(start.checked_out, commit)))

    def _settled(self, merge: Merge, ours: str, theirs: str) -> Merge:
        merge, given_way = self.commits.give_way(merge, ours, theirs)
        self.given_way += given_way
        return merge

    def _with_conflicts(self, start: Start, merge: Merge) -> Start:
        start = replace(start, conflicts=(*start.conflicts, *map(os.fsencode, merge.conflicts)))
        if not self.given_way:
            return start
        unmarked = tuple(os.fsencode(change.path) for change in self.given_way)
        return replace(start, unmarked=unmarked, caution=start.caution or _UNMARKED)


def _plain(commit: str) -> Start:
    return Start(commit, (commit,), commit)


def with_copy(start: Start, codebase: Codebase, workspace: Workspace, checkout: str, grant: Grant) -> Start:
    """Start from what a person has not committed yet. All that differs from the base is the ticket's change."""
    commits = codebase.commits
    if not (fork := _last_shared(codebase, workspace.history_of(checkout), start.base)):
        raise DroplineError(
            f"{checkout} shares no commit with the base of {codebase.repo.url}. Correct `start_from` or `repo`."
        )
    name, _, pack = workspace.copy_of(checkout, fork).partition(b"\n")
    tree = name.decode(errors="replace")
    unpacked = commits.git("index-pack", "--stdin", "--strict", stdin=pack, check=False)
    if not git.OBJECT_ID.fullmatch(tree) or not unpacked.ok or not commits.has(tree):
        raise DroplineError(f"git cannot commit what is in {checkout}. Run `git fsck` there.")
    touched = commits.touched(fork, tree)
    faults = scope.violations(touched, grant.scopes(codebase.repo.scope), codebase.repo.protected)
    if len(touched) > limits.CHANGE_FILES or commits.size_of(touched) > limits.CHANGE_BYTES:
        faults = ["they are larger than a change may be"]
    if faults:
        raise DroplineError(
            f"the changes in {checkout} could never be delivered: {one_line('; '.join(faults), 1000)}. "
            "Stash or ignore those files, or widen `scope`."
        )
    return replace(start, base=fork, parents=(fork,), tree=fork, copied=tree)


def _last_shared(codebase: Codebase, history: list[str], base: str) -> str:
    rows = git.word(codebase.commits.git("cat-file", "--batch-check", stdin=git.lines(history))).splitlines()
    known = [row.split()[0] for row in rows if row.split()[1] == "commit"]
    ahead = git.word(codebase.commits.git("rev-list", "--stdin", stdin=git.lines([*known, f"^{base}"])))
    return next((commit for commit in known if commit not in ahead), "")
