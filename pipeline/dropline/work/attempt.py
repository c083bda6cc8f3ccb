"""One attempt at a round, in a worker process: prepare, run the agent, check its work, and repair or conclude.

The process may be killed at any instant. The agent's result is saved before it is checked, so an agent that has
finished is not run again.
"""

import math
import time
import traceback
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import replace as with_fields
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from dropline.agents import base
from dropline.agents.job import Assignment, Job
from dropline.config import Config
from dropline.config.core import NO_REPO
from dropline.git import GitError
from dropline.git.commits import CannotSign, Recheck, Submitted, Unfinished
from dropline.git.mirror import MOVED_ADVICE, NoBase, NotFound, Unreachable
from dropline.home import DONE, WORKING
from dropline.leaks import Leaks
from dropline.llm.breaker import Paused, models_in, with_model
from dropline.llm.budget import BudgetGuard, OverBudget
from dropline.sandbox import snapshots, toolchain
from dropline.sandbox.base import Sandbox
from dropline.sandbox.services import ServiceFailed
from dropline.sandbox.snapshots import Snapshot
from dropline.sandbox.workspace import MachineUnavailable, Workspace
from dropline.store import dependencies, feedback, lessons, privacy, records, tasks
from dropline.store.history import Reader, Recall
from dropline.store.logbook import Logbook
from dropline.store.store import Store
from dropline.task import plan_transitions, transitions
from dropline.task.change import Change, Task, first_line
from dropline.task.document import digest
from dropline.task.layout import link
from dropline.task.lessons import note_given
from dropline.task.record import Input, Outcome, Record, Round
from dropline.task.request import TaskOptions, options_of
from dropline.task.review import Uncommitted
from dropline.task.states import Failure, WaitReason
from dropline.util import clock, fs, limits
from dropline.util.errors import BadText, DroplineError, Transient
from dropline.util.text import ends_of, one_line, visible
from dropline.work import briefing, checks, critic, drafts, messages, overlaps, screenshots
from dropline.work.base_commit import NeedsPerson, Start
from dropline.work.checks import Candidate, CannotCheck, Rejected
from dropline.work.codebase import Codebase
from dropline.work.collect import Collector
from dropline.work.planner import Planner, Refused, check_answer, redacted
from dropline.work.prepare import Preparer, WorkspaceState, with_blank_repo
from dropline.work.results import BaseBroken, Ending, Failed, Held, Interrupted, Unchecked, conclude
from dropline.work.review import Work
from dropline_prompts import PromptError, Prompts


class _FileTaken(BaseException):
    """A person has taken the ticket out of 4-working."""


