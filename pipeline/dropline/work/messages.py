"""A commit's message, and the name of its branch."""

import re
import textwrap
from collections.abc import Iterable, Sequence

from dropline.config.core import DEFAULT_AUTHOR
from dropline.git import keywords, word
from dropline.sandbox.snapshots import Snapshot
from dropline.store import privacy
from dropline.task import request
from dropline.task.record import Outcome, Record
from dropline.util.text import one_line, visible
from dropline.work.base_commit import Start
from dropline.work.codebase import Codebase

_PREFIX = re.compile(r"^[\w/.-]+(\([^)]*\))?!?: ")
_CONVENTIONAL = re.compile(r"(build|chore|ci|docs|feat|fix|perf|refactor|revert|style|test)(\([^)]*\))?!?: ")
_KINDS = {
    "docs": r"\b(docs?|document\w*|readme)\b",
    "test": r"^(add (a )?)?tests?\b",
    "fix": r"\b(fix\w*|bug|crash\w*|wrong\w*|should|fails?)\b",
    "feat": r"^(add|allow|implement|let|support)\b",
}
_ENOUGH_TO_TELL = 3
_SLUG_CHARACTERS = 40


def for_round(
    codebase: Codebase, record: Record, title: str, result: Outcome, start: Start, change: Snapshot, *, squashes: bool
) -> str:
    has_notes = any(said.kind == "person" for said in record.unread_inputs)
    paths = [each.path for each in change.touched] or record.code.files
    # A commit has more readers than a private message, and whatever the agent says of its work may repeat one.
    is_private = bool(privacy.audiences_in(record, codebase.config))
    if is_private:
        title = subject_for(paths)
        result = Outcome("done", "")
    if result.subject:
        subject = result.subject
    elif start.kind == "merged":
        subject = f"Merge newer commits into task {record.id}"
    elif has_notes and record.code.commit:  # notes are written for the agent, so they are never quoted
        subject = request.headline(result.summary) or subject_for(paths)
    else:
        subject = title
    summary, credits, code = result.summary, record.conversation.credits, record.code
    if start.kind != "merged":
        subject = in_style(subject, codebase.commits.recent_subjects(start.base))
    if squashes and start.parents != (start.base,):
        subject, summary, credits = _as_one(codebase, record, title, start.base, start.parents[0], summary)
    elif start.kind == "rebuilt" and code.commit and not record.delivery.pushed:
        subject, summary, credits = _as_one(codebase, record, title, code.base, code.commit, summary)
    return commit_message(record.id, codebase.leaks.blocked(subject), "" if is_private else summary, credits)


def subject_for(paths: Sequence[str]) -> str:
    """It says nothing that the change itself does not show."""
    more = f" and {len(paths) - 1} more" if len(paths) > 1 else ""
    return f"Change {one_line(paths[0])}{more}" if paths else "Change no file"


def _as_one(
    codebase: Codebase, record: Record, title: str, base: str, head: str, summary: str
) -> tuple[str, str, tuple[str, ...]]:
    """For a commit in place of these: the first one's subject, what every round said, and everyone's name."""
    fields = "--format=%s%x00%an <%ae>%x00%(trailers:key=Co-authored-by,valueonly,separator=%x00)"
    found = codebase.commits.git("log", "--reverse", "--no-merges", fields, head, f"^{base}", check=False)
    rows = [row.split("\0") for row in word(found).split("\n")]
    people = dict.fromkeys([*record.conversation.credits, *(person for row in rows for person in row[1:])])
    summaries = dict.fromkeys([*(each.summary for each in record.code.history), summary])
    credits = tuple(person for person in people if person not in ("", codebase.config.author, DEFAULT_AUTHOR))
    return rows[0][0] or title, _joined(record.id, summaries), credits


def slug_of(title: str) -> str:
    return "-".join(re.findall(r"[^\W_]+", title.lower()))[:_SLUG_CHARACTERS].rstrip("-")


def in_style(subject: str, recent: Sequence[str]) -> str:
    """With the kind of prefix and the first letter that most of the repository's recent subjects have."""
    prefix = _PREFIX.match(subject)
    lead, words = (prefix[0], subject[prefix.end() :]) if prefix else ("", subject)
    if len(recent) < _ENOUGH_TO_TELL or not words:
        return subject
    if not lead and 2 * sum(bool(_CONVENTIONAL.match(each)) for each in recent) > len(recent):
        lead = next((f"{kind}: " for kind, signs in _KINDS.items() if re.search(signs, words, re.I)), "chore: ")
    is_lower = 2 * sum(_PREFIX.sub("", each, count=1)[:1].islower() for each in recent) > len(recent)
    if is_lower and re.match(r"[A-Z][a-z]+\b", words):  # and so no name such as HTTP or GitHub
        words = words[0].lower() + words[1:]
    return lead + words


def by_hand_subject(task_id: str) -> str:
    """For a person's edits that come with no message."""
    return f"Revise task {task_id} by hand"


def _joined(task_id: str, summaries: Iterable[str]) -> str:
    """What every round said, for one commit in place of theirs. `by_hand_subject` says nothing there."""
    lines = "\n\n".join(summaries).split("\n")
    kept = "\n".join(line for line in lines if by_hand_subject(task_id).lower() not in line.lower())
    return re.sub(r"\n{3,}", "\n\n", kept).strip()


def commit_message(task_id: str, subject: str, summary: str, credits: Sequence[str] = ()) -> str:
    """Nothing that an agent or a sender wrote can close an issue, skip CI or pose as a trailer."""
    body = visible(summary.strip()[:4000])
    body = "\n".join(
        textwrap.fill(line, 72, break_long_words=False, break_on_hyphens=False) for line in body.split("\n")
    )
    # After the wrapping, which can bring any word to the margin.
    body = re.sub(r"(?m)^(?=[\w-]+[ \t]*:|---|#)", " ", body)
    text = "\n\n".join(filter(None, [one_line(subject, 72) or f"Carry out task {task_id}", body]))
    text = keywords.reworded(text)
    return f"{text}\n\nDropline-Task: {task_id}\n" + "".join(f"Co-authored-by: {credit}\n" for credit in credits)
