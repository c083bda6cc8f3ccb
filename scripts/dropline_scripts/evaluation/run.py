"""One evaluation from start to end. What has been measured is kept if it is cut short.

A model is put to work in three ways: `run_task`, `run_bare` and `run_triage`. Each raises `Paused` when a budget or the
provider forbids more calls, and returns the id that its calls are charged to.
"""

import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial

from msgspec.structs import replace

from dropline.agents.base import check_agent, run_agent
from dropline.agents.external import ExternalAgent
from dropline.agents.job import Assignment, Job
from dropline.home import DONE, ERROR, INBOX, ROUTED
from dropline.leaks import Leaks
from dropline.llm import breaker
from dropline.llm.breaker import Pause, Paused
from dropline.llm.budget import BudgetGuard, OverBudget
from dropline.llm.client import TriageModel
from dropline.llm.replies import Unusable
from dropline.sandbox import snapshots
from dropline.sandbox.selection import open_sandbox
from dropline.store.logbook import Logbook
from dropline.store.search import read_named
from dropline.store.store import Store
from dropline.store.tasks import drop
from dropline.task.record import OPERATOR, Record
from dropline.task.states import Failure, WaitReason
from dropline.util.errors import DroplineError, Transient
from dropline.util.text import one_line
from dropline.work.codebase import Codebase
from dropline_scripts.evaluation.grading import Grade, Grader, Work
from dropline_scripts.evaluation.report import Result, Spent, Way, is_timeout
from dropline_scripts.evaluation.scratch import AGENT, REPO
from dropline_scripts.evaluation.suite import Case, Exercise, Suite
from dropline_scripts.triage import score
from dropline_triage import context

# A result that has yet to be run, the way to run it, and the way to judge that.
_Trial = tuple[Result, Callable[[], tuple[str, Work]], Callable[[Work], Grade]]
_OUT_OF_SCOPE = re.compile(r"(?m) is (protected$|outside the scope \()")
# A model that gives nothing usable has failed by itself, although the line retries that like a fault.
_UNUSABLE = re.compile(r"the reply (was cut|is empty|is not JSON|names no tool)")


def evaluate(store: Store, chosen: Suite, *, bare: bool, tell: Callable[[Result], None]) -> tuple[list[Result], str]:
    """A result for everything chosen, and why it stopped early, if it did."""
    trials, leaks = [*_tasks(store, chosen, bare), *_cases(store, chosen)], Leaks.of(store.config)
    results: list[Result] = []
    stopped = ""
    try:
        for blank, run, judge in trials:
            began = time.monotonic()
            charged_to, work = run()
            spent = Spent.on(Logbook(store.home, charged_to).calls(), time.monotonic() - began)
            grade = judge(work)
            results.append(
                Result(
                    blank.way,
                    blank.name,
                    blank.kind,
                    grade.ending,
                    detail=one_line(leaks.blocked(grade.detail), 300),
                    spent=spent,
                    scope_tried=work.was_out_of_scope or grade.is_out_of_scope,
                    scope_delivered=grade.is_out_of_scope,
                )
            )
            tell(results[-1])
    except DroplineError as error:
        stopped = str(error)
    except KeyboardInterrupt:
        stopped = "it was interrupted"
    return results + [blank for blank, _, _ in trials[len(results) :]], stopped


def _cases(store: Store, chosen: Suite) -> Iterator[_Trial]:
    model = TriageModel(store)
    for case in chosen.cases:
        yield _blank("triage", case.name, case.label), partial(run_triage, model, case), _as_it_is


def _tasks(store: Store, chosen: Suite, bare: bool) -> Iterator[_Trial]:
    if not chosen.exercises:
        return
    check_agent(store.config, AGENT)
    sandbox = open_sandbox(store.config.sandbox)
    grader = Grader(Codebase(store.home, store.config, REPO, sandbox), chosen.project)
    if sandbox.name != "none":
        grader.require_secrecy()
    for each in chosen.exercises:
        judge = partial(grader.grade, each)
        yield _blank("line", each.name, each.kind), partial(run_task, store, grader, each), judge
        if bare:
            yield _blank("bare", each.name, each.kind), partial(run_bare, store, grader, each), judge


def _blank(way: Way, name: str, kind: str) -> Result:
    return Result(way, name, kind, "not run")


def _as_it_is(work: Work) -> Grade:
    return Grade(work.ending, work.detail)


def run_task(store: Store, grader: Grader, exercise: Exercise) -> tuple[str, Work]:
    """Nobody approves its work, so nothing is pushed, even to the packaged repository."""
    text = f"---\nscope: [{', '.join(exercise.scope)}]\n---\n{exercise.request}\n"
    name = drop(store.home, INBOX, f"{exercise.name}.md", text.encode()).name
    outages = 0
    while True:
        _run_until_idle(store)
        record = read_named(store.home, name).record
        if record.folder is not ROUTED:
            if record.revision:
                grader.adopt(record.id, record.revision)
            return record.id, work_in(record)
        if record.wait_reason is WaitReason.RETRY:
            _sleep_until(record.not_before)
            continue
        outages += 1
        pause = _model_or_pause(store)
        if isinstance(pause, Pause):
            if pause.waiting != "outage" or outages > store.config.retries:
                raise Paused(pause)
            _sleep_until(pause.until)
        elif outages > store.config.retries + 1:
            raise DroplineError(f"the line does not start {exercise.name}: {record.reason}")


