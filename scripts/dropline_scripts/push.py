"""Push what was approved: one ticket of a repository at a time, and never taking a commit off a branch.

Moves: 6-approved to 7-pushed once the remote has the commit; to 3-routed after a conflict, a red merge, or where the
remote has changed so that the push would not be the reviewed change.
Each push is a process of its own, so that one repository's remote or checks delay no other's.
A ticket waits here until its parents are pushed. A drafted text goes through the outbox, and is pushed once sent.
After a crash: the remote is asked first, so nothing is pushed twice.
"""

import os
import time
import traceback
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from dataclasses import replace as altered
from functools import partial

from dropline import clock
from dropline.chains import standing
from dropline.channels.forge import PullRequest, open_pull_request
from dropline.errors import BadText, DroplineError, Transient, TryAt
from dropline.folders import APPROVED, PUSHED, ROUTED
from dropline.home import Place
from dropline.leaks import Leaks
from dropline.line import Line
from dropline.recall import privacy
from dropline.running import children
from dropline.running.script import Decision, Later, Script
from dropline.store import records
from dropline.store.task import Change, Task, first_line, trouble
from dropline.task.inputs import Input
from dropline.task.record import Origin, Record, thread_id
from dropline.work import texts
from dropline.work.delivery import Delivered, Delivery, Refused, Returned, Withdrawn
from dropline.workspace import git
from dropline.workspace.mirror import MOVED_ADVICE, Mirror, NotFound
from dropline.workspace.sandbox import open_sandbox
from dropline_triage import grants

_PARENT_SECONDS = 1.0
_DISK_SECONDS = 2.0
_ASKED_IN_PRIVATE = "It was asked for in a private message, which is not shown here."


@dataclass(frozen=True)
class _Pusher:
    pid: int
    pipe: int  # can be read once the process has ended
    place: Place


