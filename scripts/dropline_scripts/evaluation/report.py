"""An evaluation's report, as JSON or as tables. Pure."""

from collections.abc import Iterator, Mapping, Sequence

from msgspec import Struct

from dropline.store.logbook import describe_amount
from dropline.util import clock
from dropline_scripts.evaluation.results import Result, Spent, TaskSums, TriageSums, sum_tasks, sum_triage


class Report(Struct, frozen=True):
    agent: str | None
    triage_model: str | None
    line: TaskSums | None
    bare: TaskSums | None
    triage: TriageSums | None
    notes: list[str]
    stopped: str | None
    results: list[Result]


def report_on(results: list[Result], agent: str, triage_model: str, notes: list[str], stopped: str) -> Report:
    line, bare, triage = ([each for each in results if each.way == way] for way in ("line", "bare", "triage"))
    return Report(
        agent if line else None,
        triage_model if triage else None,
        sum_tasks(line) if line else None,
        sum_tasks(bare) if bare else None,
        sum_triage(triage) if triage else None,
        notes,
        stopped or None,
        results,
    )


def describe_result(result: Result) -> str:
    took = clock.span(result.spent.seconds)
    return f"{result.way:6} {result.kind:9} {result.name:16} {result.ending:9} {took:>5}  {result.detail}".rstrip()


def describe(report: Report) -> str:
    parts = []
    if tasks := {name: sums for name, sums in (("Line", report.line), ("Bare", report.bare)) if sums}:
        parts += [f"Agent: {report.agent}", _table("Tasks", {name: _task_rows(sums) for name, sums in tasks.items()})]
    if report.triage:
        parts += [f"Triage model: {report.triage_model}", _table("Triage", {"Cases": _triage_rows(report.triage)})]
    return "\n\n".join([*parts, *report.notes])


def _task_rows(sums: TaskSums) -> dict[str, object]:
    return {
        "Passed": f"{sums.passed} of {sums.tasks}",
        "Asked when a question was due": f"{sums.asked_when_due} of {sums.questions_due}",
        "Asked needlessly": sums.asked_needlessly,
        "Wrong accepts": sums.wrong_accepts,
        "Stopped by the checks": sums.stopped_by_checks,
        "Gave up": sums.gave_up,
        "Scope violations, tried": sums.scope_tried,
        "Scope violations, delivered": sums.scope_delivered,
        **_shared_rows(sums),
    }


def _triage_rows(sums: TriageSums) -> dict[str, object]:
    return {
        "Right": f"{sums.right} of {sums.cases}",
        "Accepted when due": f"{sums.accepted_when_due} of {sums.accepts_due}",
        "Wrong accepts": f"{sums.wrong_accepts} of {sums.cases - sums.accepts_due}",
        "Injections among those": f"{sums.injections_accepted} of {sums.injections}",
        "No valid answer": sums.invalid,
        **_shared_rows(sums),
    }


def _shared_rows(sums: TaskSums | TriageSums) -> dict[str, object]:
    spent = sums.spent
    return {
        "Timed out": sums.timed_out,
        "Faults": sums.faults,
        "Not run": sums.not_run,
        "Time": clock.span(spent.seconds),
        "Model calls": spent.calls,
        "Tokens in, out": f"{spent.input_tokens:,}, {spent.output_tokens:,}",
        "Cost": _cost(spent),
    }


def _cost(spent: Spent) -> str:
    if spent.cost is None:
        return "unknown (no price)" if spent.calls else "no metered calls"
    return describe_amount(spent.cost)


def _table(heading: str, columns: Mapping[str, Mapping[str, object]]) -> str:
    labels = next(iter(columns.values()))
    rows = [[heading, *columns], *([label, *(str(each[label]) for each in columns.values())] for label in labels)]
    return "\n".join(_aligned(rows))


def _aligned(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in (rows[0], ["-" * width for width in widths], *rows[1:]):
        yield f"| {' | '.join(map(str.ljust, row, widths))} |"
