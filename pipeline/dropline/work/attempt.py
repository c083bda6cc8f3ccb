"""One attempt at a round, in a worker process: prepare, run the agent, check its work, and repair or conclude.

The process may be killed at any instant. The agent's claim is saved before it is checked, so an agent that has
finished is not run again.
"""

import math
import os
import time
import traceback
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import replace as altered
from functools import partial

from msgspec.structs import replace

from dropline import clock, fs, limits
from dropline.agents import registry
from dropline.agents.protocol import Assignment, Job
from dropline.chains import footing, naming
from dropline.config import Config
from dropline.config.settings import NO_REPO
from dropline.errors import BadText, DroplineError, Transient
from dropline.folders import WORKING
from dropline.leaks import Leaks
from dropline.line import Line
from dropline.money.fallbacks import models_in, with_model
from dropline.money.pauses import Paused
from dropline.money.purse import OverBudget, Purse
from dropline.recall import privacy
from dropline.recall.chain import Reader, Recall
from dropline.store import attachments, records
from dropline.store.logbook import Logbook
from dropline.store.task import Change, Task, first_line
from dropline.task import speech
from dropline.task.inputs import Input
from dropline.task.outcome import Outcome
from dropline.task.record import Record, Round
from dropline.task.wishes import Wishes, wishes_of
from dropline.text import ends_of, one_line, visible
from dropline.work import blank_repo, copied_start, drafts, endings, overlaps, previews, review, texts
from dropline.work.desk import Desk, Start
from dropline.work.endings import BaseBroken, Ending, Failed, Interrupted
from dropline.work.judge import Judge, Rejected, scopes_of
from dropline.work.review import Work
from dropline.work.site import Site
from dropline.work.starting import Starting
from dropline.workspace import snapshots
from dropline.workspace.git import GitError
from dropline.workspace.machine import Away
from dropline.workspace.sandbox import Sandbox
from dropline_prompts import PromptError, Prompts


class _Taken(BaseException):
    """A person has taken the ticket out of 4-working."""


