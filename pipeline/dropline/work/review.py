"""The review that a finished ticket's file shows, and its commit message. Code writes both, from facts."""

import re
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass

from dropline.task.record import Outcome
from dropline.task.review import Diff, Evidence, Picture, Review, describe_diff, describe_left_out, link
from dropline.util import clock, limits
from dropline.util.text import fenced, one_line, visible

_MOST_TESTS_NAMED = 10
_CLOSES = re.compile(
    r"\b(close[sd]?|fix(?:e[sd])?|resolve[sd]?)(:\s*|\s+)(?=(?:[\w.-]+/[\w.-]+)?#\d|GH-\d|https?://)", re.I
)
_SKIPS_CI = re.compile(r"\[((?:skip|no) (?:ci|actions)|(?:ci|actions) skip)\]", re.IGNORECASE)


@dataclass(frozen=True)
class Work:
    """A commit that has passed every check."""

    base: str
    commit: str
    claim: Outcome
    details: Review
    files: tuple[str, ...]
    pictures: tuple[Picture, ...] = ()


def split_diff(output: bytes) -> tuple[str, str]:
    """The summary and the patch, as text."""
    # A carriage return is spelled out, or a change of line endings would look like no change.
    text = visible(output.decode(errors="surrogateescape").replace("\r", "\\r"))
    stat, _, patch = text.partition("\n\n")
    return stat, patch


def read_diff(output: bytes) -> Diff:
    """`is_cut` is set if it is too long to be shown whole."""
    start = output[: 4 * limits.SHOWN_DIFF_BYTES]
    stat, patch = split_diff(start)
    stat = stat[: limits.SHOWN_DIFF_BYTES]
    if start == output and patch.count("\n") <= limits.SHOWN_DIFF_LINES and len(patch) <= limits.SHOWN_DIFF_BYTES:
        return Diff(stat, patch)
    lines = patch[: limits.SHOWN_DIFF_BYTES // 4].split("\n")
    return Diff(stat, "\n".join(lines[: limits.SHOWN_DIFF_LINES // 4]), is_cut=True)


def describe(
    work: Work, *, round_number: int, ran: str, cost: str, tokens: str, destination: str, parents: Sequence[str]
) -> str:
    details = work.details
    parts = [
        f"## Review of round {round_number}\n",
        f"Commit `{work.commit}`, on top of `{work.base[:12]}`.\n"
        f"Move this file to 6-approved to push it to {one_line(destination)}, or to archive/ to reject it.\n",
    ]
    if parents:
        parts.append(f"It builds on {', '.join(parents)}, and is pushed only after. The diff is its own part alone.\n")
    if details.caution:
        parts += ["### Read this first\n", fenced(details.caution)]
    parts += ["### The agent's summary\n", fenced(details.summary or "(none)")]
    if details.plan:
        parts += ["### Its plan\n", fenced(details.plan)]
    if details.left_out:
        parts += ["### Left out of the commit\n", describe_left_out(details.left_out)]
    parts += ["### Checks\n", "Every changed path is inside the scope, and none is protected.\n"]
    for check in details.checks:
        parts.append(f"{check.label.capitalize()} passed in {clock.span(check.seconds)}:\n")
        parts.append(fenced(visible(f"$ {check.command}\n") + check.output, "console"))
    if not details.checks:
        parts.append("**Unverified:** neither the repository nor the task has a `verify` command.\n")
    for kind, paths in (("submodules", details.submodules), ("Git LFS files", details.lfs_files)):
        if paths:
            parts.append(f"The repository has {kind} ({len(paths)}), which Dropline did not fetch:\n")
            parts.append(fenced(one_line(", ".join(paths))))
    if details.evidence:
        parts += ["### Evidence\n", describe_evidence(details.evidence)]
    if work.pictures:
        parts += ["### Before and after\n", *map(_pictured, work.pictures)]
    parts += ["### Diff\n", *describe_diff(details.diff)]
    parts += ["### Cost\n", f"Ran {ran}. Cost: {cost}.{f' Tokens: {tokens}.' if tokens else ''}\n"]
    return "\n".join(parts)


def describe_evidence(evidence: Evidence) -> str:
    names = "\n".join(evidence.tests[:_MOST_TESTS_NAMED])
    return (
        "The check passes on the base, fails there once only these changed tests are put in, and passes on the "
        f"commit.\n\n{fenced(names)}\n{fenced(str(evidence.failure), 'console')}"
    )


def _pictured(picture: Picture) -> str:
    sides = (("before", picture.before), ("after", picture.after))
    links = ", ".join(link(side, file) for side, file in sides if file)
    problem = f"\n{fenced(picture.problem)}" if picture.problem else ""
    return f"`{picture.path.replace('`', '%60')}`: {links or 'no pictures'}\n{problem}"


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
