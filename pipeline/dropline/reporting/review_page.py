"""A ticket's review as lines for a terminal. Pure. Foreign text stands behind a bar, and poses as nothing else."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

from dropline.reporting.columns import chopped, wrapped
from dropline.task.change import Task
from dropline.task.review import Block, Diff, Section
from dropline.util.text import visible

Style = Literal["plain", "heading", "added", "removed", "hunk", "file", "warning"]

_DIFF: tuple[tuple[str, Style], ...] = (("diff --git ", "file"), ("@@", "hunk"), ("+", "added"), ("-", "removed"))
_BAR = "| "


class Row(NamedTuple):
    text: str
    style: Style = "plain"


def sections_of(task: Task, load_patch: Callable[[Diff], tuple[str, str]]) -> list[Section]:
    """The review comes from the record, so it is that of the commit whatever was typed into the file.

    `load_patch` gives a diff's whole patch, and a warning if some of it is lost.
    """
    record = task.record
    sections = [Section("request", "Request", [Block("words", task.words or task.title)])]
    for said in record.inputs:
        if said.kind == "person":
            sections.append(Section("input", "Then it was told", [Block("words", said.text)]))
    if task.notes:
        sections.append(Section("notes", "Notes in the file, not yet sent", [Block("words", task.notes)]))
    if record.problem:
        sections += record.problem.sections
    sections += [*record.review_sections, *record.overlap_sections]
    sections.sort(key=lambda section: section.name != "caution")
    return [_with_whole_diffs(section, load_patch) for section in sections]


def _with_whole_diffs(section: Section, load_patch: Callable[[Diff], tuple[str, str]]) -> Section:
    blocks: list[Block | Diff] = []
    for block in section.blocks:
        if isinstance(block, Diff):
            patch, warning = load_patch(block)
            if warning:
                blocks.append(Block("warning", warning))
            blocks.append(Diff(block.stat, patch))
        else:
            blocks.append(block)
    return replace(section, blocks=blocks)


def rows_of(sections: Sequence[Section], width: int) -> list[Row]:
    """Nothing is cut off: the end of a long line is where a change could hide."""
    rows: list[Row] = []
    for section in sections:
        style: Style = "warning" if section.name == "caution" else "heading"
        rows += [*_sentence_rows(section.heading, style, width), Row("")]
        for block in section.blocks:
            if isinstance(block, Diff):
                rows += [*_text_rows(block.stat, width), Row(""), *_code_rows(block.patch, width, _DIFF), Row("")]
            elif block.kind != "advice":  # the screen has keys for that
                rows += [*_block_rows(block, width), Row("")]
    return rows


def _block_rows(block: Block, width: int) -> list[Row]:
    if block.kind == "prose":
        return _sentence_rows(block.text, "plain", width)
    if block.kind == "warning":
        return _sentence_rows(block.text, "warning", width)
    if block.kind == "console":
        return _code_rows(block.text, width)
    return _text_rows(block.text, width)


def _sentence_rows(text: str, style: Style, width: int) -> list[Row]:
    return [Row(part, style) for line in _lines(text) for part in wrapped(line, width)]


def _text_rows(text: str, width: int) -> list[Row]:
    return [Row(_BAR + part) for line in _lines(text) for part in wrapped(line, width - len(_BAR))]


def _code_rows(text: str, width: int, styles: Sequence[tuple[str, Style]] = ()) -> list[Row]:
    """`styles` go by how a line starts."""
    rows = []
    for line in _lines(text):
        style: Style = next((each for start, each in styles if line.startswith(start)), "plain")
        first, *rest = chopped(line, width - len(_BAR))
        rows += [Row(_BAR + first, style), *(Row(f"{_BAR[0]}>{part}", style) for part in rest)]
    return rows


def _lines(text: str) -> list[str]:
    return [spelled(line.expandtabs(4)) for line in text.removesuffix("\n").split("\n")]


def spelled(text: str) -> str:
    """Beyond `visible`, also what has no width or no glyph: in a diff, a reviewer must see it."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in visible(text))
