"""GitHub's objects as a message's words, and a ticket as a pull request's. Pure."""

import re
from collections.abc import Callable, Sequence

from dropline.channels.github.shapes import ChangedFile, Comment, Issue, Review, login_of
from dropline.task.record import Record
from dropline.task.speech import quoted
from dropline.text import ends_of, fenced, one_line, readable
from dropline_prompts import Notes

MOST_CHARACTERS = 60_000  # GitHub refuses a body over 65,536
_DIFF_CHARACTERS = 60_000
_HUNK_LINES = 8
_LOG_CHARACTERS = 6000
_FAILURE = re.compile(r"##\[error\]|\b(error|errors|failed|failure|fatal|panicked|traceback)\b", re.IGNORECASE)
_LOG_TIME = re.compile(r"(?m)^\ufeff?\d{4}-\d\d-\d\dT[\d:.]+Z ")
_REFERENCE = re.compile(r"(?<!\w)@(?=\w)|#(?=\d)|(?<=GH)-(?=\d)|(?<=://)(?=\S+/(?:issues|pull)/\d)", re.IGNORECASE)


def of_issue(issue: Issue) -> str:
    return f"{issue.title}\n\n{issue.body or ''}".rstrip()


def background(issue: Issue, files: Sequence[ChangedFile], note: Notes) -> str:
    heading = note("issue", is_pull=bool(issue.pull_request), number=issue.number, author=login_of(issue.user))
    parts = [heading, "", of_issue(issue)]
    if files:
        diff = "\n".join(f"--- {file.filename}\n{file.patch or note('no_diff')}" for file in files)
        parts += ["", fenced(ends_of(diff, _DIFF_CHARACTERS), "diff")]
    return quoted("\n".join(parts))


def of_review(
    review: Review | None,
    own: Sequence[Comment],
    others: Sequence[Comment],
    is_trusted: Callable[[str], bool],
    note: Notes,
) -> str:
    """The body, then each inline comment under its file, its line and what members said there before."""
    parts = [review.body.strip()] if review and review.body else []
    for comment in own:
        root = comment.in_reply_to_id or comment.id
        chain = [each for each in others if root in (each.id, each.in_reply_to_id) and each.id < comment.id]
        earlier = [f"{login_of(each.user)}: {each.body}" for each in chain if is_trusted(login_of(each.user))]
        line = comment.line or comment.original_line
        hunk = fenced("\n".join(comment.diff_hunk.split("\n")[-_HUNK_LINES:]), "diff") if comment.diff_hunk else ""
        place = note("place", path=one_line(comment.path), line=line)
        parts += [quoted("\n".join([place, hunk, *earlier[-10:]])), comment.body or ""]
    return "\n\n".join(parts) or (note("changes_requested") if review and review.state == "CHANGES_REQUESTED" else "")


def relevant_part(log: bytes) -> str:
    """What leads up to the last error, since a job's log ends in clean-up."""
    lines = _LOG_TIME.sub("", readable(log)).split("\n")
    marked = [at for at, line in enumerate(lines) if "##[error]" in line]
    failures = marked or [at for at, line in enumerate(lines) if _FAILURE.search(line[:500])]
    end = failures[-1] + 4 if failures else len(lines)
    return "\n".join(lines[max(end - 120, 0) : end])[-_LOG_CHARACTERS:].strip()


def inert(text: str) -> str:
    """For a title, where no fence helps: a zero-width space keeps a name or a number from being a reference."""
    return _REFERENCE.sub(lambda match: f"{match[0]}\u200b", text)


def pull_body(record: Record, request: str, closes: Sequence[str], repo_url: str = "") -> str:
    """All that a person or an agent wrote stands in fences, where it pings nobody and closes nothing."""
    change = ends_of("\n\nThen: ".join(record.changes), 16_000)
    sections = {"The problem": fenced(ends_of(request, 12_000)), "The change": fenced(change)}
    if record.built_on:
        parents = ", ".join(f"`{parent}`" for parent in record.built_on)
        own = f"{repo_url}/compare/{record.base}...{record.commit}"
        sections["What it builds on"] = f"It holds the work of {parents} too. [Its own part]({own}) is the rest.\n"
    checks = [
        f"`{record.commit}` passed the scope check." + ("" if record.verified else " **Nothing else checked it.**")
    ]
    sections["The checks"] = "\n\n".join([*checks, *(fenced(ends_of(text, 5000), "console") for text in record.checks)])
    if record.evidence:
        sections["The evidence"] = record.evidence
    parts = [f"Closes {issue}\n" for issue in closes] + [f"## {title}\n\n{text}" for title, text in sections.items()]
    sign = f"Dropline task `{record.id}`, round {record.round}.\n"
    while len(body := "\n".join([*parts, sign])) > MOST_CHARACTERS:
        parts.remove(max(parts, key=len))  # cutting inside a fence would let its text out
    return body
