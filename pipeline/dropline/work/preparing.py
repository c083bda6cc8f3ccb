"""Get a ticket's workspace ready for an attempt: go on in the one that is there, or lay out a new one.

A workspace is replaced only after its work has been saved among the ticket's commits.
"""

from collections.abc import Callable
from functools import partial

from msgspec.structs import replace

from dropline.chains import standing
from dropline.errors import DroplineError, Transient
from dropline.line import Line
from dropline.store import records
from dropline.store.task import first_line
from dropline.task.record import Record
from dropline.work import starting
from dropline.work.desk import Desk, Start
from dropline.work.judge import Judge
from dropline.work.landing import Landing
from dropline.work.site import Log, Site
from dropline.work.starting import NeedsPerson, Starting
from dropline.workspace import snapshots
from dropline.workspace.cell import Cell
from dropline.workspace.commits import Aside, TicketCommits
from dropline.workspace.git import GitError
from dropline.workspace.mirror import Refs, Unreachable

_AFRESH = {"commit": "", "review": "", "details": None, "merge": "", "approved": "", "heard": 0}


class Preparing:
    def __init__(
        self,
        line: Line,
        site: Site,
        desk: Desk,
        cell: Cell,
        record: Record,
        amend: Callable[..., Record],
        judge_for: Callable[[Start], Judge],
        log: Log,
    ) -> None:
        self.site = site
        self.desk = desk
        self.cell = cell
        self.record = record
        self.commits = site.commits
        self._save = amend
        self._judge_for = judge_for
        self._log = log
        self._load = partial(records.load, line.home)

    def prepare(self, start_from: str) -> Start:
        record, desk = self.record, self.desk
        refs = self._fetch()
        self.commits.create(like=refs.base_tip)
        parents = record.built_on if record.has_landed or record.text else standing.commits_for(record, self._load)
        kept = self._kept()
        if kept and (record.text or (kept.round == record.round and parents == record.built_on)):
            return kept
        if kept and not self._save_work(kept):
            desk.keep(kept := replace(kept, round=record.round, continues=True))
            return kept  # its change cannot be taken out, and only the agent can alter that
        self._bring_up_to_date(parents)
        start, asides = self._new_start(refs, start_from)
        if kept and _is_the_same(kept, start):
            desk.keep(start := replace(start, draft=kept.draft, copied=kept.copied))
            return start
        self._lay_out(start, asides)
        return start

    def _amend(self, note: str, **facts: object) -> None:
        self.record = self._save(note, **facts)

    def _fetch(self) -> Refs:
        try:
            return self.site.mirror.fetch(in_a_hurry=True)
        except Unreachable as error:
            if not (known := self.site.mirror.known()):
                raise
            self._amend(f"{first_line(str(error))}; using the base as last fetched")
            return known

    def _kept(self) -> Start | None:
        kept = self.desk.kept()
        if not kept or kept.after != self.record.commit:
            return None
        if self.commits.git("ls-tree", "-r", "-d", kept.checked_out, check=False).ok:
            return kept
        if self.site.mirror.heal():
            raise GitError("the mirror was damaged")
        if self.desk.is_saved:
            return None
        folder = self.desk.set_aside().relative_to(self.site.home.root)
        why = f"its agent was interrupted, and what it was working on top of is gone. Its files are in {folder}/repo"
        raise NeedsPerson("left_out", why, "Take what you need from there, then move this file to 1-inbox.")

    def _save_work(self, kept: Start) -> bool:
        if not self.desk.is_saved:
            judge = self._judge_for(kept)
            try:
                self.commits.save(judge.unfinished(judge.snapshot(), is_committed=False))
            except snapshots.UnusableChange:
                return False
            self.desk.note_saved()
        return True

    def _bring_up_to_date(self, parents: dict[str, str]) -> None:
        """Record what has changed under the ticket."""
        record, commits = self.record, self.commits
        if record.commit and not record.text and not commits.can_show(record.base, record.commit):
            self._recover()
        for parent_id, commit in parents.items():
            self._adopt(parent_id, commit)
        if parents == self.record.built_on:
            return
        record = self.record
        if record.pushed and (dropped := self._dropped(parents)):
            raise DroplineError(
                f"its commit contains work of {dropped} that it no longer comes after, and is already pushed. "
                "Reject this ticket, and ask again in a new file."
            )
        newer = [commit for commit in parents.values() if record.commit and not commits.contains(record.commit, commit)]
        self._amend("", built_on=parents, merge=record.merge or next(iter(newer), ""))

    def _recover(self) -> None:
        """Its own repository was deleted or damaged. What it pushed can still be had from the remote."""
        record, commits = self.record, self.commits
        if self.site.mirror.heal():
            raise GitError("the mirror was damaged")
        unfinished = commits.unfinished()
        if not unfinished.draft or not commits.can_show(unfinished.draft.old, unfinished.draft.new):
            commits.set_aside()
            commits.create(like=record.commit)
        if not commits.can_show(record.base, record.commit):
            self._amend("the checked commit is lost from state/commits; starting again", tell="commit_lost", **_AFRESH)

    def _adopt(self, parent_id: str, commit: str) -> None:
        parent = self._load(parent_id)
        theirs = TicketCommits(self.site.home, parent_id, self.site.mirror)
        if parent and parent.pushed == commit:
            self.commits.note("base", *theirs.noted("base"))
        elif not self.commits.adopt(theirs, commit):
            name = standing.name_of(parent) if parent else parent_id
            why = f"the commit of its parent {name}, or the history under that, is gone"
            raise NeedsPerson("base_rewritten", why, "Move that parent to 1-inbox first, and then this file.")

    def _dropped(self, parents: dict[str, str]) -> str:
        """A former parent whose commit is neither in the base nor under a present parent's."""
        for task_id, commit in self.record.built_on.items():
            parent = self._load(task_id)
            if task_id in parents or (parent and parent.has_landed):
                continue
            if not any(self.commits.contains(tip, commit) for tip in parents.values()):
                return task_id
        return ""

    def _new_start(self, refs: Refs, start_from: str) -> tuple[Start, tuple[Aside, ...]]:
        record, unfinished = self.record, self.commits.unfinished()
        if record.text:
            return Start(refs.base_tip, (refs.base_tip,), refs.base_tip, after=record.commit), ()
        choice = Starting(Landing(self.commits, record, refs, self._load, self.site.config.author))
        start = choice.start()
        self.commits.note("base", refs.base_tip)
        if start_from and record.grant and not record.commit and not unfinished.draft:
            start = starting.with_copy(start, self.site, start_from, record.grant)
            self._amend(f"starting from a copy of {start_from}, on top of {start.base}")
        start = choice.with_unfinished(start, unfinished)
        asides = choice.asides(start, unfinished)
        self.commits.save(replace(unfinished, asides=asides))
        return replace(start, after=record.commit, round=record.round, refs=refs.digest), asides

    def _lay_out(self, start: Start, asides: tuple[Aside, ...]) -> None:
        site, commits, head = self.site, self.commits, start.parents[0]
        open_round = self.record.open_round
        if open_round and open_round.claim:  # it was about a workspace that is gone, and must not vouch for the new one
            self._amend("", open_round=replace(open_round, claim=None))
        self.desk.forget()
        restored = {}
        for aside in asides:
            tree = commits.tree_with(start.checked_out, commits.touched(aside.patch.old, aside.patch.new))
            parent = commits.commit(start.checked_out, [head], "Checked out\n")
            restored[aside.what] = commits.commit(tree, [parent], "Left out\n")
        site.fill(self.desk.root, head, tree=start.checked_out, also=list(restored.values()), for_agent=True)
        if setup := site.set_up(self.cell, self._log):
            # Unchecked work or conflict markers may be what breaks it, and only the agent can fix those.
            if not setup.passed and not start.needs_commit and not start.draft:
                hint = "" if site.repo.setup_network else "\nIf it downloads packages, set `setup_network: true`."
                raise Transient(f"{setup}{hint}")
            snapshots.discount_setup(self.cell)
        snapshots.restore(self.cell, restored)
        self.desk.keep(start)
        self.desk.note_saved()


def _is_the_same(kept: Start, start: Start) -> bool:
    return (kept.base, kept.parents, kept.tree, kept.refs) == (start.base, start.parents, start.tree, start.refs)
