"""Get one approved commit onto its branch: as it is, or under a clean merge that has passed the checks again."""

import time
from dataclasses import dataclass
from pathlib import Path

from dropline import scope
from dropline.chains import footing
from dropline.errors import DroplineError, Transient, TryAt
from dropline.folders import APPROVED
from dropline.line import Line
from dropline.machines.settings import unknown
from dropline.store.logbook import Logbook
from dropline.store.task import Change, Task
from dropline.task.record import Origin, Record
from dropline.text import one_line, readable
from dropline.work.judge import scopes_of
from dropline.work.site import Site
from dropline.workspace import git
from dropline.workspace.machine import Away
from dropline.workspace.mirror import Mirror
from dropline.workspace.process import Finished
from dropline.workspace.sandbox import open_sandbox

_RACES = 5  # how often the branch may move between our look and our push
_MACHINE_SECONDS = 15
_ALLOW_IT = "Allow it and move this file to 6-approved, or reject it."
_DENIED = (b"Permission denied", b"Authentication failed", b"error: 403", b"error: 401", b"could not read Username")


@dataclass(frozen=True)
class Delivered:
    branch: str
    commit: str
    tip: str
    pull: Origin | None = None

    def __str__(self) -> str:
        return f"the remote has {self.commit} on {self.branch}" + (
            f", at {self.tip}" if self.tip != self.commit else ""
        )


@dataclass(frozen=True)
class Refused:
    waiting: str
    why: str
    advice: str


@dataclass(frozen=True)
class Returned:
    why: str
    tip: str


@dataclass(frozen=True)
class Withdrawn:
    """A person took the file out of 6-approved in time."""


