"""Write a record into its file: the line's keys, the conversation, the report and one more log line."""

import re
from dataclasses import replace

from dropline import clock
from dropline.inputs import Input
from dropline.task import document as documents
from dropline.task.document import Document
from dropline.task.header import Value
from dropline.task.record import Record
from dropline.text import fenced, lines_of, one_line, unix

_SPEAKERS = {"person": "{}", "context": "{} (to others)", "system": "The system", "agent": "The agent ({})"}


def keys_of(record: Record) -> dict[str, Value]:
    """Every key that the line owns. One with no value is left out of the file."""
    return {
        "format": record.format,
        "id": record.id,
        "asked_by": record.asked_by,
        "grant": str(record.grant or ""),
        "replaces": record.replaces,
        "copy_of": record.copy_of,
        "round": record.round,
        "ran": record.ran,
        "tokens": record.tokens,
        "cost": record.cost,
        "commit": record.commit,
        "checks": record.commit and ("passed" if record.verified else "unverified"),
        "approved_by": record.approved_by,
        "branch": record.branch,
        "waiting": record.waiting,
        "retry_at": clock.stamp(record.not_before) if record.not_before else "",
        "outcome": record.outcome,
        "reason": one_line(record.reason, 500),
    }


def stamp(document: Document, before: Record, record: Record, log_lines: list[str], notes: str | None = None) -> str:
    """The file's next text. `notes`, if given, replaces all that `notes_in` finds."""
    report = documents.defused(record.report)
    report_digest = documents.digest(report)
    if notes is None and report_digest == document.report_digest:
        report, notes = document.report, document.notes  # remarks written into it stay where they are
    elif notes is None:
        notes = notes_in(document, before)
    conversation = document.conversation
    shown = record.inputs[:-1] if report and record.inputs and record.inputs[-1].in_report else record.inputs
    if unseen := shown[document.inputs_shown :]:
        conversation = (conversation or "## Conversation\n\n") + "".join(map(_describe, unseen))
    is_first_sight = not document.id
    next_document = replace(
        document,
        id=record.id,
        request=fenced(document.request) if is_first_sight and _is_foreign(document, record) else document.request,
        conversation=conversation,
        inputs_shown=max(len(shown), min(document.inputs_shown, len(record.inputs))),
        report=report,
        report_digest=report_digest,
        notes=notes,
        log=(*document.log, *log_lines),
    )
    return documents.render(next_document, document.header.render(keys_of(record), disown=is_first_sight))


def _is_foreign(document: Document, record: Record) -> bool:
    return record.origin is not None and document.header.has("source")


def words_in(document: Document, record: Record) -> str:
    """The request as it was made, without the fence that the line put around a channel's message."""
    words = documents.trimmed(unix(document.request))
    if record.origin and document.id and (fence := re.fullmatch(r"(`{3,})text\n(.*)\n\1", words, re.DOTALL)):
        return documents.trimmed(fence[2])
    return words


def notes_in(document: Document, record: Record) -> str:
    """The notes, with any remarks that were written into the report, each under the line that it follows."""
    if documents.digest(document.report) == document.report_digest:
        return document.notes
    is_known = documents.digest(record.report) == document.report_digest
    original = {line.strip() for line in lines_of(record.report)} if is_known else None
    remarks, above = [], ""
    for line in filter(str.strip, unix(document.report).split("\n")):
        if original is None:  # whose line is whose can no longer be told, so all are kept, as a quote
            remarks.append(f"> {line}")
        elif line.strip() in original:
            above = line
        else:
            remarks += [f"> {above}", "", line] if above else [line]
            above = ""
    return "\n\n".join(filter(None, ["\n".join(remarks), document.notes]))


def _describe(said: Input) -> str:
    speaker = _SPEAKERS[said.kind].format(one_line(said.author, 80))
    return documents.defused(f"### {speaker}, {clock.stamp(said.at)}\n\n{fenced(said.text)}\n")
