"""A task file as parts: the person's header and text, and the sections that the line keeps below them.

Each section starts at a comment that carries the task's id, so pasted or foreign text cannot start one.
Whatever a person adds to the report, the notes or the log counts as their notes.
"""

import hashlib
import re
from dataclasses import dataclass

from dropline.task import header as headers
from dropline.task.header import Header
from dropline.text import lines_of

ID = re.compile(r"[a-hjkmnp-z][a-hjkmnp-z2-9]{7}")
NOTES_HINT = "<!-- Write notes or an answer below, then move this file to 1-inbox. -->"

_LOG_LINE = re.compile(r"- \d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ \S")
_MARK = re.compile(r"<!-- dropline (\w+): (conversation|report|notes|log) ?(\w{0,16}) -->\s*$")
_FURNITURE = ("## Notes", "## Log", NOTES_HINT)


@dataclass(frozen=True, slots=True)
class Document:
    header: Header
    request: str  # exactly as written
    id: str = ""
    conversation: str = ""
    inputs_shown: int = 0
    report: str = ""
    report_digest: str = ""  # of the report as the line wrote it
    notes: str = ""
    log: tuple[str, ...] = ()


def parse(text: str) -> Document:
    header, body = headers.split(text)
    task_id = header.first("id")
    if not ID.fullmatch(task_id) or not header.has("format"):
        return Document(header, body)
    if not any(map(header.has, (*headers.OPERATOR_KEYS, *headers.CHANNEL_KEYS))):
        # The line put its own header above one that had no end, and the person has since mended theirs.
        mended, body = headers.split(body, first_line=len(lines_of(text[: len(text) - len(body)])) + 1)
        header = Header((*mended.entries, *header.entries))
    sections: dict[str, list[str]] = {name: [] for name in ("request", "conversation", "report", "notes", "log")}
    tags: dict[str, str] = {}
    section = "request"
    for line in lines_of(body):
        if line.startswith("<!--") and (mark := _MARK.match(line)) and mark[1] == task_id:
            section, tags[mark[2]] = mark[2], mark[3]
        elif section in ("notes", "log") and line.strip() in _FURNITURE:
            continue
        elif section == "log" and not _LOG_LINE.match(line):
            sections["notes"].append(line)
        else:
            sections[section].append(line)
    shown = tags.get("conversation", "")
    return Document(
        header,
        "".join(sections["request"]),
        task_id,
        conversation="".join(sections["conversation"]),
        inputs_shown=int(shown) if shown.isdecimal() else 0,
        report="".join(sections["report"]),
        report_digest=tags.get("report", ""),
        notes=trimmed("".join(sections["notes"])),
        log=tuple(line.rstrip() for line in sections["log"]),
    )


def render(document: Document, header: str) -> str:
    def section(name: str, tag: object, text: str) -> str:
        return _closed(f"<!-- dropline {document.id}: {name}{f' {tag}' if tag else ''} -->\n{text}")

    parts = [header, _closed(document.request)]
    if document.conversation:
        parts.append(section("conversation", document.inputs_shown, document.conversation))
    if document.report:
        parts.append(section("report", document.report_digest, document.report))
    if document.report or document.notes:
        parts.append(section("notes", "", f"## Notes\n\n{NOTES_HINT}\n\n{document.notes}"))
    parts.append(section("log", "", "## Log\n\n" + "\n".join(document.log))[:-1])
    return "".join(parts)


def defused(text: str) -> str:
    """An agent knows the id, so a line of its text that looks like a mark is moved off the margin."""
    return re.sub(r"(?<![^\r\n])(?=<!-- dropline \w+: )", " ", text)


def digest(text: str) -> str:
    """Ignores white space, which editors change when they save."""
    return hashlib.sha256("".join(text.split()).encode(errors="replace")).hexdigest()[:12] if text else ""


def trimmed(text: str) -> str:
    """Without the blank lines around it. The first line keeps its indentation."""
    lines = lines_of(text.rstrip())
    return "".join(lines[next((number for number, line in enumerate(lines) if line.strip()), 0) :])


def _closed(text: str) -> str:
    """Ends in a blank line, and is never shortened."""
    if text.endswith(("\n\n", "\n\r\n", "\r\r")):
        return text
    return text + ("\n" if text.endswith("\n") else "\n\n")
