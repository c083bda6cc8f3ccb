"""A ticket's review as lines for a terminal. Pure. Foreign text stands behind a bar, and poses as nothing else."""

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from dropline.reporting.columns import chopped, wrapped
from dropline.task.change import Task
from dropline.util.text import fenced, visible

Style = Literal["plain", "heading", "added", "removed", "hunk", "file", "warning"]

_FENCE = re.compile(r"(`{3,})(\w*)")
_DIFF: tuple[tuple[str, Style], ...] = (("diff --git ", "file"), ("@@", "hunk"), ("+", "added"), ("-", "removed"))
_BAR = "| "


class Row(NamedTuple):
    text: str
    style: Style = "plain"


def blocks(markdown: str) -> Iterator[tuple[str | None, str]]:
    """Each line of a text that the line wrote, with the language of the code block that it is in, if any."""
    fence, language = "", None
    for line in markdown.split("\n"):
        if fence and line == fence:
            fence, language = "", None
        elif not fence and (opening := _FENCE.fullmatch(line)):
            fence, language = opening[1], opening[2]
        else:
            yield language, line


def text_of(task: Task, whole_diff: str = "") -> str:
    """The review comes from the record, so it is that of the commit whatever was typed into the file."""
    parts = ["## Request\n", fenced(task.words or task.title)]
    for said in task.record.inputs:
        if said.kind == "person":
            parts += ["### Then it was told\n", fenced(said.text)]
    if task.notes:
        parts += ["### Notes in the file, not yet sent\n", fenced(task.notes)]
    parts.append(task.record.report)
    if whole_diff:
        parts += ["### The whole diff\n", fenced(whole_diff, "diff")]
    return "\n".join(parts)


def rows_of(markdown: str, width: int) -> list[Row]:
    """Nothing is cut off: the end of a long line is where a change could hide."""
    rows: list[Row] = []
    for language, raw in blocks(markdown):
        line = spelled(raw.expandtabs(4))
        if language is None:
            if line.startswith("Move this file to 6-approved"):
                continue  # the screen has keys for that
            style: Style = "heading" if line.startswith("#") else "warning" if line.startswith("**") else "plain"
            line = line.lstrip("# ") if style == "heading" else line.replace("**", "")
            rows += [Row(part, style) for part in wrapped(line, width)]
        elif language == "text":
            rows += [Row(_BAR + part) for part in wrapped(line, width - len(_BAR))]
        else:
            style = next((each for start, each in _DIFF if language == "diff" and line.startswith(start)), "plain")
            first, *rest = chopped(line, width - len(_BAR))
            rows += [Row(_BAR + first, style), *(Row(f"{_BAR[0]}>{part}", style) for part in rest)]
    return rows


def spelled(text: str) -> str:
    """Beyond `visible`, also what has no width or no glyph: in a diff, a reviewer must see it."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in visible(text))
