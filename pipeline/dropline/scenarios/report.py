"""What an agent hands back from a scenario. Anything that does not fit is malformed, and never "no issues"."""

import re
from collections.abc import Callable
from typing import Annotated, Any, Literal, get_args

import msgspec
from msgspec import Meta, Struct

from dropline.task.record import Status
from dropline.util.errors import BadText
from dropline.util.text import decode, one_line, unix, visible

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


def read(data: bytes, blocked: Callable[[str], str] = str) -> Report:
    """`blocked` takes secrets out of each text, once JSON's escapes no longer hide them."""

    def text(value: object) -> str:
        return visible(unix(blocked(_as_text(value)))).strip("\n").rstrip()

    try:
        source = decode(data).strip()
        if fence := re.fullmatch(r"```(?:json)?(.*)```", source, re.DOTALL):
            source = fence[1]
        written = msgspec.json.decode(source, type=_Written)
        issues = tuple(_issue(each, number, text) for number, each in enumerate(written.issues))
        return Report(written.status, text(written.summary), issues, text(written.trace), text(written.assessment))
    except (BadText, ValueError, RecursionError, msgspec.MsgspecError) as error:
        raise Malformed(one_line(blocked(str(error)))) from None


def repaired(second: Report, first: bytes) -> Report:
    """The cheapest way to a valid report is an empty list, which would confirm every fix."""
    if not second.issues and re.search(rb"""title["']?\s*:""", first.replace(b"\0", b"")):
        raise Malformed("the first version had issues, and the second has none")
    return second


def _issue(written: _WrittenIssue, number: int, text: Callable[[object], str]) -> Issue:
    if not (severity := _LEVELS.get(written.severity.strip().lower())):
        raise ValueError(f"Expected one of {', '.join(SEVERITIES)} - at `$.issues[{number}].severity`")
    if not (title := one_line(text(written.title), 200)):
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
