"""Get one approved commit onto its branch: as it is, or under a clean merge that has passed the checks again."""

import re
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from dropline import git, scope
from dropline.config.core import machine_problem
from dropline.git.commits import CannotSign, TicketCommits
from dropline.git.mirror import Mirror, NoBase, Refs, Unreachable
from dropline.home import APPROVED
from dropline.programs import Finished
from dropline.sandbox.selection import open_sandbox
from dropline.sandbox.workspace import MachineUnavailable
from dropline.store import records
from dropline.store.logbook import Logbook
from dropline.store.store import Store
from dropline.task import delivery_transitions, restore_transitions
from dropline.task.change import Change, Task
from dropline.task.record import Origin, Record
from dropline.task.states import WaitReason
from dropline.util.errors import DroplineError, Transient, TryAt
from dropline.util.text import one_line, readable
from dropline.work import checks
from dropline.work.checks import CannotCheck, under_filters
from dropline.work.codebase import Codebase
from dropline.work.landing import TRAILER, Landing, Objection

_RACES = 5  # how often the branch may move between our look and our push
_MACHINE_SECONDS = 15
_OUTAGE_BACKOFF = 3  # as after this many failures
_ALLOW_IT = "Allow it and move this file to 6-approved, have it changed with notes in 1-inbox, or reject it."
_SQUASH_IT = "Set `squash: true` for this repository"
_HINTS = {
    r"sign(ed)?[- ]?off|\bDCO\b": "Set `signoff: true` for this repository, and `author`",
    r"unsigned|signature|\bsigned\b|\bgpg\b|unverified commit": "Set `sign: true` for this repository",
    r"cannot lock ref|refname conflict|exists; cannot create|branch name|ref name": "Choose another `branch`",
    r"merge commits|linear history|(one|single) commit": _SQUASH_IT,
    r"\b(author|committer|e-?mail)\b": "Set `author` to someone whom the remote knows",
    r"protected branch|pull request|merge request": "Set `deliver: pr` or `deliver: branch` for this repository",
}
_REMOTE_PREFIX = re.compile(r"^remote:\s*(error:)?")
_DENIED = (b"Permission denied", b"Authentication failed", b"error: 403", b"error: 401", b"could not read Username")


@dataclass(frozen=True)
class Delivered:
    branch: str
    commit: str
    tip: str
    is_own: bool  # the branch is the ticket's, and not the base
    pull: Origin | None = None

    def __str__(self) -> str:
        return f"the remote has {self.commit} on {self.branch}" + (
            f", at {self.tip}" if self.tip != self.commit else ""
        )


@dataclass(frozen=True)
class Refused:
    waiting: WaitReason
    why: str
    advice: str


@dataclass(frozen=True)
class Returned:
    why: str
    tip: str
    needs_agent: bool = True
    conflicts: tuple[str, ...] = ()


class PushRejected(DroplineError):
    """In the remote's own words."""

    def __init__(self, branch: str, said: str) -> None:
        rows = said.split("\n")
        verdict = next((row.rpartition("\t")[2] for row in rows if row.startswith("!")), "access denied")
        # A hook's own words, which lists show with the first line.
        reasons = [_REMOTE_PREFIX.sub("", row) for row in rows if row.startswith("remote:")]
        cause = f"{one_line(' '.join(reasons))} {verdict}".lstrip()
        super().__init__(f"the remote rejected the push to {branch}: {cause}\n{said}")
        # A branch may be named after a task's title, and a repository anything.
        words = re.sub(rf"\S*[/@]{re.escape(branch)}\S*|(?<!\S)['\"]?{re.escape(branch)}(?!\w)|\S+://\S+", " ", said)
        words = re.sub(r"(?m)^(To |error: failed to push ).*", "", words)
        # The setting that would satisfy it, where its words tell.
        self.hint = next((hint for signs, hint in _HINTS.items() if re.search(signs, words, re.IGNORECASE)), "")


@dataclass(frozen=True)
class Withdrawn:
    """A person took the file out of 6-approved in time."""


