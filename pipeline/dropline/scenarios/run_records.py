"""The record of one run: the agent's report, the `.issues.json` that keeps it, and the `.issues.md` made from that.

A report that does not fit is malformed, and never means "no issues".
"""

import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

import msgspec
from msgspec import Meta, Struct

from dropline.config.core import Against
from dropline.home import Home
from dropline.scenarios.files import Scenario
from dropline.task.record import Status
from dropline.util import clock, fs, names
from dropline.util.errors import BadText
from dropline.util.text import counted, decode, fenced, one_line, unix, visible

Severity = Literal["critical", "high", "medium", "low"]
SEVERITIES: tuple[Severity, ...] = get_args(Severity)
_LEVELS: dict[str, Severity] = {
    **{level: level for level in SEVERITIES},
    "blocker": "critical",
    "major": "high",
    "moderate": "medium",
    "minor": "low",
    "trivial": "low",
    "info": "low",
}
_MOST_ISSUES = 100
_Lines = str | list[str]
RECORD, PAGE, RAW = ".issues.json", ".issues.md", ".raw.txt"
KEPT_RAW = "What the agent wrote is kept in"
Result = Literal["clean", "issues", "incomplete", "failed"]
_BOXES = ("I can reproduce it", "It is worth fixing", "It is not a fault, or is known already")


class Malformed(Exception):
    """The message is for the agent's repair, and then for the record."""


class Issue(Struct, frozen=True, omit_defaults=True):
    title: str
    severity: Severity
    category: str
    reproduction: str
    expected: str
    actual: str
    cause: str = ""
    evidence: str = ""


class Report(Struct, frozen=True):
    status: Status
    summary: str
    issues: tuple[Issue, ...]
    trace: str = ""
    assessment: str = ""


class _WrittenIssue(Struct):
    title: str
    severity: str
    category: str
    reproduction: _Lines
    expected: _Lines
    actual: _Lines
    cause: Any = None
    evidence: Any = None


class _Written(Struct):
    issues: Annotated[list[_WrittenIssue], Meta(max_length=_MOST_ISSUES)]
    status: Status = "done"
    summary: str | None = None
    trace: Any = None
    assessment: Any = None


def read_report(data: bytes, blocked: Callable[[str], str] = str) -> Report:
    """`blocked` takes secrets out of each text, once JSON's escapes no longer hide them."""

    def text(value: object) -> str:
        return visible(unix(blocked(_as_text(value)))).strip("\n").rstrip()

    try:
        source = decode(data).strip()
        fence = re.fullmatch(r"```(?:json)?(.*)```", source, re.DOTALL)
        if fence:
            source = fence[1]
        written = msgspec.json.decode(source, type=_Written)
        issues = tuple(_issue(each, number, text) for number, each in enumerate(written.issues))
        return Report(written.status, text(written.summary), issues, text(written.trace), text(written.assessment))
    except (BadText, ValueError, RecursionError, msgspec.MsgspecError) as error:
        raise Malformed(one_line(blocked(str(error)))) from None


def check_repair(second: Report, first: bytes) -> Report:
    """The cheapest way to a valid report is an empty list, which would confirm every fix."""
    if not second.issues and re.search(rb"""title["']?\s*:""", first.replace(b"\0", b"")):
        raise Malformed("the first version had issues, and the second has none")
    return second


def _issue(written: _WrittenIssue, number: int, text: Callable[[object], str]) -> Issue:
    severity = _LEVELS.get(written.severity.strip().lower())
    if not severity:
        raise ValueError(f"Expected one of {', '.join(SEVERITIES)} - at `$.issues[{number}].severity`")
    title = one_line(text(written.title), 200)
    if not title:
        raise ValueError(f"Expected some words - at `$.issues[{number}].title`")
    parts = (written.reproduction, written.expected, written.actual, written.cause, written.evidence)
    return Issue(title, severity, one_line(text(written.category), 60), *map(text, parts))


def _as_text(value: object) -> str:
    """Models write a trace as a list, and an assessment as an object."""
    if isinstance(value, list):
        return "\n".join(map(_as_text, value))
    if isinstance(value, dict):
        return "\n".join(f"{key}: {_as_text(inner)}" for key, inner in value.items())
    return "" if value is None else str(value)


