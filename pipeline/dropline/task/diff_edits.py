"""Find what a person has changed inside a review's diff, and put that into words for the agent."""

import re
from dataclasses import dataclass

from dropline.text import fenced, unix

# Starts the notes that an edit becomes. While it stands in the notes, the commit cannot be approved.
HEADING = "The diff in the review was edited:"

_FENCE = re.compile(r"(`{3,})(\w*)")


@dataclass(frozen=True)
class Edits:
    notes: str  # empty if the diff is as it was written
    restored: str  # the report with the edits undone, and its other remarks kept


def find(review: str, written: str) -> Edits:
    """Compare the review as Dropline wrote it with the report in the file.

    Line endings and trailing white space do not count, since editors change them when they save.
    """
    lines = unix(written).split("\n")
    old = [line.rstrip() for line in unix(review).split("\n")]
    new = [line.rstrip() for line in lines]
    blocks = _diff_blocks(old)
    if all(_is_intact(block, old, new) for block in blocks):
        return Edits("", written)
    from difflib import SequenceMatcher  # here, since every process loads this module and few ever meet an edit

    notes: list[str] = []
    restored: list[str] = []
    for action, start, end, new_start, new_end in SequenceMatcher(None, old, new, autojunk=False).get_opcodes():
        if action != "equal" and any(start < block.stop and end > block.start for block in blocks):
            notes.append(_describe(old[start - 1] if start else "", old[start:end], new[new_start:new_end]))
            restored += old[start:end]
        elif action == "insert" and any(block.start <= start <= block.stop for block in blocks):
            notes.append(_describe(old[start - 1], [], new[new_start:new_end]))
        else:
            restored += lines[new_start:new_end]
    if not notes:
        return Edits("", written)
    return Edits("\n\n".join([HEADING, *notes]), "\n".join(restored))


def _diff_blocks(lines: list[str]) -> list[range]:
    """The lines between the fences of each diff. One that is quoted inside another block is not the review's."""
    blocks = []
    fence, language, start = "", "", 0
    for number, line in enumerate(lines):
        opening = _FENCE.fullmatch(line)
        if not fence and opening:
            fence, language, start = opening[1], opening[2], number + 1
        elif fence and line == fence:
            if language == "diff":
                blocks.append(range(start, number))
            fence = ""
    return blocks


def _is_intact(block: range, old: list[str], new: list[str]) -> bool:
    """Counts, because the agent's summary may quote the same diff."""
    text = "\n".join(old[block.start - 1 : block.stop + 1]) + "\n"
    return "\n".join([*new, ""]).count(text) >= "\n".join([*old, ""]).count(text)


def _describe(above: str, removed: list[str], added: list[str]) -> str:
    parts = [f"> {above}".rstrip()]
    if removed:
        parts += ["Below that, this was deleted:", _quoted(removed)]
    if removed and added:
        parts += ["This was written in its place:", _quoted(added)]
    elif added:
        parts.append("\n".join(added).strip("\n") or "Below that, an empty line was added.")
    return "\n\n".join(parts)


def _quoted(lines: list[str]) -> str:
    return fenced("\n".join(lines) + "\n").rstrip("\n")
