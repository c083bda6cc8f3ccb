"""Fit a line into so many columns of a terminal."""

import textwrap


def cut(text: str, width: int) -> str:
    """At most `width` columns, of which a wide character takes two."""
    if len(chopped(text, width)) == 1:
        return text
    return f"{chopped(text, width - 3)[0].rstrip()}..."


def wrapped(line: str, width: int) -> list[str]:
    parts = textwrap.wrap(line, max(width, 2), break_on_hyphens=False) if len(line) > width else [line]
    return [piece for part in parts or [""] for piece in chopped(part, width)]


def chopped(line: str, width: int) -> list[str]:
    width = max(width, 2)
    if line.isascii():
        return [line[start : start + width] for start in range(0, len(line), width)] or [""]
    from rich.cells import chop_cells  # here, since most text is ASCII and rich is slow to load

    return chop_cells(line, width) or [""]
