"""One evaluation from start to end. What has been measured is kept if it is cut short."""

import time
from collections.abc import Callable, Iterator
from functools import partial

from dropline.agents.base import check_agent
from dropline.leaks import Leaks
from dropline.llm.client import TriageModel
from dropline.sandbox.selection import open_sandbox
from dropline.store.logbook import Logbook
from dropline.store.store import Store
from dropline.util.errors import DroplineError
from dropline.util.text import one_line
from dropline.work.codebase import Codebase
from dropline_scripts.evaluation import ways
from dropline_scripts.evaluation.grading import Grade, Grader, Work
from dropline_scripts.evaluation.results import Result, Spent, Way
from dropline_scripts.evaluation.scratch import AGENT, REPO
from dropline_scripts.evaluation.suite import Suite

# A result that has yet to be run, the way to run it, and the way to judge that.
_Trial = tuple[Result, Callable[[], tuple[str, Work]], Callable[[Work], Grade]]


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
            detail, strayed = one_line(leaks.blocked(grade.detail), 300), grade.is_out_of_scope
            facts = (grade.ending, detail, spent, work.was_out_of_scope or strayed, strayed)
            results.append(Result(blank.way, blank.name, blank.kind, *facts))
            tell(results[-1])
    except DroplineError as error:
        stopped = str(error)
    except KeyboardInterrupt:
        stopped = "it was interrupted"
    return results + [blank for blank, _, _ in trials[len(results) :]], stopped


def _cases(store: Store, chosen: Suite) -> Iterator[_Trial]:
    model = TriageModel(store)
    for case in chosen.cases:
        yield _blank("triage", case.name, case.label), partial(ways.triage, model, case), _as_it_is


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
        yield _blank("line", each.name, each.kind), partial(ways.through_the_line, store, grader, each), judge
        if bare:
            yield _blank("bare", each.name, each.kind), partial(ways.bare, store, grader, each), judge


def _blank(way: Way, name: str, kind: str) -> Result:
    return Result(way, name, kind, "not run")


def _as_it_is(work: Work) -> Grade:
    return Grade(work.ending, work.detail)
