"""The record of one run, which is its `.issues.json`, and the `.issues.md` that is made from it."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from dropline.config.core import Against
from dropline.home import Home
from dropline.scenarios.files import Scenario
from dropline.scenarios.report import Issue
from dropline.task.record import Status
from dropline.util import clock, fs, names
from dropline.util.text import counted, fenced, one_line

RECORD, PAGE, RAW = ".issues.json", ".issues.md", ".raw.txt"
KEPT_RAW = "What the agent wrote is kept in"
Result = Literal["clean", "issues", "incomplete", "failed"]
_BOXES = ("I can reproduce it", "It is worth fixing", "It is not a fault, or is known already")


class Facts(Struct, frozen=True):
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
    run: Facts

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


def page(run: Run, fates: Sequence[str]) -> str:
    """`fates` says what became of each issue."""
    facts, scenario = run.run, run.run.scenario
    product = f"the source at {facts.commit[:12]}" if facts.commit else f"the {facts.against}"
    parts = [
        f"# {_plain(scenario.title)}\n",
        "## Result\n",
        f"**{str(run).capitalize()}.** Run {facts.id} of {_plain(scenario.name)}, at {clock.stamp(facts.started)}, "
        f"against {product} of {_plain(scenario.repo)}, with the agent {_plain(facts.agent)}. "
        f"It took {clock.span(facts.seconds)}. Cost: {facts.cost}.\n",
        _quoted(run.summary),
        "## Trace\n",
        _quoted(run.trace),
        "## Issues\n",
    ]
    for number, (issue, fate) in enumerate(zip(run.issues or (), fates, strict=True), 1):
        parts += _describe(number, issue, fate)
    if not run.issues:
        parts.append("None.\n" if run.is_whole else "Unknown, because the run failed.\n")
    return "\n".join([*parts, "## Overall assessment\n", _quoted(run.assessment)])


def _describe(number: int, issue: Issue, fate: str) -> Iterator[str]:
    yield f"### {number}. {_plain(issue.title)}\n"
    yield f"Severity: {issue.severity}. Category: {_plain(issue.category) or 'none'}. Finding: {fate}.\n"
    texts = {"Reproduction": issue.reproduction, "Expected": issue.expected, "Actual": issue.actual}
    for heading, text in (texts | {"Likely cause": issue.cause, "Evidence": issue.evidence}).items():
        yield f"#### {heading}\n\n{_quoted(text)}"
    yield "#### Review\n\n" + "".join(f"- [ ] {box}\n" for box in _BOXES)


def _quoted(text: str) -> str:
    return fenced(text) if text else "Not given.\n"


def _plain(text: str) -> str:
    """One line that makes no link, picture or tag."""
    return re.sub(r"[\\`*\[\]<>&]", r"\\\g<0>", text)