class Delivery:
    def __init__(self, line: Line, record: Record, task_verify: str) -> None:
        assert record.grant
        self.line = line
        self.record = record
        self.grant = record.grant
        self.repo = line.config.repos[self.grant.repo]
        self.mirror = Mirror(line.home, self.grant.repo, self.repo)
        self.task_verify = "" if record.origin else task_verify

    def run(self) -> Delivered | Refused | Returned | Withdrawn:
        """Raises `Transient` if the remote cannot be reached, and `DroplineError` if it says no."""
        try:
            return self._deliver()
        except git.GitError:
            if not self.mirror.heal():
                raise
            return self._deliver()

    def _deliver(self) -> Delivered | Refused | Returned | Withdrawn:
        commit, mirror = self.record.approved, self.mirror
        branch = mirror.base_branch() if self.repo.deliver == "base" else f"dropline/{self.record.id}"
        tip = self._tip_of(branch)
        races = 0
        while not (tip and mirror.contains(tip, commit)):
            if self.record.push_attempts > self.line.config.retries + 1:
                raise DroplineError(f"gave up after {self.record.push_attempts - 1} interrupted attempts to push")
            if (races := races + 1) > _RACES:
                raise Transient(f"{branch} on the remote does not hold the commit after {_RACES} pushes")
            head = self._refusal(tip) or self._head_on(tip, branch)
            if not isinstance(head, str):
                return head
            if not self._announce(head, branch):
                return Withdrawn()
            pushed = mirror.push(head, branch)
            # Servers word a lost race in many ways, but the branch has always moved.
            before, tip = tip, self._tip_of(branch)
            if not pushed.ok and tip == before:
                raise self._failure(pushed, branch)
        return Delivered(branch, commit, tip)

    def _tip_of(self, branch: str) -> str | None:
        return self.mirror.fetch_base() if self.repo.deliver == "base" else self.mirror.fetch(branch)

    def _refusal(self, tip: str | None) -> Refused | None:
        record, mirror = self.record, self.mirror
        again = "Move this file to 1-inbox to have the work done again."
        if not mirror.has(record.approved):
            return Refused("commit_lost", "the approved commit is no longer in the mirror under state/", again)
        if fault := self._beyond_grant(record.base, record.approved):
            return Refused("grant", f"the configuration no longer allows this change: {fault}", _ALLOW_IT)
        if self.repo.deliver == "base" and tip and not footing.still_holds_base(mirror, tip, record):
            why = "the base was rewritten, and this commit would bring back what was removed from it"
            return Refused("base_rewritten", why, "Reject this ticket, and ask again in a new file.")
        return None

    def _beyond_grant(self, old: str, new: str) -> str:
        scopes = scopes_of(self.grant, self.repo.scope)
        return next(iter(scope.violations(self.mirror.touched(old, new), scopes, self.repo.protected)), "")

    def _head_on(self, tip: str | None, branch: str) -> str | Returned | Refused:
        """What to push so that the branch gains the commit and loses nothing."""
        head = commit = self.record.approved
        if tip and not self.mirror.contains(commit, tip):
            merge = self.mirror.merge(tip, commit)
            if merge.conflicts:
                return Returned(f"it conflicts with {branch} in {one_line(', '.join(merge.conflicts))}", tip)
            # A merge follows renames, so it can carry the change to a path that was never granted.
            if self.repo.deliver == "base" and (fault := self._beyond_grant(tip, merge.tree)):
                return Refused("grant", f"merged with {branch}, the change goes too far: {fault}", _ALLOW_IT)
            message = f"Merge task {self.record.id} into {branch}\n\nDropline-Task: {self.record.id}\n"
            head = self.mirror.commit(merge.tree, (tip, commit), message, self.line.config.author)
        if tip and (head != commit or self.repo.deliver == "base"):
            return self._checked(head, tip, branch)
        return head

    def _checked(self, head: str, tip: str, branch: str) -> str | Returned | Refused:
        """On the machine that did the work, whose toolchain the checks may need."""
        home, config, claim = self.line.home, self.line.config, f"{self.record.id}.merge"
        if (machine := self.record.machine) and (problem := unknown(machine, config)):
            return Refused("machine", f"the merge cannot be checked: {problem}", "Then move this file to 6-approved.")
        site = Site(home, config, self.grant.repo, open_sandbox(config.sandbox), machine=machine, claim=claim)
        try:
            return self._checked_at(site, home.workspaces / claim, head, tip, branch)
        except Away as away:
            raise TryAt(str(away), time.time() + _MACHINE_SECONDS) from None
        finally:
            site.machine.close()

    def _checked_at(self, site: Site, room: Path, head: str, tip: str, branch: str) -> str | Returned | Refused:
        log = Logbook(self.line.home, self.record.id).log
        checks = site.check(head, room, log, self.task_verify)
        if not checks or checks[-1].passed:
            return head
        if (alone := site.check(tip, room, log)) and not alone[-1].passed:
            why = f"the repository's check fails on {branch} without this change too: {alone[-1]}"
            return Refused("base_broken", why, "Mend that, then move this file to 6-approved.")
        return Returned(f"merged with {branch}, {checks[-1]}", tip)

    def _announce(self, head: str, branch: str) -> bool:
        """Note the attempt first. This is also the last moment at which a person can withdraw the approval."""

        def if_approved(task: Task) -> Change | None:
            if task.place.folder is not APPROVED or task.record.approved != self.record.approved:
                return None
            return task.amend(f"pushing {head} to {branch}", pushing=head)

        return self.line.update(self.record.id, if_approved) is not None

    def _failure(self, pushed: Finished, branch: str) -> DroplineError:
        if b"[remote rejected]" in pushed.stdout or any(sign in pushed.stderr for sign in _DENIED):
            said = readable(pushed.stdout + pushed.stderr)[-4000:]
            cause = next((row.rpartition("\t")[2] for row in said.split("\n") if row.startswith("!")), "access denied")
            return DroplineError(f"the remote rejected the push to {branch}: {cause}\n{said}")
        return git.failure(f"pushing to {self.repo.url}", pushed)