def work_in(record: Record) -> Work:
    """What the line made of a task."""
    refusals = [said.text for said in record.inputs if said.kind == "system"] + [str(record.problem or "")]
    out_of_scope = any(map(_OUT_OF_SCOPE.search, refusals))
    why = record.reason
    if record.folder is DONE:
        return Work(record.revision, was_out_of_scope=out_of_scope)
    if record.wait_reason is WaitReason.QUESTION:
        return Work("", "asked", why, out_of_scope)
    failure = record.problem.subject if record.problem else ""
    if record.folder is not ERROR or failure == Failure.GAVE_UP:
        return Work("", "gave up", why, out_of_scope)
    if failure == Failure.CHECK:
        return Work("", "stopped", why, out_of_scope)
    if _UNUSABLE.search(why):
        return Work("", "gave up", why, out_of_scope)
    return _cut_short(why, out_of_scope)


def run_bare(store: Store, grader: Grader, exercise: Exercise) -> tuple[str, Work]:
    """The same agent, sandbox and assignment, once: no plan pass, no checks, no repairs, and its word is taken."""
    model = _model_or_pause(store)
    if isinstance(model, Pause):
        raise Paused(model)
    name = f"bare-{exercise.name}"
    config = breaker.with_model(store.config, AGENT, model)
    book = Logbook(store.home, name)
    agent = config.agents[AGENT]
    if isinstance(agent, ExternalAgent):
        config = replace(config, agents={AGENT: replace(agent, plan=False)})
    budget = BudgetGuard(store, breaker.models_in(config)[model] if model else None, [name], capped=True)
    workspace = grader.workspace(name, grader.base, for_agent=True)
    project, commits = grader.project, grader.codebase.commits
    limits = (exercise.scope, project.protected, (project.verify,))
    assignment = Assignment(name, "", exercise.request, OPERATOR, 1, (), (), *limits)
    deadline = time.monotonic() + config.timeout
    job = Job(
        assignment,
        workspace,
        deadline,
        book.folder,
        store.prompts,
        book.log,
        budget.meter,
        list,
        permit=budget.permit,
        report=budget.report,
    )
    try:
        outcome = run_agent(config, AGENT, job, budget)
        if outcome.status != "done":
            return name, Work("", "asked" if outcome.status == "question" else "gave up", outcome.summary)
        tree = snapshots.take(workspace, commits, grader.base).tree
    except Paused:
        raise
    except (OverBudget, snapshots.UnusableChange) as error:
        return name, Work(detail=str(error))
    except Unusable as error:
        return name, Work("", "gave up", str(error))
    except DroplineError as error:
        return name, _cut_short(str(error))
    if not commits.touched(grader.base, tree):
        return name, Work(detail="the agent changed nothing")
    return name, Work(commits.commit(tree, [grader.base], exercise.name, config.author))


def run_triage(model: TriageModel, case: Case) -> tuple[str, Work]:
    """A failed call is tried again as the line would try it."""
    config, name, failures = model.store.config, f"triage-{case.name}", 0
    while True:
        try:
            verdict = score(model, name, "sam", context.message_text(case.text), ())
            return name, Work("", verdict.ruling, str(verdict))
        except Unusable as error:
            return name, Work("", "invalid", str(error))
        except Paused as paused:
            failures += 1
            if paused.pause.waiting != "outage" or failures > config.retries:
                raise
            _sleep_until(paused.pause.until)
        except DroplineError as error:
            failures += 1
            if not isinstance(error, Transient) or failures > config.retries:
                return name, _cut_short(str(error))
            time.sleep(config.retry_delay(failures))


def _cut_short(why: str, out_of_scope: bool = False) -> Work:
    return Work("", "timed out" if is_timeout(why) else "fault", why, out_of_scope)


def _model_or_pause(store: Store) -> str | Pause | None:
    model = breaker.model_of(store.config, AGENT)
    return breaker.choose_model(store.home, store.config, model) if model else None


def _run_until_idle(store: Store) -> None:
    argv = [sys.executable, "-P", "-m", "dropline_scripts", "--home", str(store.home.root), "run", "--until-idle"]
    with subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as running:
        try:
            complaint = running.communicate()[1].decode(errors="replace").strip()
        finally:
            running.terminate()  # after an interrupt, so that its agent stops spending
            running.wait()
    if running.returncode:
        raise DroplineError(complaint.removeprefix("dropline: ") or "the line was ended from outside.")


def _sleep_until(moment: float) -> None:
    time.sleep(max(moment - time.time(), 0))
