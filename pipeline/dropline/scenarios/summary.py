"""Results over time and the findings as they stand, for `dropline scenario report`."""

from collections import Counter
from collections.abc import Iterator

from msgspec import Struct

from dropline.config import Config
from dropline.home import Home
from dropline.scenarios import batches, findings, run_records
from dropline.scenarios.findings import Finding
from dropline.scenarios.run_records import SEVERITIES, Run, Severity
from dropline.store import records
from dropline.task.record import Record
from dropline.util import clock

_ENDED = ("fixed", "rejected")


class RunRow(Struct, frozen=True):
    id: str
    scenario: str
    at: str
    result: run_records.Result
    issues: dict[Severity, int] | None  # None where there is no report
    against: str
    commit: str
    agent: str
    is_rerun: bool
    cost: str
    report: str
    why: str  # it failed, or is incomplete


class FindingRow(Struct, frozen=True):
    id: str
    title: str
    severity: Severity
    category: str
    repo: str
    scenario: str
    state: findings.State
    detail: str
    ticket: str
    seen: int
    last_seen: str
    reopened: int


class BatchRow(Struct, frozen=True):
    done: int
    left: list[str]
    waiting: str
    command: str  # goes on with it
    file: str


class Overview(Struct, frozen=True):
    runs: list[RunRow]  # oldest first
    findings: list[FindingRow]  # the most severe first
    batches: list[BatchRow]

    def lines(self, last: int) -> Iterator[str]:
        if not self.runs:
            yield "No scenario has run yet. Start with `dropline scenario run FILE`."
        for name in sorted({run.scenario for run in self.runs}):
            own = [run for run in self.runs if run.scenario == name]
            yield name + (f" (the last {last} of {len(own)} runs)" if len(own) > last else "")
            for run in own[-last:]:
                yield f"  {run.at}  {run.id}  {run.commit[:12] or run.against:12}  {_describe_result(run)}"
        still_open = [each for each in self.findings if each.state not in _ENDED]
        if self.runs or self.findings:
            counts = Counter(each.state for each in self.findings)
            yield f"\nFindings: {len(still_open)} open, {counts['fixed']} fixed, {counts['rejected']} rejected"
        for severity in SEVERITIES:
            own_level = [each for each in still_open if each.severity == severity]
            if own_level:
                yield f"{severity} ({len(own_level)})"
            for each in own_level:
                history = f"seen {each.seen}x in {each.scenario}"
                if each.reopened:
                    history += f", reopened {each.reopened}x"
                yield f"  {each.ticket}  {each.title}\n            {each.detail}; {history}"
        for batch in self.batches:
            why = f": {batch.waiting}" if batch.waiting else ""
            yield f"\nA batch has done {batch.done} of {batch.done + len(batch.left)}; next is {batch.left[0]}{why}"
            yield f"  To go on: {batch.command}\n  To drop it, delete {batch.file}"


def _describe_result(run: RunRow) -> str:
    found = ", ".join(f"{count} {severity}" for severity, count in (run.issues or {}).items())
    text: str = run.result
    if found:
        text = found if run.result == "issues" else f"{run.result}: {found}"
    if run.is_rerun:
        text += " (rerun)"
    if run.why:
        text += f": {run.why}"
    return text


def overview(home: Home, config: Config) -> Overview:
    rows = [_of_finding(each, records.load(home, each.ticket), config) for each in findings.load_all(home)]
    unfinished = []
    for batch in batches.load_all(home).values():
        left = [entry.scenario.name for entry in batch.entries if not entry.result]
        if left:
            command = batch.command or "dropline scenario"
            unfinished.append(BatchRow(batch.done, left, batch.waiting, command, str(batches.path_of(home, batch))))
    rows.sort(key=lambda row: SEVERITIES.index(row.severity))
    return Overview([_of_run(home, run) for run in run_records.load_all(home)], rows, unfinished)


def _of_run(home: Home, run: Run) -> RunRow:
    info, counts = run.run, Counter(issue.severity for issue in run.issues or ())
    return RunRow(
        id=info.id,
        scenario=info.scenario.name,
        at=clock.stamp(info.started),
        result=run.result,
        issues=None if run.result == "failed" else {level: counts[level] for level in SEVERITIES if counts[level]},
        against=info.against,
        commit=info.commit,
        agent=info.agent,
        is_rerun=info.is_rerun,
        cost=info.cost,
        report=str(run_records.path_of(home, info.scenario, info.id, run_records.RECORD)),
        why="" if run.is_whole else run.why,
    )


def _of_finding(finding: Finding, ticket: Record | None, config: Config) -> FindingRow:
    state = findings.state_of(finding, ticket)
    if state == "fixed":
        detail = f"confirmed by run {finding.fixed_by}"
    elif state == "delivered" and finding.reruns:
        again = "run the scenario yourself" if finding.reruns > config.retries else "it will be tried again"
        detail = f"its fix is in the base, and no rerun has reached its end; {again}"
    elif state == "delivered":
        detail = "delivered, and tried again once it is in the base"
    elif ticket and ticket.folder:
        detail = f"in {ticket.folder}" + (f" ({ticket.wait_reason})" if ticket.wait_reason else "")
    else:
        detail = "its file was deleted" if ticket else "its ticket's record is missing"
    return FindingRow(
        id=finding.id,
        title=finding.issue.title,
        severity=finding.issue.severity,
        category=finding.issue.category,
        repo=finding.scenario.repo,
        scenario=finding.scenario.name,
        state=state,
        detail=detail,
        ticket=finding.ticket,
        seen=len(finding.sightings),
        last_seen=clock.stamp(finding.sightings[-1].at),
        reopened=len(finding.tickets) - 1,
    )
