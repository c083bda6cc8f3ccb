"""A ticket's commits held against the remote as it is now: what a push would add to it, and what would then change.

Every push passes `Landing.objection`. Every round asks the same questions first, so that it does not build on history
that could not be pushed.
"""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from dropline import git
from dropline.config.checks import AUTHOR
from dropline.git import squash
from dropline.git.commits import TicketCommits
from dropline.git.mirror import Refs
from dropline.store.dependencies import Load
from dropline.task.record import Record
from dropline.util.text import one_line

TRAILER = "Dropline-Task"
_CLOCK_SKEW_SECONDS = 2 * 86400


@dataclass(frozen=True)
class Objection:
    kind: Literal[
        "landed",  # the remote has work of this task that the record does not know of
        "rewritten",  # the push would bring back commits that were removed
        "squashed",  # it would bring back a parent's commits, which the base has in another form
        "differs",  # the push would not make the change that the review shows
        "unfit",  # its commits are not made as the repository's settings now ask
    ]
    why: str
    tip: str = ""  # what the change must be merged with for a true review


class Landing:
    def __init__(self, commits: TicketCommits, record: Record, refs: Refs, load: Load, author: str) -> None:
        self.commits = commits
        self.record = record
        self.refs = refs
        self.author = author
        self._load = load
        self._to_base = commits.mirror.repo.deliver == "base"
        self.branch = refs.base if self._to_base else self._own_branch()
        self.tip = refs.tip(self.branch)  # of the branch that a push goes to
        self.own_tip = None if self._to_base else self.tip

    def _own_branch(self) -> str:
        """A name without the id may be taken, and a ticket never builds on what is not its own."""
        name = self.record.branch_in(self.commits.mirror.repo)
        if self.record.code.is_own_branch or self.record.id in name:
            return name
        unique, tip = f"{name}-{self.record.id}", self.refs.tip(name)
        is_taken = tip and (name == self.refs.base or not self._with_trailer([tip]))
        return unique if is_taken or self.refs.tip(unique) else name

    def unfit(self, head: str) -> Objection | None:
        """What a remote has refused is made again under any setting that may satisfy it."""
        commits, repo = self.commits, self.commits.mirror.repo
        was_refused = head in commits.noted("refused")
        if not (repo.sign or repo.signoff or was_refused):
            return None
        added = commits.commits_between(self._tips(), head)
        for commit in added:
            if flaw := commits.flaw_of(commit, self.author):
                return Objection("unfit", f"commit {commit[:12]} {flaw}")
        if was_refused and repo.squash and len(added) > 1:
            return Objection("unfit", f"the remote refused its {len(added)} commits")
        if repo.squash and head in commits.noted("unmergeable"):
            return Objection("unfit", f"{self.branch} has moved on, and the remote takes no merge there")
        committers = git.word(commits.git("log", "--no-walk", "--format=%cn <%ce>", *added)) if added else ""
        if was_refused and added and self.author not in committers.split("\n"):
            return Objection("unfit", "the remote refused it, and `author` is another now")
        return None

    def conflicts_with_base(self, head: str) -> tuple[str, ...]:
        """The paths. What a parent's own work conflicts in is for that parent to resolve."""
        tip, base = self.refs.base_tip, self.record.code.base
        if base == tip or self.commits.contains(head, tip):
            return ()
        conflicts = squash.merge_after(self.commits, head, tip, self.merged_parents()).conflicts
        inherited = self.commits.merge(tip, base).conflicts if conflicts else ()
        return tuple(path for path in conflicts if path not in inherited)

    def objection(self, head: str) -> Objection | None:
        """`head` is the reviewed commit, or its merge with the branch."""
        if objection := self.removed_history(head):
            return objection
        record, commits = self.record, self.commits
        if self.tip and head != record.code.commit and (objection := self._compare(self.tip, head, self.branch)):
            return objection
        if self._to_base or record.code.base == self.refs.base_tip:
            return None
        # A branch lands when it is merged, after the parents' work that it stands on.
        before = commits.merge(self.refs.base_tip, record.code.base)
        after = commits.merge(self.refs.base_tip, record.code.commit)
        if before.conflicts or after.conflicts:
            return self._repeats_parent(head)  # any other conflict is for `conflicts_with_base` to find
        return self._compare(before.tree, after.tree, self.refs.base)

    def _repeats_parent(self, head: str) -> Objection | None:
        """Plain git finds a conflict between a squashed parent and its copy. A pull request is mended later."""
        tip, is_branch = self.refs.base_tip, self.commits.mirror.repo.deliver == "branch"
        if is_branch and squash.shown_again(self.commits, head, tip, self.merged_parents()):
            return Objection("squashed", f"{self.refs.base} has its parent's work in other commits", tip)
        return None

    def _compare(self, before: str, after: str, branch: str) -> Objection | None:
        """Whether going from one tree to the other is the reviewed diff, give or take a clean merge."""
        commits, record = self.commits, self.record
        expected = commits.replay(record.code.base, record.code.commit, before)
        differing = {change.path for change in commits.touched(expected.tree, after)}
        if expected.conflicts:
            # The branch has an earlier round of these files. They are right if they end up as they were reviewed.
            not_as_reviewed = {change.path for change in commits.touched(record.code.commit, after)}
            differing -= set(expected.conflicts) - not_as_reviewed
        if not differing:
            return None
        why = (
            f"on {branch} as it is now, the change to {one_line(', '.join(sorted(differing)))} is not the reviewed one"
        )
        return Objection("differs", why, self.refs.tip(branch) or "")

    def removed_history(self, head: str) -> Objection | None:
        """Why `head` must not be pushed, if it holds commits other than the remote's, the ticket's and its parents'."""
        if why := self.removed_from_base(head):
            return Objection("rewritten", why)
        pushed, tips = self.record.delivery.pushed, self._tips()
        added = self.commits.commits_between(tips, head)
        allowed = self.commits.noted("made")
        if added and pushed and self.commits.has(pushed):
            # One of its own that was pushed before is missing because a person removed it.
            allowed &= set(self.commits.commits_between([*tips, pushed], head))
        if not (strays := [commit for commit in added if commit not in allowed]):
            return None
        parents = self.record.code.built_on.items()
        squashed = [commit for parent_id, commit in parents if self._was_squashed(parent_id, commit)]
        if squashed and allowed.issuperset(self.commits.commits_between([*tips, *squashed], head)):
            why = f"{self.refs.base} has its parent's work in other commits, and differs from it now"
            return Objection("squashed", why, self.refs.base_tip)
        why = f"it is built on commit {strays[0][:12]}, which has been removed from the remote or from its parents"
        return Objection("rewritten", why)

    def removed_from_base(self, head: str) -> str:
        base = self.refs.base
        try:
            beyond = self.commits.commits_between([self.refs.base_tip], head)
        except git.GitError:
            if self.commits.mirror.heal():
                raise
            return f"{base} was rewritten, and the remote no longer has the history that this is built on"
        bases = self.commits.noted("base")
        if removed := [commit for commit in beyond if commit in bases]:
            return (
                f"{base} was rewritten or replaced, and no longer has commit {removed[0][:12]}, which this is built on"
            )
        return ""

    def _tips(self) -> list[str]:
        """What may lie under the ticket's own commits."""
        tips = [self.refs.base_tip, *filter(None, [self.own_tip]), *self.parent_tips()]
        for parent_id, commit in self.record.code.built_on.items():
            stand_in = self.stand_in_for(parent_id, commit)
            tips.append(stand_in)
            if stand_in != commit and self.is_in_base(commit):  # squashed or rebased, so it brings nothing back
                tips.append(commit)
        return tips

    def parent_tips(self) -> list[str]:
        """Of the branches of its parents' open pull requests, on which its own may be stacked."""
        tips = []
        for parent_id, commit in self.record.code.built_on.items():
            parent = self._load(parent_id)
            if parent and parent.code.pull and not parent.ended and not self._was_squashed(parent_id, commit):
                tips.append(self.refs.tip(parent.code.branch))
        return list(filter(None, tips))

    def merged_parents(self) -> list[str]:
        """The commit of each parent that the base has taken, in whatever form."""
        merged = []
        for parent_id, commit in self.record.code.built_on.items():
            parent = self._load(parent_id)
            if (parent and parent.has_landed) or self._was_squashed(parent_id, commit):
                merged.append(commit)
        return merged

    def dropped_parent(self) -> str:
        """The branch of a parent that was deleted from the remote, with no sign that the base took its work."""
        for parent_id, commit in self.record.code.built_on.items():
            parent = self._pushed_parent(parent_id, commit)
            if not parent or parent.has_landed or self.refs.tip(parent.code.branch):
                continue
            if not self._has_been_in_base(commit):
                return parent.code.branch
        return ""

    def _pushed_parent(self, parent_id: str, commit: str) -> Record | None:
        """The parent, if this is the commit that it pushed."""
        parent = self._load(parent_id)
        return parent if parent and parent.delivery.pushed == commit else None

    def stand_in_for(self, parent_id: str, commit: str) -> str:
        """A parent's commit, or what has taken its place on the remote."""
        parent = self._pushed_parent(parent_id, commit)
        if not parent:
            return commit
        tip = self.refs.tip(parent.code.branch)
        if parent.has_landed or not tip or self._was_squashed(parent_id, commit):
            return self.refs.base_tip
        return commit if self.commits.contains(tip, commit) else tip

    def _was_squashed(self, parent_id: str, commit: str) -> bool:
        """Whether the base took a parent's work in other commits, as it was pushed or as a reviewer left it."""
        parent = self._pushed_parent(parent_id, commit)
        if not parent or self.commits.contains(self.refs.base_tip, commit):
            return False
        return any(map(self._has_been_in_base, {commit, self.refs.tip(parent.code.branch) or commit}))

    def is_in_base(self, commit: str) -> bool:
        """Whether the base has this work, in these commits or in others."""
        return squash.has_work(self.commits, self.refs.base_tip, commit)

    def _has_been_in_base(self, commit: str) -> bool:
        return squash.has_had_work(self.commits, self.refs.base_tip, commit)

    def was_merged(self, commit: str) -> bool:
        """Whether this pushed commit has been in the base, even if it was squashed, and changed since."""
        return self._has_been_in_base(commit) or bool(self._with_trailer([self.refs.base_tip]))

    def unknown_work(self) -> Objection | None:
        """A restored backup does not know what was pushed after it was taken. Each such commit is reported once."""
        record, commits = self.record, self.commits
        tips = [self.refs.base_tip, *filter(None, [self.own_tip])]
        known = commits.noted("made") | commits.noted("seen")
        found = [row for row in self._with_trailer(tips) if row.id not in known]
        if record.delivery.pushed:
            # A person who squashes or amends what was pushed keeps the trailer, but becomes the committer.
            found = [
                row for row in found if row.is_by(self.author) and not commits.contains(record.delivery.pushed, row.id)
            ]
        if not found:
            return None
        commits.note("seen", *(row.id for row in found))
        branch = self.refs.base if commits.contains(self.refs.base_tip, found[0].id) else self.branch
        return Objection("landed", f"{branch} already has commit {found[0].id[:12]} of this task")

    def _with_trailer(self, tips: Sequence[str]) -> list["_Commit"]:
        since = time.strftime("%Y-%m-%d", time.gmtime(max(self.record.created - _CLOCK_SKEW_SECONDS, 0)))
        options = ("--no-merges", f"--since={since}", "-F", f"--grep={TRAILER}: {self.record.id}")
        rows = git.word(self.commits.git("log", "--format=%H %at %ct %ce", *options, *tips, "--"))
        return [_Commit(*f"{row} ".split(" ")[:4]) for row in rows.splitlines()]


@dataclass(frozen=True)
class _Commit:
    id: str
    written: str
    committed: str
    committer: str

    def is_by(self, author: str) -> bool:
        who = AUTHOR.fullmatch(author)
        return who is not None and self.committer == who[2] and self.written == self.committed
