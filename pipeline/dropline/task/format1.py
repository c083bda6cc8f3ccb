"""Values from the prose that a record of format 1 has in their place. Only stored.py calls this, as it reads one."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from msgspec import structs

from dropline.task.record import Problem
from dropline.task.review import Check, Diff, Evidence, Review, Run, Spending, Uncommitted
from dropline.task.states import Failure, WaitReason

_PROBLEM = re.compile(r"## ([^\n]+)\n\n(`{3,})text\n(.*?)\n\2\n\n(.*)\n", re.DOTALL)
_COST = re.compile(r"(?:unknown|(?:over )?(\d+\.\d+))(?: \(no price for (.+)\))?", re.DOTALL)
_TOKENS = re.compile(r"(\d+) in \((\d+) cached\), (\d+) out, (\d+) calls")
_MISSING = re.compile(r"waits for (.+), which is missing")
_FENCE = re.compile(r"(`{3,})\w*")
_ROUND = re.compile(r"## (?:Review|Draft) of round (\d+)")
_RAN = re.compile(r"Ran (.*)\. Cost: (.*?)\.(?: Tokens: (.*)\.)?")
_PARENTS = re.compile(r"It builds on (.*), and is pushed only after\.")
_PASSED = re.compile(r"(.+) passed in ([\d.]+)([smhd]):")
_UNFETCHED = re.compile(r"The repository has (.+) \(\d+\), which Dropline did not fetch:")
_CHECK = re.compile(r"(.*?) `(.*)` (.*)")
_LONG_DIFF = re.compile(r"The diff is long\. (Its first|All of it).* in \[(.+?)\]\(")
_NOT_ACCEPTED = "The change that was not accepted"
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}


@dataclass
class _Section:
    prose: str = ""
    fences: list[tuple[str, str]] = field(default_factory=list)  # each with the line of prose above it

    def fence(self, number: int = 0) -> str:
        return self.fences[number][1] if number < len(self.fences) else ""


def _sections(report: str) -> dict[str, _Section]:
    """By heading. All foreign text is fenced, so none of it can start a section."""
    section = _Section()
    sections = {"": section}
    above = ""
    lines = iter(report.split("\n"))
    for line in lines:
        opening = _FENCE.fullmatch(line)
        if opening:
            body = []
            for inside in lines:
                if inside == opening[1]:
                    break
                body.append(inside)
            if body and not body[-1]:
                body.append("")  # its fence took one newline
            section.fences.append((above, "\n".join(body)))
        elif line.startswith("### "):
            section = sections.setdefault(line.removeprefix("### "), _Section())
        elif line:
            above = line
            section.prose += f"{line}\n"
    return sections


def review_in(prose: str, stored_checks: Sequence[str]) -> Review | None:
    """`stored_checks` say how each check ended, where the record has them."""
    if not prose:
        return None
    sections, absent = _sections(prose), _Section()
    checks = sections.get("Checks", absent)
    summary = sections.get("The agent's summary", absent).fence()
    parents = _PARENTS.search(sections[""].prose)
    unfetched = {}
    for above, text in checks.fences:
        kind = _UNFETCHED.fullmatch(above)
        if kind:
            unfetched[kind[1]] = tuple(text.split(", "))
    return Review(
        summary="" if summary == "(none)" else summary,
        diff=_diff(sections.get("Diff", absent)),
        plan=sections.get("Its plan", absent).fence(),
        checks=_passed_checks(checks, stored_checks),
        evidence=_evidence(sections["Evidence"]) if "Evidence" in sections else None,
        submodules=unfetched.get("submodules", ()),
        lfs_files=unfetched.get("Git LFS files", ()),
        parents=tuple(parents[1].split(", ")) if parents else (),
        run=_run(sections) or Run(),
    )


def run_in(prose: str) -> Run | None:
    return _run(_sections(prose))


def _run(sections: dict[str, _Section]) -> Run | None:
    number = _ROUND.match(sections[""].prose)
    ran = _RAN.fullmatch(sections.get("Cost", _Section()).prose.rstrip("\n"))
    if not number or not ran:
        return None
    return Run(int(number[1]), ran[1], spending_in(ran[2], ran[3] or "") or Spending())


def _passed_checks(section: _Section, stored_checks: Sequence[str]) -> tuple[Check, ...]:
    """The prose does not say where a command of several lines ends, so the rest of one counts as its output."""
    checks: list[Check] = []
    for above, text in section.fences:
        passed = _PASSED.fullmatch(above)
        if not passed:
            continue
        command, _, output = text.removeprefix("$ ").partition("\n")
        ending = "passed"
        if len(checks) < len(stored_checks):
            ending = _check(stored_checks[len(checks)], passed=True).ending
        seconds = float(passed[2]) * _SECONDS[passed[3]]
        checks.append(Check(passed[1].lower(), command, True, ending, seconds, output))
    return tuple(checks)


def _check(text: str, *, passed: bool) -> Check:
    first, _, output = text.partition("\n")
    found = _CHECK.fullmatch(first)
    label, command, ending = found.groups() if found else ("verify", "", first)
    return Check(label, command, passed, ending, 0, output)


def _evidence(section: _Section) -> Evidence:
    return Evidence(tuple(section.fence().split("\n")), _check(section.fence(1), passed=False), None)


def _diff(section: _Section) -> Diff:
    diff = Diff.from_git(section.fence(), section.fence(1))
    long = _LONG_DIFF.match(section.prose)
    if long:
        return structs.replace(diff, file=long[2], is_cut=long[1] == "Its first")
    return diff


def problem_in(prose: str) -> Problem | None:
    """One that would not be written the same again is kept whole, as advice."""
    if not prose:
        return None
    first_part, uncommitted = prose, None
    not_accepted = _sections(prose).get(_NOT_ACCEPTED)
    if not_accepted:
        prose = prose.rstrip("\n") + "\n"  # an empty line followed the diff
        first_part = prose.rpartition(f"\n### {_NOT_ACCEPTED}\n")[0]
        uncommitted = Uncommitted(_diff(not_accepted))
    found = _PROBLEM.fullmatch(first_part)
    if found:
        heading, _, cause, advice = found.groups()
        if cause.endswith("\n"):
            cause += "\n"  # its fence took one
        candidates = (
            Problem("waiting", cause, advice, heading.removeprefix("Waiting: ").replace(" ", "_"), uncommitted),
            Problem("failed", cause, advice, Failure.ERROR, uncommitted),
            Problem("edited", cause, advice, "", uncommitted),
            Problem("other", cause, advice, heading, uncommitted),
        )
        for problem in candidates:
            if str(problem) == prose:
                return problem
    return Problem("other", "", prose)


def spending_in(cost: str, tokens: str) -> Spending | None:
    if not cost:
        return None
    price, counts = _COST.fullmatch(cost), _TOKENS.fullmatch(tokens)
    if not price:
        return Spending()
    read, cached, written, calls = map(int, counts.groups()) if counts else (0, 0, 0, 0)
    unpriced = tuple(price[2].split(", ")) if price[2] else ()
    return Spending(calls, read, cached, written, float(price[1] or 0), unpriced)


def ender_in(outcome: str, reason: str) -> str:
    before, _, person = reason.partition(" by ")
    return person if before in (outcome, f"marked as {outcome}") else ""


def missing_parents_in(waiting: str, reason: str) -> tuple[str, ...]:
    found = _MISSING.fullmatch(reason)
    return tuple(found[1].split(", ")) if found and waiting == WaitReason.AFTER else ()


def chain_break_in(waiting: str, reason: str) -> str:
    if waiting != WaitReason.PARENT:
        return ""
    return reason.partition("is held, as ")[2] or reason.removeprefix("its parent ")
