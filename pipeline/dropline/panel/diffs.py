"""A patch as files and numbered lines, coloured by each file's language. Pure, and every piece stays plain text."""

import functools
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby

from pygments.lexer import Lexer
from pygments.lexers import find_lexer_class_for_filename
from pygments.token import Comment, Keyword, Name, Number, String, is_token_subtype

MOST_LINES = 3000
_MOST_FILES = 300
_MOST_CHARACTERS = 400_000
_LONGEST_COLOURED = 400  # some lexers take minutes over one long line
_HUNK = re.compile(r"@@ -(\d{1,9})(?:,\d+)? \+(\d{1,9})(?:,\d+)? @@")
_KINDS = {"+": "added", "-": "removed", " ": "same"}
_COLOURS = (
    (Comment, "comment"),
    (Keyword, "keyword"),
    (String, "string"),
    (Number, "number"),
    *((kind, "name") for kind in (Name.Function, Name.Class, Name.Tag, Name.Decorator)),
)

Pieces = list[tuple[str, str]]  # a colour's name, and text


@dataclass
class Row:
    kind: str  # added, removed, same, or note
    pieces: Pieces
    old: int | None = None
    new: int | None = None


@dataclass
class File:
    name: str
    added: int
    removed: int
    details: list[str]  # a new mode, a rename, that it is binary
    rows: list[Row] = field(default_factory=list)
    left_out: int = 0


@dataclass(frozen=True)
class Patch:
    files: list[File]
    files_left_out: int

    @property
    def is_cut(self) -> bool:
        return bool(self.files_left_out) or any(file.left_out for file in self.files)


@functools.lru_cache(maxsize=8)
def parse(patch: str) -> Patch:
    # Each line of content starts with a sign or a space, so none can pose as a header.
    parts = f"\n{patch}".split("\ndiff --git ")[1:]
    files, lines_left, characters_left = [], MOST_LINES, _MOST_CHARACTERS
    for part in parts[:_MOST_FILES]:
        lines = part.rstrip("\n").split("\n")
        start = next((number for number, line in enumerate(lines) if _HUNK.match(line)), len(lines))
        head, body, shown = lines[:start], lines[start:], []
        for line in body[:lines_left]:
            if len(line) > characters_left:
                break
            characters_left -= len(line)
            shown.append(line)
        lines_left -= len(shown)
        added, removed = (sum(line.startswith(sign) for line in body) for sign in "+-")
        details = [line for line in head[1:] if not line.startswith(("index ", "--- ", "+++ ", "similarity "))]
        name = _name(head)
        files.append(File(name, added, removed, details, _rows(shown, name), len(body) - len(shown)))
    return Patch(files, len(parts[_MOST_FILES:]))


def _name(head: list[str]) -> str:
    for start in ("rename to ", "+++ ", "--- "):
        for line in head[1:]:
            if line.startswith(start) and (name := line.removeprefix(start).rstrip("\t")) != "/dev/null":
                return name if start == "rename to " else _without_side(name)
    return _without_side(head[0][: len(head[0]) // 2])  # "a/NAME b/NAME"


def _without_side(name: str) -> str:
    return re.sub(r'^("?)[ab]/', r"\1", name)


def _rows(lines: list[str], name: str) -> list[Row]:
    hunks: list[list[Row]] = []
    old = new = 0
    for line in lines:
        start = _HUNK.match(line)
        if start:
            old, new = int(start[1]), int(start[2])
            hunks.append([])
        kind = _KINDS.get(line[:1])
        if kind:
            in_old, in_new = kind != "added", kind != "removed"
            hunks[-1].append(Row(kind, [("", line[1:])], old if in_old else None, new if in_new else None))
            old, new = old + in_old, new + in_new
        else:
            hunks[-1].append(Row("note", [("", line)]))
    if hunks and (language := _language(re.sub(r"^(.*/)?(.*(?=\.))?", "", name))):
        for hunk in hunks:
            for side in ("removed", "added"):
                _colour([row for row in hunk if row.kind in (side, "same")], language(stripnl=False))
    return [row for hunk in hunks for row in hunk]


@functools.lru_cache(maxsize=256)
def _language(ending: str) -> type[Lexer] | None:
    """By a suffix, or a name that has none. Each look-up tries every lexer's patterns."""
    return find_lexer_class_for_filename(ending)


def _colour(rows: list[Row], lexer: Lexer) -> None:
    lines = [_text(row.pieces) for row in rows]
    if max(map(len, lines), default=0) <= _LONGEST_COLOURED:
        for row, line, pieces in zip(rows, lines, _lexed(lines, lexer), strict=False):
            if _text(pieces) == line:  # a lexer must not change what the reviewer reads
                row.pieces = [(colour, _text(list(run))) for colour, run in groupby(pieces, lambda piece: piece[0])]


def _lexed(lines: list[str], lexer: Lexer) -> Iterator[Pieces]:
    pieces: Pieces = []
    for kind, text in lexer.get_tokens("\n".join(lines) + "\n"):
        colour = next((name for family, name in _COLOURS if is_token_subtype(kind, family)), "")
        *whole, rest = text.split("\n")
        for end in whole:
            yield [*pieces, (colour, end)]
            pieces = []
        pieces.append((colour, rest))


def _text(pieces: Pieces) -> str:
    return "".join(text for _, text in pieces)