class RunInfo(Struct, frozen=True):
    """What code knows of a run. None of it is the agent's word."""

    id: str
    scenario: Scenario
    agent: str
    against: Against
    is_rerun: bool
    started: float
    seconds: float = 0
    commit: str = ""
    cost: str = ""


class Run(Struct, frozen=True, omit_defaults=True, kw_only=True):
    status: Status
    summary: str
    issues: tuple[Issue, ...] | None = None  # left out where there is no report, so that it cannot pass for none
    trace: str = ""
    assessment: str = ""
    run: RunInfo

    @property
    def result(self) -> Result:
        if self.issues is not None and self.status in ("done", "answer", "nothing"):
            return "issues" if self.issues else "clean"
        return "incomplete" if self.issues else "failed"

    @property
    def is_whole(self) -> bool:
        """Only of such a run does it mean anything that an issue is absent."""
        return self.result in ("clean", "issues")

    @property
    def why(self) -> str:
        """What cut it short, in a line. A fault opens with what failed, and its output ends with the cause."""
        lines = [line for line in self.summary.splitlines() if line.strip() and not line.startswith(KEPT_RAW)]
        return "; ".join(one_line(line, 200) for line in (*lines[:1], *lines[1:][-1:]))

    def __str__(self) -> str:
        issues = counted(len(self.issues), "issue") if self.issues else "no issues"
        return {"failed": "failed", "incomplete": f"incomplete, {issues}"}.get(self.result, issues)


def folder_of(home: Home) -> Path:
    return home.state / "scenarios"


def path_of(home: Home, scenario: Scenario, run_id: str, suffix: str) -> Path:
    slug = names.shortened("-".join(re.findall(r"\w+", scenario.name))[-80:], 200) or "scenario"
    return folder_of(home) / "runs" / f"{slug}-{run_id}{suffix}"


def save(home: Home, run: Run) -> None:
    data = msgspec.json.format(msgspec.json.encode(run)) + b"\n"
    fs.replace(path_of(home, run.run.scenario, run.run.id, RECORD), data)


def load(home: Home, scenario: Scenario, run_id: str) -> Run | None:
    return fs.load_json(path_of(home, scenario, run_id, RECORD), Run)


def load_all(home: Home) -> list[Run]:
    """Oldest first."""
    return sorted(fs.load_json_folder(folder_of(home) / "runs", Run), key=lambda run: run.run.started)


def page(run: Run, outcomes: Sequence[str]) -> str:
    """`outcomes` says what became of each issue."""
    info, scenario = run.run, run.run.scenario
    product = f"the source at {info.commit[:12]}" if info.commit else f"the {info.against}"
    parts = [
        f"# {_plain(scenario.title)}\n",
        "## Result\n",
        f"**{str(run).capitalize()}.** Run {info.id} of {_plain(scenario.name)}, at {clock.stamp(info.started)}, "
        f"against {product} of {_plain(scenario.repo)}, with the agent {_plain(info.agent)}. "
        f"It took {clock.span(info.seconds)}. Cost: {info.cost}.\n",
        _quoted(run.summary),
        "## Trace\n",
        _quoted(run.trace),
        "## Issues\n",
    ]
    for number, (issue, outcome) in enumerate(zip(run.issues or (), outcomes, strict=True), 1):
        parts += _describe(number, issue, outcome)
    if not run.issues:
        parts.append("None.\n" if run.is_whole else "Unknown, because the run failed.\n")
    return "\n".join([*parts, "## Overall assessment\n", _quoted(run.assessment)])


def _describe(number: int, issue: Issue, outcome: str) -> Iterator[str]:
    yield f"### {number}. {_plain(issue.title)}\n"
    yield f"Severity: {issue.severity}. Category: {_plain(issue.category) or 'none'}. Finding: {outcome}.\n"
    texts = {"Reproduction": issue.reproduction, "Expected": issue.expected, "Actual": issue.actual}
    for heading, text in (texts | {"Likely cause": issue.cause, "Evidence": issue.evidence}).items():
        yield f"#### {heading}\n\n{_quoted(text)}"
    yield "#### Review\n\n" + "".join(f"- [ ] {box}\n" for box in _BOXES)


def _quoted(text: str) -> str:
    return fenced(text) if text else "Not given.\n"


def _plain(text: str) -> str:
    """One line that makes no link, picture or tag."""
    return re.sub(r"[\\`*\[\]<>&]", r"\\\g<0>", text)