class Attempt:
    def __init__(
        self, line: Line, task: Task, wishes: Wishes, model: str | None, sandbox: Sandbox, hold: tuple[int, ...]
    ) -> None:
        self.line = line
        self.title = task.title
        self.record = task.record
        self.wishes = wishes
        self.config = with_model(line.config, wishes.agent, model)
        if wishes.repo == NO_REPO:
            self.config = blank_repo.added_to(self.config, line.home)
        self.purse = Purse(line, models_in(self.config)[model] if model else None, [task.id], capped=True)
        self.site = Site(line.home, self.config, wishes.repo, sandbox, hold, machine=wishes.machine, claim=task.id)
        self.desk = Desk(line.home, task.id, self.site.machine)
        self.cell = self.site.cell(self.desk.root, self.config.agents[wishes.agent])
        self.book = Logbook(line.home, task.id)
        self._heard = len(self.record.inputs)

    @property
    def _round(self) -> Round:
        return self.record.open_round or Round()

    def run(self) -> None:
        with suppress(_Taken), closing(self.site.machine):
            self.book.log(f"== round {self.record.round}, attempt {self._round.attempts}, {clock.stamp()}\n")
            ending = self._ending()
            self._log_remarks()
            if isinstance(ending, Away):
                ending = Away(self.site.leaks.blocked(str(ending)), was_cut=ending.was_cut)
            if isinstance(ending, Failed | Interrupted):
                ending = altered(ending, why=self.site.leaks.blocked(ending.why))
            self._save(lambda task: self._conclusion(task, ending))
            self.book.log(f"\n== now in {self.record.folder}\n")
            if isinstance(ending, Work) or (
                isinstance(ending, Outcome) and ending.status in ("done", "answer", "nothing")
            ):
                self.desk.clear()
            if isinstance(ending, Work):
                overlaps.tell_each_other(self.line, self.record)

    def _ending(self) -> Ending:
        try:
            return self._work()
        except Paused as paused:
            return paused.pause
        except (OverBudget, footing.ParentsConflict, Away) as ending:
            return ending
        except GitError as error:
            if self.site.mirror.heal():
                return Interrupted("the mirror was damaged, and is fetched again", wait=False)
            return Interrupted(str(error))
        except Transient as error:
            return Interrupted(str(error))
        except (DroplineError, PromptError) as error:
            return Failed(str(error), "Mend that, then move this file to 1-inbox.")
        except OSError as error:
            return Interrupted(f"{error.strerror}: {error.filename}")
        except Exception as error:
            return Failed(
                f"work crashed on this file: {error!r}\n{traceback.format_exc()}", "This is a fault in Dropline."
            )

    def _work(self) -> Ending:
        record = self.record
        assert record.grant
        self.site.admit(self.wishes.agent)
        start = self._prepare()
        judge = Judge(
            self.site, self.desk, self.cell, start, record.grant, record.id, self.wishes.verify, self.book.log
        )
        while True:
            claim = self._round.claim or self._run_agent(start)
            if claim.status in ("question", "failed", "handback") or self.wishes.repo == NO_REPO:
                return claim
            wants_commit = claim.status == "done" or len(start.parents) > 1
            verdict = judge.examine(claim, self._message(claim, start)) if wants_commit else None
            if isinstance(verdict, Work):
                return previews.added_to(verdict, self.site, record.id, self.desk.clean_room, self.book.log)
            if verdict is None and not self._round.repairs:
                return claim
            if verdict is None:
                failure = next((said.text for said in reversed(self.record.inputs) if said.kind == "system"), "")
                verdict = Rejected(f"the agent withdrew its change after a failed check\n{failure}", True)
            elif self._round.repairs < self.config.repairs:
                self._send_back(verdict)
                continue
            ending = self._last_word(verdict, start)
            self._discard()
            return ending

    def _prepare(self) -> Start:
        mirror = self.site.mirror
        starting = Starting(self.line, mirror, self.record, self._amend)
        kept = self.desk.kept()
        if starting.bring_up_to_date(self.desk.forget):
            kept = None
        if kept and (self.record.text or kept.suits(self.record)) and mirror.has(kept.tree):
            return kept
        start = starting.start()
        if (theirs := self.wishes.start_from) and self.record.grant and not self.record.commit:
            start = copied_start.with_copy(start, self.site, theirs, self.record.grant)
            self._amend(f"starting from a copy of {theirs}, on top of {start.base}")
        if self._round.claim:  # it was about a workspace that is gone, and must not vouch for the new one
            self._save(lambda task: task.amend("", open_round=replace(self._round, claim=None)))
        self.desk.lay_out(mirror, start)
        if setup := self.site.set_up(self.cell, self.book.log):
            # Conflict markers may be what breaks it, and only the agent can remove those.
            if not setup.passed and not start.conflicts:
                hint = "" if self.site.repo.setup_network else "\nIf it downloads packages, set `setup_network: true`."
                raise Transient(f"{setup}{hint}")
            snapshots.discount_setup(self.cell)
        self.desk.keep(start)
        return start

    def _run_agent(self, start: Start) -> Outcome:
        record, repo = self.record, self.site.repo
        assert record.grant
        self._heard = len(record.inputs)
        news = [said for said in record.inputs[record.heard :] if said.kind != "agent"]
        earlier = tuple(said for said in record.inputs if said not in news)
        if len(start.parents) > 1:
            news.append(self._note("merged", conflicts=[one_line(os.fsdecode(path)) for path in start.conflicts]))
        if start.copied:
            news.append(self._note("copied"))
        if self.desk.begin_run():
            news.append(self._note("interrupted"))
        scopes = list(dict.fromkeys(scopes_of(record.grant, repo.scope)))
        folders = attachments.folders_for(self.line.home, record)
        cell, attached = self.site.machine.carry(
            self.cell, [path for each in folders for path in sorted(each.iterdir())]
        )
        assignment = Assignment(
            task_id=record.id,
            title=self.wishes.title,
            request=self.wishes.words,
            asked_by=record.asked_by,
            round=record.round,
            earlier=earlier,
            news=tuple(news),
            scope=scopes[0],
            wider_scopes=tuple(scope for scope in scopes[1:] if scope != ("**",)),
            protected=repo.protected,
            checks=tuple(filter(None, [repo.verify, self.wishes.verify])),
            recipients=texts.destination(record) if self.wishes.repo == NO_REPO else "",
            attachments=tuple(attached),
        )
        self.book.log(f"== agent: {record.ran}\n")
        deadline = time.monotonic() + self.config.timeout
        job = Job(
            assignment,
            cell,
            deadline,
            self.book.folder,
            self.line.prompts,
            self.book.log,
            self.purse.meter,
            self._listen,
            Recall(self.line.home, self.config, Reader(record.grant.repo, record)).look_up,
            lambda title, text: drafts.propose(self.line, record, *map(self.site.leaks.blocked, (title, text))),
            permit=self.purse.permit,
            report=self.purse.report,
        )
        claim = _bounded(registry.run(self.config, self.wishes.agent, job, self.purse), self.site.leaks)
        self._save(lambda task: task.amend("", open_round=replace(self._round, claim=claim, heard=self._heard)))
        self.desk.end_run()
        self._log_remarks()
        return claim

    def _amend(self, note: str, tell: str = "", **facts: object) -> Record:
        """`tell` names a note for the agent."""
        told = (self._note(tell),) if tell else ()
        self._save(lambda task: task.amend(note, inputs=(*task.record.inputs, *told), **facts))
        return self.record

    def _log_remarks(self) -> None:
        while self.site.remarks:
            self._save(partial(Task.amend, note=self.site.remarks.pop(0)))

    def _listen(self) -> list[Input]:
        inputs = saved.inputs if (saved := records.load(self.line.home, self.record.id)) else ()
        news, self._heard = inputs[self._heard :], max(self._heard, len(inputs))
        return list(news)

    def _send_back(self, verdict: Rejected) -> None:
        repairs = self._round.repairs + 1
        said = self._note("check_failed", why=verdict.why)
        note = f"{first_line(verdict.why)}; repair {repairs} of {self.config.repairs}"
        open_round = replace(self._round, claim=None, repairs=repairs)
        self._save(lambda task: task.amend(note, open_round=open_round, inputs=(*task.record.inputs, said)))

    def _discard(self) -> None:
        """The next round starts afresh, so what the agent was told about its change must be taken back."""
        self.desk.forget()
        if self._round.repairs:
            said = self._note("discarded")
            self._save(lambda task: task.amend("", inputs=(*task.record.inputs, said)))

    def _last_word(self, verdict: Rejected, start: Start) -> Failed | BaseBroken:
        if verdict.by_repository_check:
            self.book.log("\n== checking the untouched base\n")
            checks = self.site.check(start.base, self.desk.clean_room, self.book.log)
            if checks and not checks[-1].passed:
                return BaseBroken(str(checks[-1]), self.record.base)
        if not verdict.tree:
            return Failed(verdict.why)
        tried = self.site.leaks.blocked(
            self.site.mirror.diff(start.tree, verdict.tree).stdout[:99_000].decode("latin-1")
        )
        return Failed(verdict.why, f"{Failed('').advice}\n\n{review.describe_rejected(tried.encode('latin-1'))}")

    def _message(self, claim: Outcome, start: Start) -> str:
        asked = [said.text for said in self.record.inputs[self.record.heard :] if said.kind == "person"]
        subject = claim.subject or (speech.headline(asked[-1]) if asked and self.record.commit else "") or self.title
        if not claim.subject and len(start.parents) > 1:
            subject = f"Merge newer commits into task {self.record.id}"
        elif not claim.subject and privacy.audiences_in(self.record, self.config):
            subject = first_line(claim.summary)  # a commit has more readers than a private message
        return review.commit_message(
            self.record.id, self.site.leaks.blocked(subject), claim.summary, self.record.credits
        )

    def _note(self, kind: str, **values: object) -> Input:
        return Input("system", "system", self.line.prompts.render(f"ticket/note_{kind}", **values), time.time())

    def _conclusion(self, task: Task, ending: Ending) -> Change:
        task = altered(task, record=task.record.changed(**self.book.spending()))
        edited = ["the notes"] * bool(task.notes)
        try:
            edited += self.wishes.differences(wishes_of(task.document, task.record, self.config))
        except BadText:
            edited.append("the header")
        auto_approve = self.wishes.auto_approve and not edited and not task.record.steered
        if isinstance(ending, Work):
            overlaps.note(self.line.home, changed := task.record.changed(files=ending.files))
            task = altered(task, record=task.record.changed(overlaps=overlaps.found_for(self.line.home, changed)))
        parents = naming.names_of(self.line.home, task.record.built_on)
        change = endings.conclude(task, ending, self.config, auto_approve=auto_approve, parents=parents)
        return endings.with_warning(change, edited)

    def _save(self, decide: Callable[[Task], Change]) -> None:
        def if_still_ours(task: Task) -> Change | None:
            is_ours = task.record.worker == self.record.worker and task.record.open_round is not None
            return decide(task) if is_ours and task.place.folder is WORKING else None

        # An editor may have the file away while it saves, and a full disk may clear.
        for pause in (0.05, 0.1, 0.35, 1, *[2] * 150):
            try:
                if saved := self.line.update(self.record.id, if_still_ours, patience=math.inf):
                    self.record = saved
                    return
                if pause > 1:
                    break
            except OSError as error:
                if not fs.is_disk_fault(error):
                    raise
            time.sleep(pause)
        raise _Taken


def warm_up(config: Config) -> None:
    """Loaded once before forking, these cost a worker nothing. Each would cost it more than its sandbox's start."""
    for name in ("ticket/assignment", "ticket/input", "ticket/note_interrupted"):
        Prompts().load(name)
    Leaks.of(config).found_in("")
    registry.warm_up(config)


def rehearse(line: Line, sandbox: Sandbox) -> None:
    """Do what an attempt does first, and change nothing, so that a new process has copied those pages in time."""
    with suppress(Exception):  # the attempt meets the same fault, and reports it
        site = Site(line.home, line.config, line.config.default_repo, sandbox)
        site.cell(line.home.workspaces).walled()
        site.mirror.known_base()


def _bounded(claim: Outcome, leaks: Leaks) -> Outcome:
    texts = map(leaks.blocked, (claim.summary, claim.plan, claim.subject))
    summary, plan, subject = (visible(ends_of(text, limits.SHOWN_SUMMARY_CHARACTERS)) for text in texts)
    return Outcome(claim.status, summary, plan, one_line(subject))
