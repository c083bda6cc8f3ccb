"""What a round builds on: the base, the ticket's own last commit, its parents' commits, or a merge of those."""

import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from dropline.chains import footing, standing
from dropline.errors import DroplineError
from dropline.line import Line
from dropline.store import records
from dropline.store.task import first_line
from dropline.task.record import Record
from dropline.work.desk import Start
from dropline.workspace.git import GitError
from dropline.workspace.mirror import Mirror

_AFRESH = {"commit": "", "review": "", "merge": "", "approved": "", "heard": 0, "built_on": {}}
_ASK_AGAIN = "Reject this ticket, and ask again in a new file."


class Starting:
    def __init__(self, line: Line, mirror: Mirror, record: Record, amend: Callable[..., Record]) -> None:
        self.line, self.mirror, self.record = line, mirror, record
        self._save = amend
        self._load = partial(records.load, line.home)

    def bring_up_to_date(self, forget_workspace: Callable[[], None]) -> bool:
        """Record what has changed under the ticket. Returns whether its workspace is outdated by that."""
        record, mirror = self.record, self.mirror
        if record.text:
            return False
        parents = record.built_on if record.has_landed else standing.commits_for(record, self._load)
        is_lost = bool(record.commit) and not self._can_be_had(record)
        if not is_lost and parents == record.built_on:
            return False
        forget_workspace()  # first, since after a crash the record will no longer show that it is outdated
        if is_lost:
            note = "the checked commit is no longer in the mirror; starting again from the base"
            self._amend(note, tell="commit_lost", **_AFRESH)
        elif record.commit and (dropped := self._dropped(parents)):
            why = f"its commit contains work of {dropped} that it no longer comes after"
            if record.pushed:
                raise DroplineError(f"{why}, and is already pushed. {_ASK_AGAIN}")
            self._amend(f"{why}; starting again", tell="parent_dropped", **_AFRESH)
        commits = [record.base, record.merge, *parents.values()]
        merge = footing.joined(mirror, commits, record.id, self.line.config.author) if self.record.commit else ""
        is_news = bool(merge) and not mirror.contains(record.commit, merge)
        self._amend("", built_on=parents, merge=merge if is_news else self.record.merge)
        return True

    def start(self) -> Start:
        record, mirror = self.record, self.mirror
        if not record.commit or record.text:
            base = self._footing(record.built_on) if record.built_on else self._newest_base()
            return Start(base, (base,), base)
        other = record.merge
        if other == record.base:
            other = self._footing(record.built_on, self._newest_base())
        if other and mirror.contains(record.commit, other):
            self._amend("", merge="")
        if not self.record.merge:
            if (tip := self._branch_tip()) and tip != record.commit and mirror.contains(tip, record.commit):
                return Start(tip, (tip,), tip, after=record.commit)
            return Start(record.base, (record.commit,), record.commit)
        if mirror.repo.deliver == "base" and not footing.still_holds_base(mirror, other, record):
            raise DroplineError(
                f"the base was rewritten, and merging this work would bring back what was removed from it. {_ASK_AGAIN}"
            )
        merge = mirror.merge(record.commit, other)
        return Start(other, (record.commit, other), merge.tree, tuple(map(os.fsencode, merge.conflicts)))

    def _amend(self, note: str, **facts: object) -> None:
        self.record = self._save(note, **facts)

    def _can_be_had(self, record: Record) -> bool:
        if not self.mirror.has(record.commit):
            self.mirror.fetch(record.branch) if record.branch else self.mirror.fetch_base()
            return self.mirror.has(record.commit)
        return True

    def _dropped(self, parents: dict[str, str]) -> str:
        """A former parent whose commit is neither in the base nor under a present parent's."""
        for task_id, commit in self.record.built_on.items():
            if not self._has_landed(task_id) and not any(self.mirror.contains(tip, commit) for tip in parents.values()):
                return task_id
        return ""

    def _footing(self, parents: dict[str, str], *more: str) -> str:
        """A parent that has landed may have been squashed, so the base stands in for its commit."""
        landed = set(filter(self._has_landed, parents))
        commits = [
            *more,
            self._newest_base() if landed else "",
            *(parents[each] for each in parents if each not in landed),
        ]
        return footing.joined(self.mirror, commits, self.record.id, self.line.config.author)

    def _has_landed(self, task_id: str) -> bool:
        return (parent := self._load(task_id)) is not None and parent.has_landed

    def _branch_tip(self) -> str | None:
        """People may have pushed to the ticket's branch. If that cannot be seen now, `push` merges with it later."""
        with suppress(GitError):
            if self.record.pushed and self.mirror.repo.deliver != "base":
                return self.mirror.fetch(self.record.branch)
        return None

    def _newest_base(self) -> str:
        try:
            return self.mirror.fetch_base()
        except GitError as error:
            if not (known := self.mirror.known_base()):
                raise
            self._amend(f"{first_line(str(error))}; using the base as last fetched")
            return known
