"""The review that a finished ticket's file shows, and its commit message. Code writes both, from facts."""

import re
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass

from dropline import clock, limits
from dropline.task.links import link
from dropline.task.outcome import Outcome
from dropline.task.review import Picture
from dropline.text import fenced, one_line, visible
from dropline.work.evidence import Evidence
from dropline.work.site import Check
from dropline.workspace.objects import Unfetched

_CLOSES = re.compile(
    r"\b(close[sd]?|fix(?:e[sd])?|resolve[sd]?)(:\s*|\s+)(?=(?:[\w.-]+/[\w.-]+)?#\d|GH-\d|https?://)", re.I
)
_SKIPS_CI = re.compile(r"\[((?:skip|no) (?:ci|actions)|(?:ci|actions) skip)\]", re.IGNORECASE)


@dataclass(frozen=True)
class Diff:
    stat: str
    patch: str
    is_cut: bool

    @property
    def is_long(self) -> bool:
        return self.patch.count("\n") > limits.SHOWN_DIFF_LINES or len(self.patch) > limits.SHOWN_DIFF_BYTES


@dataclass(frozen=True)
class Work:
    """A commit that has passed every check."""

    base: str
    commit: str
    claim: Outcome
    checks: Sequence[Check]
    diff: Diff
    diff_file: str  # from the home; empty unless the diff is long
    unfetched: Unfetched
    evidence: Evidence | None
    files: tuple[str, ...]
    pictures: tuple[Picture, ...] = ()


def read_diff(output: bytes, *, is_cut: bool) -> Diff:
    # A carriage return is spelled out, or a change of line endings would look like no change.
    text = visible(output.decode(errors="surrogateescape").replace("\r", "\\r"))
    stat, _, patch = text.partition("\n\n")
    return Diff(stat, patch, is_cut)


def describe(
    work: Work, *, round_number: int, ran: str, cost: str, tokens: str, destination: str, parents: Sequence[str]
) -> str:
    built_on = f"It builds on {', '.join(parents)}, and is pushed only after. The diff is its own part alone.\n"
    parts = [
        f"## Review of round {round_number}\n",
        f"Commit `{work.commit}`, on top of `{work.base[:12]}`.\n"
        f"Move this file to 6-approved to push it to {one_line(destination)}, or to archive/ to reject it.\n",
        *([built_on] if parents else []),
        "### The agent's summary\n",
        fenced(work.claim.summary or "(none)"),
    ]
    if work.claim.plan:
        parts += ["### Its plan\n", fenced(work.claim.plan)]
    parts += ["### Checks\n", "Every changed path is inside the scope, and none is protected.\n"]
    for check in work.checks:
        parts.append(f"{check.label.capitalize()} passed in {clock.span(check.seconds)}:\n")
        parts.append(fenced(visible(f"$ {check.command}\n") + check.output, "console"))
    if not work.checks:
        parts.append("**Unverified:** neither the repository nor the task has a `verify` command.\n")
    for kind, paths in (("submodules", work.unfetched.submodules), ("Git LFS files", work.unfetched.lfs)):
        if paths:
            parts.append(f"The repository has {kind} ({len(paths)}), which Dropline did not fetch:\n")
            parts.append(fenced(one_line(", ".join(paths))))
    if work.evidence:
        parts += ["### Evidence\n", str(work.evidence)]
    if work.pictures:
        parts += ["### Before and after\n", *map(_pictured, work.pictures)]
    parts += ["### Diff\n", fenced(work.diff.stat[: limits.SHOWN_DIFF_BYTES]), *_patch(work)]
    parts += ["### Cost\n", f"Ran {ran}. Cost: {cost}.{f' Tokens: {tokens}.' if tokens else ''}\n"]
    return "\n".join(parts)


def describe_rejected(output: bytes) -> str:
    """The start of a change that did not pass, so that a person can see what was tried."""
    diff = read_diff(output[: limits.SHOWN_DIFF_BYTES // 4], is_cut=False)
    start = "\n".join(diff.patch.split("\n")[: limits.SHOWN_DIFF_LINES // 4])
    return f"### The change that was not accepted\n\n{fenced(diff.stat)}\n{fenced(start, 'diff')}"


def _pictured(picture: Picture) -> str:
    sides = (("before", picture.before), ("after", picture.after))
    links = ", ".join(link(side, file) for side, file in sides if file)
    problem = f"\n{fenced(picture.problem)}" if picture.problem else ""
    return f"`{picture.path.replace('`', '%60')}`: {links or 'no pictures'}\n{problem}"


def _patch(work: Work) -> list[str]:
    if not work.diff_file:
        return [fenced(work.diff.patch, "diff")]
    start = "\n".join(work.diff.patch[: limits.SHOWN_DIFF_BYTES // 4].split("\n")[: limits.SHOWN_DIFF_LINES // 4])
    whole = f"Its first {limits.DIFF_BYTES // limits.MIB} MiB are" if work.diff.is_cut else "All of it is"
    return [
        f"The diff is long. {whole} in {link(work.diff_file, work.diff_file)}. It begins:\n",
        fenced(start, "diff"),
    ]


def commit_message(task_id: str, subject: str, summary: str, credits: Sequence[str] = ()) -> str:
    """Nothing that an agent or a sender wrote can close an issue, skip CI or pose as a trailer."""
    body = visible(summary.strip()[:4000])
    body = "\n".join(
        textwrap.fill(line, 72, break_long_words=False, break_on_hyphens=False) for line in body.split("\n")
    )
    # After the wrapping, which can bring any word to the margin.
    body = re.sub(r"(?m)^(?=[\w-]+[ \t]*:|---|#)", " ", body)
    text = "\n\n".join(filter(None, [one_line(subject, 72) or f"Carry out task {task_id}", body]))
    text = _SKIPS_CI.sub(r"(\1)", _CLOSES.sub(r"\1\2issue ", text))
    return f"{text}\n\nDropline-Task: {task_id}\n" + "".join(f"Co-authored-by: {credit}\n" for credit in credits)