class Push(Script):
    name = "push"
    folders = (APPROVED,)
    exclusive = True

    def __init__(self, line: Line) -> None:
        super().__init__(line)
        self._pushers: dict[str, _Pusher] = {}  # by repository
        self._in_line: dict[str, dict[Place, None]] = defaultdict(dict)  # the files that wait for each of those

    @classmethod
    def preflight(cls, line: Line) -> None:
        git.program()
        if any(repo.deliver == "base" for repo in line.config.repos.values()):
            open_sandbox(line.config.sandbox)

    def consider(self, task: Task) -> Decision:
        record = task.record
        if record.grant and record.grant.repo in self._pushers:
            self._in_line[record.grant.repo][task.place] = None
            return None
        if record.not_before > time.time():
            return Later(record.not_before)
        if not record.grant or not (record.text or record.grant.repo in self.line.config.repos):
            advice = "Add it again, then move this file to 6-approved."
            return task.hold("repo", "its repo is no longer in dropline.yaml", advice)
        if not record.pushing and (reason := grants.lapsed(record, self.line.config)):
            return task.hold("grant", reason, grants.ADVICE, approved="", approved_by="")
        load = partial(records.load, self.line.home)
        if not record.pushing and (obstacle := standing.obstacle_to_push(record, load)):
            return self._watching(task, standing.waiting(task, obstacle) or Later(time.time() + _PARENT_SECONDS))
        if record.text:
            return self._watching(task, texts.delivery(self.line.home, task))
        destination = self.line.config.repos[record.grant.repo].destination(record.id)
        if destination != record.destination:
            return _redirected(task, destination)
        return self._start(task, record.grant.repo)

    def _start(self, task: Task, repo: str) -> Later | None:
        # Counted first, so that no crash or restart escapes `retries`.
        counted = self.line.ledger.apply(task.amend("", push_attempts=task.record.push_attempts + 1))
        if not counted:
            return Later(time.time() + 0.1)
        pipe, held_end = os.pipe()
        try:
            pid = children.fork("pusher", lambda: self._push(task, counted, repo), [pipe, *self.descriptors()])
        finally:
            os.close(held_end)
        os.set_blocking(pipe, False)
        self._pushers[repo] = _Pusher(pid, pipe, task.place)
        return None

    @property
    def busy(self) -> bool:
        return bool(self._pushers)

    def descriptors(self) -> list[int]:
        return [pusher.pipe for pusher in self._pushers.values()]

    def tick(self) -> float | None:
        for repo, pusher in list(self._pushers.items()):
            try:
                os.read(pusher.pipe, 1)
            except BlockingIOError:
                continue
            os.waitpid(pusher.pid, 0)
            os.close(self._pushers.pop(repo).pipe)
            # The runner takes these from the end. Its own file comes last, in case it must be tried again.
            waiting = [place for place in self._in_line.pop(repo, {}) if place != pusher.place]
            self.again += reversed([*waiting, pusher.place])
        return None

    def close(self) -> None:
        for pusher in self._pushers.values():
            os.waitpid(pusher.pid, 0)

    def _push(self, task: Task, counted: Record, repo: str) -> None:
        children.leave_stopping_to_parent()
        result: Delivered | Refused | Returned | Withdrawn | DroplineError
        try:
            result = Delivery(self.line, task, counted).run()
            if isinstance(result, Delivered) and self.line.config.repos[repo].deliver == "pr":
                result = altered(result, pull=self._open_pull(task, repo, result.branch))
        except DroplineError as error:
            result = error
        except OSError as error:
            result = TryAt(f"{error.strerror}: {error.filename}", time.time() + _DISK_SECONDS)
        except Exception as error:
            result = DroplineError(f"push crashed on this file: {error!r}\n{traceback.format_exc()}")
        if not isinstance(result, Withdrawn):
            with suppress(Transient, BadText, OSError):  # the file is still in 6-approved, and is looked at again
                saved = self.line.update(task.id, lambda now: self._after(now, counted.approved, result))
                if not saved and isinstance(result, Delivered) and (gone := records.load(self.line.home, task.id)):
                    self.line.ledger.amend(gone.changed(pushed=counted.approved, pushing=""), str(result))

    def _watching(self, task: Task, step: Change | Later) -> Decision:
        """What it waits for happens in no folder of this script's, so it must look again by itself."""
        if isinstance(step, Change):
            self.again.append(task.place)
        return step

    def _open_pull(self, task: Task, name: str, branch: str) -> Origin:
        config, record = self.line.config, task.record
        repo, leaks = config.repos[name], Leaks.of(config)
        is_private = bool(privacy.audience_of(record.origin, config))
        pull = PullRequest(
            record=record,
            branch=branch,
            base=Mirror(self.line.home, name, repo).base_branch(),
            title=first_line(record.changes[0]) if is_private and record.changes else leaks.blocked(task.title),
            request=_ASKED_IN_PRIVATE if is_private else leaks.blocked(task.words),
            draft=repo.review == "pr",
        )
        return open_pull_request(self.line, name, pull)

    def _after(self, task: Task, commit: str, result: object) -> Change | None:
        record, config = task.record, self.line.config
        is_still_approved = task.place.folder is APPROVED and record.approved == commit
        if isinstance(result, Delivered):
            facts: dict[str, object] = {"pushed": commit, "branch": result.branch, "pushing": "", "push_attempts": 0}
            if pull := result.pull:
                threads = dict.fromkeys([*record.threads, thread_id(pull.source, pull.thread)])
                facts |= {"pull": pull, "threads": tuple(threads)}
            if not is_still_approved:
                return task.amend(f"{result}; the file was moved too late to stop that", **facts)
            return task.move(PUSHED, str(result), **facts)
        if not is_still_approved:
            return None
        if isinstance(result, Refused):
            return task.hold(result.waiting, result.why, result.advice, approved="", approved_by="")
        if isinstance(result, Returned):
            return self._back_to_agent(task, result)
        if isinstance(result, TryAt):
            why, uncounted = first_line(str(result)), record.push_attempts - 1
            if why == record.reason:  # a machine may be away all night, and one log line says that
                return task.amend("", not_before=result.until, push_attempts=uncounted)
            return task.move(
                APPROVED, why, waiting="remote", reason=why, not_before=result.until, push_attempts=uncounted
            )
        if isinstance(result, Transient) and record.push_attempts <= config.retries:
            delay, why = config.retry_delay(record.push_attempts), first_line(str(result))
            text = trouble("Waiting: remote", str(result), "It will be tried again by itself.")
            note = f"{why}; trying again in {clock.span(delay)}"
            return task.move(APPROVED, note, waiting="remote", reason=why, trouble=text, not_before=time.time() + delay)
        if isinstance(result, NotFound):
            return task.hold("no_base", str(result), f"{MOVED_ADVICE} Then move this file to 6-approved.")
        return task.fail(str(result), "Fix that, then move this file to 6-approved, or run `dropline retry`.")

    def _back_to_agent(self, task: Task, result: Returned) -> Change:
        record = task.record
        facts: dict[str, object] = {"merge": result.tip, "approved": "", "approved_by": "", "push_attempts": 0}
        facts["returns"] = record.returns + 1
        if result.needs_agent:
            text = self.line.prompts.render("ticket/note_returned", why=result.why)
            facts["inputs"] = (*record.inputs, Input("system", "system", text, time.time()))
        if record.returns > self.line.config.retries:
            why = f"sent back {record.returns} times and still not delivered: {result.why}"
            return task.fail(why, "Move this file to 1-inbox to try again.", **facts)
        step = "back to the agent" if result.needs_agent else "it is merged and checked for a new review"
        return task.move(ROUTED, f"{first_line(result.why)}; {step}", **facts)


def _redirected(task: Task, destination: str) -> Change:
    """An approval is for one destination, so a new one needs another."""
    record = task.record
    why = f"it was approved for {record.destination}, but dropline.yaml now sends it to {destination}"
    facts = {"destination": destination, "review": record.review.replace(record.destination, destination, 1)}
    advice = "Move this file to 6-approved to push it there."
    return task.hold("destination", why, advice, shown=record.commit, approved="", **facts)