class Delivery:
    def __init__(self, store: Store, task: Task, record: Record) -> None:
        assert record.grant
        self.store = store
        self.record = record
        self.grant = record.grant
        self.repo = store.config.repos[self.grant.repo]
        self.mirror = Mirror(store.home, self.grant.repo, self.repo, store.config.stall)
        self.mirror.use_base(self.grant.base)
        self.commits = TicketCommits(store.home, record.id, self.mirror)
        self.task_verify = "" if record.origin else task.document.header.first("verify")
        self._task = task

    def run(self) -> Delivered | Refused | Returned | Withdrawn:
        """Raises `Transient` if the remote cannot be reached, and `DroplineError` if it says no."""
        try:
            return self._deliver()
        except CannotSign as error:
            return Refused(WaitReason.SIGNING, str(error), "Unlock your key, then move this file to 6-approved.")
        except NoBase as error:
            advice = "Then move this file to 6-approved. If the history is new, move it to 1-inbox to have it rebuilt."
            return Refused(WaitReason.NO_BASE, str(error), advice)
        except git.GitError as error:
            if isinstance(error, Unreachable) or not self.mirror.heal():
                raise
        return self._deliver()

    def _deliver(self) -> Delivered | Refused | Returned | Withdrawn:
        commit = self.record.delivery.approved
        landing = self._look(self.mirror.fetch())
        self.commits.note("approved", commit)
        races = 0
        while not (landing.tip and self.commits.contains(landing.tip, commit)):
            if self.record.delivery.attempts > self.store.config.retries + 1:
                raise DroplineError(f"gave up after {self.record.delivery.attempts - 1} interrupted attempts to push")
            races += 1
            if races > _RACES:
                raise Transient(f"{landing.branch} on the remote does not hold the commit after {_RACES} pushes")
            head = self._head_for(landing)
            if not isinstance(head, str):
                return head
            if not self._announce(head, landing.branch):
                return Withdrawn()
            pushed = self.commits.push(head, landing.branch, landing.tip)
            # Servers word a lost race in many ways, but the branch has always moved.
            before, landing = landing, self._look(self.mirror.fetch())
            if not pushed.ok and landing.tip == before.tip:
                failure = self._failure(pushed, landing.branch)
                if head != commit and isinstance(failure, PushRejected) and failure.hint == _SQUASH_IT:
                    self.commits.note("unmergeable", commit)
                    if objection := landing.unfit(commit):
                        return self._new_review(objection)
                raise failure
        return Delivered(landing.branch, commit, landing.tip, self.repo.deliver != "base")

    def _look(self, refs: Refs) -> Landing:
        self.commits.create(like=refs.base_tip)
        return Landing(
            self.commits, self.record, refs, partial(records.load, self.store.home), self.store.config.author
        )

    def _head_for(self, landing: Landing) -> str | Returned | Refused:
        """What to push so that the branch gains the reviewed change and nothing else."""
        record, commits, tip, branch = self.record, self.commits, landing.tip, landing.branch
        if refusal := self._refusal(landing):
            return refusal
        head = record.delivery.approved
        if tip and not commits.contains(head, tip):
            merge = commits.merge(tip, head)
            if merge.conflicts:
                return Returned(
                    f"it conflicts with {branch} in {one_line(', '.join(merge.conflicts))}",
                    tip,
                    conflicts=merge.conflicts,
                )
            # A merge follows renames, so it can carry the change to a path that was never granted.
            if self.repo.deliver == "base" and (fault := self._not_allowed(tip, merge.tree, landing)):
                return Refused(WaitReason.GRANT, f"merged with {branch}, the change goes too far: {fault}", _ALLOW_IT)
            message = f"Merge task {record.id} into {branch}\n\n{TRAILER}: {record.id}\n"
            head = commits.make(merge.tree, (tip, head), message, self.store.config.author)
        if self.repo.deliver != "base" and (conflicts := landing.conflicts_with_base(head)):
            why = f"it conflicts with {landing.refs.base} in {one_line(', '.join(conflicts))}"
            return Returned(why, landing.refs.base_tip, conflicts=conflicts)
        if objection := landing.objection(head):
            return self._new_review(objection)
        if tip and (head != record.delivery.approved or self.repo.deliver == "base"):
            return self._checked(head, tip, branch)
        return head

    def _refusal(self, landing: Landing) -> Refused | Returned | None:
        record = self.record
        if not self.commits.can_show(record.code.base, record.delivery.approved):
            if self.mirror.heal():
                raise git.GitError("the mirror was damaged")
            advice = "Restore it from a backup, or move this file to 1-inbox to have the work done again."
            return Refused(
                WaitReason.COMMIT_LOST, f"the approved commit is lost from state/commits/{record.id}.git", advice
            )
        if objection := landing.unknown_work():
            return self._new_review(objection)
        if record.restored:
            return Refused(WaitReason.RESTORED, restore_transitions.NOT_ON_REMOTE, restore_transitions.APPROVE_AGAIN)
        if objection := landing.removed_history(record.delivery.approved):  # first, as a merge needs that history
            return self._new_review(objection)
        if objection := landing.unfit(record.delivery.approved):
            return self._new_review(objection)
        if fault := self._not_allowed(record.code.base, record.delivery.approved, landing):
            return Refused(WaitReason.GRANT, f"this change is no longer allowed: {fault}", _ALLOW_IT)
        return None

    def _not_allowed(self, old: str, new: str, landing: Landing) -> str:
        touched = self.commits.touched(old, new)
        faults = scope.violations(touched, self.grant.scopes(self.repo.scope), self.repo.protected)
        faults += under_filters(self.commits, [landing.refs.base_tip, new], touched)
        return next(iter(faults), "")

    def _new_review(self, objection: Objection) -> Refused | Returned:
        if objection.kind == "landed":
            advice = (
                "That happens when a backup is restored. If the work is done, move this file to archive/. "
                "To push this commit as well, move it to 6-approved."
            )
            return Refused(WaitReason.LANDED, objection.why, advice)
        subject = git.word(self.commits.git("cat-file", "commit", self.record.code.commit)).split("\n\n")[1]
        self.commits.save(replace(self.commits.unfinished(), recheck=None, caution=objection.why))
        self.commits.spare_agent(self._task, "" if objection.kind == "differs" else subject)
        if objection.kind != "rewritten":
            return Returned(objection.why, objection.tip, needs_agent=False)
        advice = (
            "Pushing it would bring back what was removed. Its change is kept, and is shown below. "
            "Move this file to 1-inbox to have it rebuilt on the new history, for a new review."
        )
        return Refused(WaitReason.BASE_REWRITTEN, objection.why, advice)

    def _checked(self, head: str, tip: str, branch: str) -> str | Returned | Refused:
        """On the machine that did the work, whose toolchain the checks may need."""
        home, config, workspace_name = self.store.home, self.store.config, f"{self.record.id}.merge"
        if (machine := self.record.rounds.machine) and (problem := machine_problem(machine, config)):
            return Refused(
                WaitReason.MACHINE, f"the merge cannot be checked: {problem}", "Then move this file to 6-approved."
            )
        codebase = Codebase(
            home, config, self.grant.repo, open_sandbox(config.sandbox), machine=machine, claim=workspace_name
        )
        codebase.mirror.use_base(self.grant.base)
        try:
            return self._checked_at(codebase, home.workspaces / workspace_name, head, tip, branch)
        except MachineUnavailable as away:
            raise TryAt(str(away), time.time() + _MACHINE_SECONDS) from None
        except CannotCheck as error:
            delay = max(config.retry_delay(_OUTAGE_BACKOFF), 1)
            raise TryAt(f"the merge cannot be checked now: {error}", time.time() + delay) from None
        finally:
            codebase.close()

    def _checked_at(self, codebase: Codebase, room: Path, head: str, tip: str, branch: str) -> str | Returned | Refused:
        log = Logbook(self.store.home, self.record.id).log
        judgement = checks.check_merge(codebase, head, tip, room, log, self.task_verify, self.record.id)
        if not judgement.failure:
            return head
        if judgement.may_be_the_base and (alone := checks.base_failure(codebase, tip, room, log)):
            why = f"the repository's check fails on {branch} without this change too: {alone}"
            return Refused(WaitReason.BASE_BROKEN, why, "Fix that, then move this file to 6-approved.")
        return Returned(f"merged with {branch}, {judgement.failure}", tip)

    def _announce(self, head: str, branch: str) -> bool:
        """Note the attempt first. This is also the last moment at which a person can withdraw the approval."""

        def if_approved(task: Task) -> Change | None:
            if task.place.folder is not APPROVED or task.record.delivery.approved != self.record.delivery.approved:
                return None
            if task.has_edited_diff:
                return None
            return delivery_transitions.begin_push(task, head, f"pushing {head} to {branch}")

        return self.store.update(self.record.id, if_approved) is not None

    def _failure(self, pushed: Finished, branch: str) -> DroplineError:
        if b".lock': File exists" in pushed.stderr:  # most often by a push that is under way
            advice = "If no git is running there, delete the lock"
            return Transient(f"{branch} is locked on the remote. {advice}\n{git.complaint(pushed)}")
        if b"[remote rejected]" in pushed.stdout or any(sign in pushed.stderr for sign in _DENIED):
            self.commits.note("refused", self.record.delivery.approved)
            return PushRejected(branch, f"{readable(pushed.stdout)}{git.complaint(pushed)}"[-4000:])
        return git.failure(f"pushing to {self.repo.url}", pushed, Unreachable)
