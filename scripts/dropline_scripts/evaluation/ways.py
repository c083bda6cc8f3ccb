"""The three ways to put the user's model to work: a task through the line, a task bare, and a triage case.

Each raises `Paused` when a budget or the provider forbids more calls, and returns the id that its calls are charged to.
"""

import re
import subprocess
import sys
import time

from msgspec.structs import replace

from dropline.agents.base import run_agent
from dropline.agents.external import ExternalAgent
from dropline.agents.job import Assignment, Job
from dropline.home import DONE, ERROR, INBOX, ROUTED
from dropline.llm import breaker
from dropline.llm.breaker import Pause, Paused
from dropline.llm.budget import BudgetGuard, OverBudget
from dropline.llm.client import TriageModel
from dropline.llm.replies import Unusable
from dropline.sandbox import snapshots
from dropline.store.logbook import Logbook
from dropline.store.search import read_named
from dropline.store.store import Store
from dropline.store.tasks import drop
from dropline.task.record import OPERATOR, Record
from dropline.task.states import WaitReason
from dropline.util.errors import DroplineError, Transient
from dropline_scripts.evaluation.grading import Grader, Work
from dropline_scripts.evaluation.results import is_timeout
from dropline_scripts.evaluation.scratch import AGENT
from dropline_scripts.evaluation.suite import Case, Exercise
from dropline_scripts.triage import score
from dropline_triage import context

_OUT_OF_SCOPE = re.compile(r"(?m) is (protected$|outside the scope \()")
# A model that gives nothing usable has failed by itself, although the line retries that like a fault.
_UNUSABLE = re.compile(r"the reply (was cut|is empty|is not JSON|names no tool)")


def through_the_line(store: Store, grader: Grader, exercise: Exercise) -> tuple[str, Work]:
    """Nobody approves its work, so nothing is pushed, even to the packaged repository."""
    text = f"---\nscope: [{', '.join(exercise.scope)}]\n---\n{exercise.request}\n"
    name = drop(store.home, INBOX, f"{exercise.name}.md", text.encode()).name
    outages = 0
    while True:
        _run_until_idle(store)
        if (record := read_named(store.home, name).record).folder is not ROUTED:
            if record.revision:
                grader.adopt(record.id, record.revision)
            return record.id, work_in(record)
        if record.wait_reason is WaitReason.RETRY:
            _sleep_until(record.not_before)
        elif isinstance(pause := _model_or_pause(store), Pause):
            if pause.waiting != "outage" or (outages := outages + 1) > store.config.retries:
                raise Paused(pause)
            _sleep_until(pause.until)
        elif (outages := outages + 1) > store.config.retries + 1:
            raise DroplineError(f"the line does not start {exercise.name}: {record.reason}")


def work_in(record: Record) -> Work:
    """What the line made of a task."""
    refusals = [said.text for said in record.inputs if said.kind == "system"] + [str(record.problem or "")]
    strayed = any(map(_OUT_OF_SCOPE.search, refusals))
    why = record.reason
    if record.folder is DONE:
        return Work(record.revision, was_out_of_scope=strayed)
    if record.wait_reason is WaitReason.QUESTION:
        return Work("", "asked", why, strayed)
    if record.folder is not ERROR or why.startswith("the agent gave up"):
        return Work("", "gave up", why, strayed)
    if _OUT_OF_SCOPE.search(why) or why.startswith(("verify ", "the agent withdrew", "git cannot commit")):
        return Work("", "stopped", why, strayed)
    return _cut_short(why, strayed)


def bare(store: Store, grader: Grader, exercise: Exercise) -> tuple[str, Work]:
    """The same agent, sandbox and assignment, once: no plan pass, no checks, no repairs, and its word is taken."""
    if isinstance(model := _model_or_pause(store), Pause):
        raise Paused(model)
    config, book = breaker.with_model(store.config, AGENT, model), Logbook(store.home, name := f"bare-{exercise.name}")
    if isinstance(agent := config.agents[AGENT], ExternalAgent):
        config = replace(config, agents={AGENT: replace(agent, plan=False)})
    purse = BudgetGuard(store, breaker.models_in(config)[model] if model else None, [name], capped=True)
    workspace, project, commits = (
        grader.workspace(name, grader.base, for_agent=True),
        grader.project,
        grader.codebase.commits,
    )
    limits = (exercise.scope, project.protected, (project.verify,))
    assignment = Assignment(name, "", exercise.request, OPERATOR, 1, (), (), *limits)
    deadline = time.monotonic() + config.timeout
    job = Job(
        *(assignment, workspace, deadline, book.folder, store.prompts, book.log, purse.meter, list),
        permit=purse.permit,
        report=purse.report,
    )
    try:
        claim = run_agent(config, AGENT, job, purse)
        if claim.status != "done":
            return name, Work("", "asked" if claim.status == "question" else "gave up", claim.summary)
        tree = snapshots.take(workspace, commits, grader.base).tree
    except Paused:
        raise
    except (OverBudget, snapshots.UnusableChange) as error:
        return name, Work(detail=str(error))
    except DroplineError as error:
        return name, _cut_short(str(error))
    if not commits.touched(grader.base, tree):
        return name, Work(detail="the agent changed nothing")
    return name, Work(commits.commit(tree, [grader.base], exercise.name, config.author))


def triage(model: TriageModel, case: Case) -> tuple[str, Work]:
    """A failed call is tried again as the line would try it."""
    config, name, failures = model.store.config, f"triage-{case.name}", 0
    while True:
        try:
            verdict = score(model, name, "sam", context.message_text(case.text), ())
            return name, Work("", verdict.ruling, str(verdict))
        except Unusable as error:
            return name, Work("", "invalid", str(error))
        except Paused as paused:
            if paused.pause.waiting != "outage" or (failures := failures + 1) > config.retries:
                raise
            _sleep_until(paused.pause.until)
        except DroplineError as error:
            if not isinstance(error, Transient) or (failures := failures + 1) > config.retries:
                return name, _cut_short(str(error))
            time.sleep(config.retry_delay(failures))


def _cut_short(why: str, strayed: bool = False) -> Work:
    return Work("", "gave up" if _UNUSABLE.search(why) else "timed out" if is_timeout(why) else "fault", why, strayed)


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
