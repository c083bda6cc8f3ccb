"""One evaluation from start to end. What has been measured is kept if it is cut short."""

import time
from collections.abc import Callable, Iterator
from functools import partial

from dropline.agents.base import check_agent
from dropline.errors import DroplineError
from dropline.leaks import Leaks
from dropline.line import Line
from dropline.llm.client import TriageModel
from dropline.store.logbook import Logbook
from dropline.text import one_line
from dropline.work.site import Site
from dropline.workspace.sandbox import open_sandbox
from dropline_scripts.evaluation import ways
from dropline_scripts.evaluation.grading import Grade, Grader, Work
from dropline_scripts.evaluation.results import Result, Spent, Way
from dropline_scripts.evaluation.scratch import AGENT, REPO
from dropline_scripts.evaluation.suite import Suite

# A result that has yet to be run, the way to run it, and the way to judge that.
_Trial = tuple[Result, Callable[[], tuple[str, Work]], Callable[[Work], Grade]]


def evaluate(line: Line, chosen: Suite, *, bare: bool, tell: Callable[[Result], None]) -> tuple[list[Result], str]:
    """A result for everything chosen, and why it stopped early, if it did."""
    trials, leaks = [*_tasks(line, chosen, bare), *_cases(line, chosen)], Leaks.of(line.config)
    results: list[Result] = []
    stopped = ""
    try:
        for blank, run, judge in trials:
            began = time.monotonic()
            charged_to, work = run()
            spent = Spent.on(Logbook(line.home, charged_to).calls(), time.monotonic() - began)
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


def _cases(line: Line, chosen: Suite) -> Iterator[_Trial]:
    model = TriageModel(line)
    for case in chosen.cases:
        yield _blank("triage", case.name, case.label), partial(ways.triage, model, case), _as_it_is


def _tasks(line: Line, chosen: Suite, bare: bool) -> Iterator[_Trial]:
    if not chosen.exercises:
        return
    check_agent(line.config, AGENT)
    sandbox = open_sandbox(line.config.sandbox)
    grader = Grader(Site(line.home, line.config, REPO, sandbox), chosen.project)
    if sandbox.name != "none":
        grader.require_secrecy()
    for each in chosen.exercises:
        judge = partial(grader.grade, each)
        yield _blank("line", each.name, each.kind), partial(ways.through_the_line, line, grader, each), judge
        if bare:
            yield _blank("bare", each.name, each.kind), partial(ways.bare, line, grader, each), judge


def _blank(way: Way, name: str, kind: str) -> Result:
    return Result(way, name, kind, "not run")


def _as_it_is(work: Work) -> Grade:
    return Grade(work.ending, work.detail)