class Attempt:
    def __init__(
        self, store: Store, task: Task, options: TaskOptions, model: str | None, sandbox: Sandbox, hold: tuple[int, ...]
    ) -> None:
        self.store = store
        self.title = task.title
        self._earlier_plan = task.plan_text
        self.record = task.record
        self.options = options
        self.config = with_model(store.config, options.agent, model)
        if options.repo == NO_REPO:
            self.config = with_blank_repo(self.config, store.home)
        self.budget = BudgetGuard(store, models_in(self.config)[model] if model else None, [task.id], capped=True)
        self.codebase = Codebase(
            store.home, self.config, options.repo, sandbox, hold, machine=options.machine, claim=task.id
        )
        self.workspace = self.codebase.workspace(store.home.workspaces / task.id, self.config.agents[options.agent])
        self.state = WorkspaceState(self.workspace)
        self.logbook = Logbook(store.home, task.id)
        self._inputs_read = len(self.record.inputs)
        self._collector: Collector | None = None  # once the workspace is ready
        self._snapshot: Snapshot | None = None  # unless the agent has run since
        self._uncommitted: Uncommitted | None = None  # to be shown in the file
        self._check_output: Path | None = None  # of the check that the agent is to repair
        self._objected: tuple[str, Work] | None = None  # the agent's tree that the critic sent back, and its commit
        self._conflicts: overlaps.FindConflicts = lambda other: ()  # once it has a commit
        self._failures: list[str] = []  # of the checks, for `learn`
        self._lessons: tuple[str, ...] | None = None  # once an agent has been given them
        self._critic = critic.Critic(store, self.codebase, self.workspace.root / "critic", self.record)

    @property
    def _round(self) -> Round:
        return self.record.rounds.open or Round()

    @property
    def _submitted(self) -> Submitted | None:
        return self.codebase.commits.unfinished().submitted_on(self.record.code.commit)

    @property
    def _is_by_hand(self) -> bool:
        """A person's commits are being checked, and no agent has run on them."""
        submitted = self._submitted
        return submitted is not None and submitted.result == self._round.claim

    def _remakes_submission(self, result: Outcome) -> bool:
        """A person's checked commits are made again, as on a newer base."""
        earlier = self.record.code.details
        return earlier is not None and earlier.is_submitted and earlier.summary == result.summary

    def run(self) -> None:
        with suppress(_FileTaken), closing(self.codebase):
            self.logbook.log(f"== round {self.record.rounds.number}, attempt {self._round.attempts}, {clock.stamp()}\n")
            ending = self._ending()
            self._keep_work(ending)
            self._log_remarks()
            if isinstance(ending, MachineUnavailable):
                ending = MachineUnavailable(self.codebase.leaks.blocked(str(ending)), was_cut=ending.was_cut)
            if isinstance(ending, Failed | Held | Interrupted | Unchecked):
                ending = with_fields(ending, why=self.codebase.leaks.blocked(ending.why))
            if isinstance(ending, OverBudget) and ending.plan:
                self._hold_plan(ending)
            if isinstance(ending, Work):
                self._conflicts = overlaps.finder(self.store.home, self.codebase.commits, ending.commit)
            self._save(lambda task: self._conclusion(task, ending))
            self.logbook.log(f"\n== now in {self.record.folder}\n")
            is_over = isinstance(ending, Outcome) and ending.status in ("done", "answer", "nothing", "split")
            if isinstance(ending, Work) or (is_over and (self.state.is_saved or self.options.repo == NO_REPO)):
                self.state.clear()
            if isinstance(ending, Work):
                overlaps.tell_each_other(self.store, self.record, self._conflicts)

    def _hold_plan(self, spent: OverBudget) -> None:
        """Its parts share one budget, so one move of the plan's file releases them all."""
        hold = partial(plan_transitions.hold_plan_over_budget, cause=str(spent), files=spent.files)
        self.store.update(spent.plan, hold, timeout=math.inf)

    def _ending(self) -> Ending:
        try:
            return self._work_with_sound_mirror()
        except Paused as paused:
            return paused.pause
        except (OverBudget, MachineUnavailable) as ending:
            return ending
        except NeedsPerson as error:
            return Held(error.waiting, str(error), error.advice)
        except ServiceFailed as error:
            return Held(WaitReason.BASE_BROKEN, str(error), "Once `dropline doctor` passes, move this file to 1-inbox.")
        except CannotSign as error:
            advice = "Its work is kept. Once `dropline doctor` passes, move this file to 1-inbox. No agent will run."
            return Held(WaitReason.SIGNING, str(error), advice)
        except NoBase as error:
            return Held(WaitReason.NO_BASE, str(error), "Then move this file to 1-inbox.")
        except (Transient, OSError) as error:
            return self._after_fault(error)
        except (DroplineError, PromptError) as error:
            return Failed(str(error), "Fix that, then move this file to 1-inbox.")
        except Exception as error:
            return Failed(
                f"work crashed on this file: {error!r}\n{traceback.format_exc()}", "This is a fault in Dropline."
            )

    def _after_fault(self, error: Transient | OSError) -> Ending:
        why = f"{error.strerror}: {error.filename}" if isinstance(error, OSError) else str(error)
        is_disk_full = "No space left" in why or "quota exceeded" in why
        if self._round.claim and (isinstance(error, CannotCheck) or is_disk_full):
            return Unchecked(why)
        if isinstance(error, NotFound) and self._round.attempts > self.config.retries:
            return Held(WaitReason.NO_BASE, why, f"{MOVED_ADVICE} Then move this file to 1-inbox.")
        return Interrupted(why)

    def _work_with_sound_mirror(self) -> Ending:
        try:
            return self._work()
        except GitError as error:
            if isinstance(error, Unreachable) or not self.codebase.mirror.heal():
                raise
        self.logbook.log("== the mirror was damaged, and is fetched again\n")
        return self._work()

    def _work(self) -> Ending:
        self.codebase.admit(self.options.agent)
        if self.record.plan and self.options.split is False:
            self._save(lambda task: plan_transitions.without_plan(task, now=time.time()))
        if self.options.split or self.record.plan:
            return self._plan()
        preparer = Preparer(self.store, self.codebase, self.workspace, self.record, self._save, self.logbook.log)
        start = preparer.prepare(self.options.start_from)
        collector = self._collector = Collector(self.codebase, self.workspace, start, self.record.id)
        self._resume_result(collector.start)
        while True:
            result = self._round.claim or self._run_agent(collector.start)
            if result.status == "split":
                may_split = briefing.may_split(self.record, self.options)
                return self._plan() if may_split else with_fields(result, status="handback")
            if result.status in ("question", "failed", "handback") or self.options.repo == NO_REPO:
                return result
            checked = self._examine(collector, result)
            if isinstance(checked, Work):
                if self._sends_back(checked):
                    continue
                room = checks.clean_room_of(self.workspace)
                return screenshots.added_to(checked, self.codebase, self.record.id, room, self.logbook.log)
            if checked is None:
                return self._without_change(collector, result)
            if not self._is_by_hand:
                self._failures.append(self.codebase.leaks.blocked(checked.why))
            if self._round.repairs >= self.config.repairs or self._is_by_hand:
                return self._after_last_repair(checked, collector.start)
            self._keep_work(None)  # the agent may withdraw it
            self._start_repair(checked)

    def _plan(self) -> Ending:
        """The round's result is a plan. One that code refuses goes back as a repair."""
        self._keep_work(None)
        agent, log = self.config.agents[self.options.agent], self.logbook.log
        with closing(Planner(self.codebase, self.workspace.root / "split", agent, self._earlier_plan, log)) as planner:
            while True:
                try:
                    claim = self._round.claim
                    result = claim if claim and (claim.tasks or claim.status != "split") else self._run_planner(planner)
                    return check_answer(result, self.record, [self.title, self.options.words], self.codebase.repo.scope)
                except Refused as refusal:
                    why = self.codebase.leaks.blocked(str(refusal))
                if self._round.repairs >= self.config.repairs:
                    advice = "Add notes if that would help, then move this file to 1-inbox."
                    return Failed(f"its plan was refused: {why}", advice, Failure.CHECK)
                said = [Input.from_system(self.store.prompts.render("split/notes", note="refused", why=why))]
                self._save(partial(transitions.start_repair, cause=why, told=said, most_repairs=self.config.repairs))

    def _run_planner(self, planner: Planner) -> Outcome:
        self._inputs_read = len(self.record.inputs)
        with planner.room(self.record, self._attachments()) as (workspace, attached):
            self.logbook.log(f"== planner: {self.record.rounds.ran}\n")
            job = planner.as_its_job(self._job(with_fields(self._assignment(), attachments=tuple(attached)), workspace))
            result = planner.answer(base.run_agent(self.config, self.options.agent, job, self.budget))
        result = _redacted(result, self.codebase.leaks)
        self._save(lambda task: transitions.save_result(task, result, self._inputs_read))
        return result

    def _resume_result(self, start: Start) -> None:
        """Finished work that only needs its checks again costs no agent run, unless something new has been said."""
        recheck = self.codebase.commits.unfinished().recheck
        if not recheck or self._round.claim or start.conflicts or start.unmarked:
            return
        if (recheck.request, recheck.inputs_read) == (digest(self.options.words), len(self.record.inputs)):
            is_submitted = self._submitted is not None and self._submitted.result == recheck.result
            ran = "no agent" if is_submitted or self._remakes_submission(recheck.result) else ""
            self._save(lambda task: transitions.save_result(task, recheck.result, recheck.inputs_read, ran))
            self._save(lambda task: transitions.log(task, "checking the finished change again, with no agent"))

    def _examine(self, collector: Collector, result: Outcome) -> Work | Rejected | None:
        """None if there is nothing to commit."""
        start, grant = collector.start, self.record.grant
        assert grant
        try:
            snapshot = self._snapshot = collector.snapshot()
        except snapshots.UnusableChange as error:
            return Rejected(str(error))
        if self._objected and self._objected[0] == snapshot.tree:
            return _with_reply(self._objected[1], result)  # a critic that is asked until it agrees guards nothing
        if result.status != "done" and not start.needs_commit:
            return None
        message = messages.for_round(
            self.codebase, self.record, self.title, result, start, snapshot, squashes=self._squashes
        )
        verify, log = self.options.verify, self.logbook.log
        candidate = Candidate(
            self.codebase, self.workspace, start, grant, snapshot, message, verify, log, self.record.id, self._squashes
        )
        rejected = checks.examine(candidate)
        self._snapshot = candidate.snapshot
        if rejected or candidate.is_empty:
            return rejected
        work = collector.accept(candidate, result, self.options.title or self.options.words)
        work = self._with_history(work, collector)
        missing = tasks.count_missing_attachments(self.store.home, self.record)
        work = with_fields(work, details=replace(work.details, missing_attachments=missing))
        recheck = self.codebase.commits.unfinished().recheck
        if recheck and recheck.result == result and start.kind == "merged" and not start.is_submitted:
            work = with_fields(work, only_merged=snapshot.tree == start.tree)
        self._objected = None
        if self.codebase.repo.critic and not self._is_by_hand:
            critique = self._critic.read(work, self._assignment(), self._attachments())
            work = with_fields(work, details=replace(work.details, critique=critique))
            if critique.blocking and self._round.repairs < self.config.repairs:
                self._objected = (snapshot.tree, work)
        return work

    @property
    def _squashes(self) -> bool:
        """What was approved or pushed is never rewritten."""
        record, commits = self.record, self.codebase.commits
        if not self.codebase.repo.squash or record.delivery.pushed:
            return False
        return not any(commits.contains(record.code.commit, approved) for approved in commits.noted("approved"))

    def _with_history(self, work: Work, collector: Collector) -> Work:
        record, submitted = self.record, self._submitted
        by_hand = (
            *(record.code.details.by_hand if record.code.details else ()),
            *(submitted.commits if submitted else ()),
        )
        since = collector.since(record, work.commit)
        is_submitted = self._is_by_hand or self._remakes_submission(work.claim)
        details = replace(work.details, since=since, by_hand=by_hand, is_submitted=is_submitted)
        is_private = privacy.audiences_in(record, self.config)  # a branch has more readers than a private message
        slug = "" if is_private else messages.slug_of(self.codebase.leaks.blocked(self.title))
        return with_fields(work, details=details, slug=slug)

    def _sends_back(self, work: Work) -> bool:
        """Start a repair, if the critic has just found something that blocks this commit."""
        critique = work.details.critique
        if not critique or not self._objected or self._objected[1] is not work:
            return False
        self._keep_work(None)
        self._check_output = None
        said = [briefing.note(self.store.prompts, "critic", findings=list(map(str, critique.blocking)))]
        cause = f"the critic objects: {one_line(critique.blocking[0].problem)}"
        self._save(lambda task: transitions.start_repair(task, cause, said, self.config.repairs))
        return True

    def _without_change(self, collector: Collector, result: Outcome) -> Ending:
        assert self._snapshot
        if self._round.repairs:
            failure = next((said.text for said in reversed(self.record.inputs) if said.kind == "system"), "")
            withdrawn = Rejected(f"the agent withdrew its change after a failed check\n{failure}", True)
            return self._after_last_repair(withdrawn, collector.start)
        if self._has_left_work_behind(collector.start, result, self._snapshot):
            advice = "To have it included, say so under Notes and move this file to 1-inbox. Or reject it."
            return Held(
                WaitReason.LEFT_OUT, "the round ended with no change to commit, but left work behind", advice, result
            )
        if collector.start.kind == "rebuilt":
            advice = "If the work is done, move this file to archive/. Or add notes, and move it to 1-inbox."
            return Held(WaitReason.LANDED, "the remote has all of this change already", advice, result)
        return result

    def _has_left_work_behind(self, start: Start, result: Outcome, snapshot: Snapshot) -> bool:
        if result.status == "answer":  # the answer is the work, but it must not end a ticket that has a change
            return bool(start.continues and snapshot.touched) and not self.record.code.commit
        left_out = {what for what in snapshot.left_out if what.kind != "cache"}
        if self.record.code.details and not start.needs_commit:
            left_out -= set(self.record.code.details.left_out)  # its review names those
        return bool(snapshot.touched or left_out)

    def _keep_work(self, ending: Ending | None) -> None:
        """Save what is in no checked commit. Where that fails, the workspace stays, and is the only copy."""
        collector, commits = self._collector, self.codebase.commits
        if not collector or self.options.repo == NO_REPO or isinstance(ending, MachineUnavailable):
            return
        try:
            snapshot = self._snapshot = self._snapshot or collector.snapshot()
            unfinished = collector.unfinished(snapshot, is_committed=isinstance(ending, Work))
            if self._round.repairs and not isinstance(ending, Work) and not unfinished.draft:
                unfinished = replace(unfinished, draft=commits.unfinished().draft)  # only a person discards it
            result = self._round.claim
            is_unsigned = isinstance(ending, Held) and ending.waiting is WaitReason.SIGNING
            is_unjudged = is_unsigned or isinstance(ending, BaseBroken | Interrupted | Unchecked)
            if result and is_unjudged and (unfinished.draft or collector.start.needs_commit):
                recheck = Recheck(result, digest(self.options.words), self._round.heard)
                unfinished = replace(unfinished, recheck=recheck)
            self.state.note_unsaved()  # until the record names the commit, the workspace is what holds it
            commits.save(unfinished)
            if not isinstance(ending, Work):
                self.state.note_saved()
            if self._shows_work(ending):
                latest = unfinished.draft.new if unfinished.draft else self._submitted and self._submitted.head
                diff = collector.diff(latest, may_leak=True) if latest else None
                left_out = [what for what in snapshot.left_out if diff or what.kind != "cache"]
                self._uncommitted = Uncommitted(diff, tuple(left_out)) if diff or left_out else None
        except (snapshots.UnusableChange, DroplineError, OSError) as error:
            if isinstance(ending, Work):
                commits.save(Unfinished())  # or the next round would apply an old draft to the new commit
            self.logbook.log(f"\n== the work stays in its workspace alone: {first_line(str(error))}\n")

    def _shows_work(self, ending: Ending | None) -> bool:
        if isinstance(ending, Outcome):
            return ending.status not in ("question", "handback")
        if isinstance(ending, Interrupted):
            return self._round.attempts > self.config.retries
        return isinstance(ending, Failed | Held | BaseBroken | Unchecked)

    def _assignment(self) -> Assignment:
        return briefing.assignment(self.record, self.options, self.codebase.repo, self._given_lessons())

    def _given_lessons(self) -> tuple[str, ...]:
        """Read once, so that the critic judges by what the agent was told."""
        if self._lessons is None:
            assert self.record.grant
            given = lessons.given_to(self.store.home, self.config, self.record.grant)
            texts = self._lessons = tuple(map(self.codebase.leaks.blocked, given.lessons))
            if texts or given.remark:
                self._save(partial(note_given, given=texts, remark=given.remark))
                self.logbook.log("\n".join([f"== lessons given: {len(texts)}", *texts, ""]))
        return self._lessons

    def _attachments(self) -> list[Path]:
        folders = tasks.attachment_folders(self.store.home, self.record)
        return [path for each in folders for path in sorted(each.iterdir()) if path.name != tasks.LEFT_OUT]

    def _run_agent(self, start: Start) -> Outcome:
        record = self.record
        self._inputs_read = len(record.inputs)
        asides = () if self._round.repairs else self.codebase.commits.unfinished().asides
        notes = briefing.notes_on_start(self.store.prompts, start, [aside.what for aside in asides])
        self._snapshot = None
        was_interrupted = self.state.begin_run()
        if was_interrupted:
            notes.append(briefing.note(self.store.prompts, "interrupted"))
        workspace, attached = self.workspace.with_files([*self._attachments(), *filter(None, [self._check_output])])
        if self._check_output:
            notes.append(briefing.note(self.store.prompts, "whole_output", path=attached.pop()))
        assignment = self._assignment()
        assignment = with_fields(assignment, news=(*assignment.news, *notes), attachments=tuple(attached))
        # The agent's own work may be what breaks a service, and only the agent can fix that.
        has_worked = bool(self._round.repairs or start.continues or was_interrupted)
        log = self.logbook.log
        with self.codebase.hosting_agent(workspace, start.parents[0], log, services_may_fail=has_worked) as workspace:
            log(f"== agent: {record.rounds.ran}\n")
            job = self._job(assignment, workspace)
            result = _redacted(base.run_agent(self.config, self.options.agent, job, self.budget), self.codebase.leaks)
        self._save(lambda task: transitions.save_result(task, result, self._inputs_read))
        self.state.end_run()
        self._log_remarks()
        return result

    def _job(self, assignment: Assignment, workspace: Workspace) -> Job:
        record = self.record
        assert record.grant
        return Job(
            assignment,
            workspace,
            time.monotonic() + self.config.timeout,
            self.logbook.folder,
            self.store.prompts,
            self.logbook.log,
            self.budget.meter,
            self._read_new_inputs,
            Recall(self.store.home, self.config, Reader(record.grant.repo, record)).look_up,
            lambda title, text: drafts.propose(self.store, record, *map(self.codebase.leaks.blocked, (title, text))),
            permit=self.budget.permit,
            report=self.budget.report,
        )

    def _log_remarks(self) -> None:
        while self.codebase.remarks:
            self._save(partial(transitions.log, note=self.codebase.remarks.pop(0)))

    def _read_new_inputs(self) -> list[Input]:
        """What has been said since the agent last looked."""
        saved = records.load(self.store.home, self.record.id)
        new_inputs = list(saved.inputs[self._inputs_read :]) if saved else []
        self._inputs_read += len(new_inputs)
        return new_inputs

    def _start_repair(self, rejected: Rejected) -> None:
        left_out = self._snapshot.left_out if self._snapshot else ()
        said = briefing.notes_on_failure(self.store.prompts, rejected.why, left_out)
        self._check_output = rejected.output
        self._save(lambda task: transitions.start_repair(task, rejected.why, said, self.config.repairs))

    def _after_last_repair(self, rejected: Rejected, start: Start) -> Failed | BaseBroken:
        if rejected.may_be_the_base:
            room = checks.clean_room_of(self.workspace)
            if failure := checks.base_failure(self.codebase, start.base, room, self.logbook.log):
                return BaseBroken(str(failure), self.record.code.base)
        advice = "Its work is kept. Add notes if that would help, then move this file to 1-inbox to have it continued."
        if rejected.output:
            path = str(rejected.output.relative_to(self.store.home.root))
            advice = f"The whole output: {link(path, path)}\n\n{advice}"
        return Failed(rejected.why, advice, Failure.CHECK)

    def _conclusion(self, task: Task, ending: Ending) -> Change:
        task = transitions.with_spending(task, self.logbook.total())
        edited = ["the notes"] if task.notes else []
        try:
            edited += self.options.differences(options_of(task.document, task.record, self.config))
        except BadText:
            edited.append("the header")
        auto_approve = self.options.auto_approve and not edited and not task.record.steered
        if isinstance(ending, Work) and ending.details.is_submitted:
            auto_approve = False  # the critic has not read it
        if isinstance(ending, Work):
            task = overlaps.with_found(self.store.home, task, ending.files, self._conflicts)
            unread = dependencies.unread_ancestors(task.record, partial(records.load, self.store.home))
            ending = with_fields(ending, details=replace(ending.details, unread_parents=unread))
        parents = dependencies.names_of(self.store.home, task.record.code.built_on)
        change = conclude(task, ending, self.config, auto_approve=auto_approve, parents=parents)
        if edited and change.to is DONE:
            change = transitions.with_edit_warning(change, edited)
        if self._uncommitted:
            change = transitions.with_uncommitted(change, self._uncommitted)
        if isinstance(ending, Work) or (isinstance(ending, Failed) and ending.kind is Failure.CHECK):
            change = feedback.with_failures(change, self._failures)
        return change

    def _save(self, decide: Callable[[Task], Change]) -> Record:
        def if_still_ours(task: Task) -> Change | None:
            is_ours = task.record.rounds.worker == self.record.rounds.worker and task.record.rounds.open is not None
            return decide(task) if is_ours and task.place.folder is WORKING else None

        # An editor may have the file away while it saves, and a full disk may clear.
        for pause in (0.05, 0.1, 0.35, 1, *[2] * 150):
            try:
                if saved := self.store.update(self.record.id, if_still_ours, timeout=math.inf):
                    self.record = saved
                    return saved
                if pause > 1:
                    break
            except OSError as error:
                if not fs.is_disk_fault(error):
                    raise
            time.sleep(pause)
        raise _FileTaken


def warm_up(config: Config) -> None:
    """Loaded once before forking, these cost a worker nothing. Each would cost it more than its sandbox's start."""
    for name in ("ticket/assignment", "ticket/input", "ticket/note_interrupted"):
        Prompts().load(name)
    Leaks.of(config).found_in("")
    toolchain.usual_tools()
    base.warm_up(config)


def _with_reply(work: Work, reply: Outcome) -> Work:
    """The agent has left its change as it was, and a person should see why."""
    summary = work.details.summary
    if reply.summary not in ("", summary):
        summary = f"{summary}\n\nTo the critic: {reply.summary}".strip()
    return with_fields(work, details=replace(work.details, summary=summary))


def _redacted(result: Outcome, leaks: Leaks) -> Outcome:
    texts = map(leaks.blocked, (result.summary, result.plan, result.subject))
    summary, plan, subject = (visible(ends_of(text, limits.SHOWN_SUMMARY_CHARACTERS)) for text in texts)
    return Outcome(
        result.status, summary, plan, one_line(subject), tuple(redacted(each, leaks) for each in result.tasks)
    )
