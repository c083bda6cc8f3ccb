"""A patch as files and numbered lines, coloured by each file's language. Pure, and every piece stays plain text.

A file's lines are laid out only when they are asked for, a stretch at a time, so no size of change delays a page.
"""

import functools
import hashlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, islice

from pygments.lexer import Lexer
from pygments.lexers import find_lexer_class_for_filename
from pygments.token import Comment, Keyword, Name, Number, String, _TokenType, is_token_subtype

LONG_LINES = 500  # a longer file is folded
STRETCH_LINES = 1000
FIRST_FILES = 20  # that come with the page
_LONG_CHARACTERS = 100_000
_STRETCH_CHARACTERS = 200_000
_WORTH_FOLDING = 20  # lines of a generated file
_FIRST_LINES = 100  # that come with the page
_LONGEST_COLOURED = 400  # some lexers take minutes over one long line
_HUNK = re.compile(r"@@ -(\d{1,9})(?:,\d+)? \+(\d{1,9})(?:,\d+)? @@")
_BLOBS = re.compile(r"(?m)^index ([0-9a-f]+)\.\.([0-9a-f]+)")
_OLD_MODE = re.compile(r"(?m)^(?:old mode|deleted file mode|index \S+) (\d+)$")
_NEW_MODE = re.compile(r"(?m)^(?:new mode|new file mode|index \S+) (\d+)$")
_EXECUTABLE, _LINK = "100755", "120000"
_GENERATED = re.compile(
    r"(^|/)(package-lock\.json|npm-shrinkwrap\.json|pnpm-lock\.yaml|go\.sum)$"
    r"|(\.lock|\.min\.js|\.min\.css|\.js\.map|\.css\.map|\.pb\.go|_pb2\.py|\.generated\.\w+)$"
    r"|(^|/)(node_modules|vendor|dist|generated|__generated__)/"
)
_PICTURE = re.compile(r"(?i)\.(png|jpe?g|gif|webp)$")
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


@dataclass(frozen=True)
class File:
    name: str
    added: int
    removed: int
    details: tuple[str, ...] = ()  # a new mode, a rename
    hunks: str | None = None  # None where the stored patch ends before them
    is_binary: bool = False
    blobs: tuple[str, str] = ("", "")  # before and after; empty for a side on which it does not exist
    modes: tuple[str, str] = ("", "")  # likewise, and both are empty for a mere rename

    @property
    def remarks(self) -> list[str]:
        """What its counts of lines do not tell."""
        old, new = self.modes
        applies = {
            "renamed": any(detail.startswith("rename from ") for detail in self.details),
            "deleted": old and not new,
            "symbolic link": new == _LINK,
            "made executable": new == _EXECUTABLE != old,
            "no longer executable": new and old == _EXECUTABLE != new,
            "empty": new and not old and not self.lines and not self.is_binary,
        }
        return [remark for remark, holds in applies.items() if holds]

    @property
    def lines(self) -> int:
        if self.hunks is None:
            return self.added + self.removed
        return self.hunks.count("\n") + 1 if self.hunks else 0

    @property
    def is_picture(self) -> bool:
        return self.is_binary and bool(_PICTURE.search(self.name))

    @property
    def folded_as(self) -> str:
        """Why it is shown only on demand."""
        if self.lines > _WORTH_FOLDING and _GENERATED.search(self.name):
            return "generated"
        if self.lines > LONG_LINES or len(self.hunks or "") > _LONG_CHARACTERS:
            return "long"
        return ""

    @property
    def fingerprint(self) -> str:
        """The same in another round only if the file's change is."""
        return hashlib.sha256(repr((self.name, self.details, self.blobs, self.modes)).encode()).hexdigest()[:16]

    def stretch(self, start: int = 0) -> list[Row]:
        """The rows from this one on, as many as one reply holds."""
        rows: list[Row] = []
        characters = 0
        for row in islice(_rows(self.hunks or ""), start, start + STRETCH_LINES):
            characters += len(_text(row.pieces))
            if rows and characters > _STRETCH_CHARACTERS:
                break
            rows.append(row)
        language = _language(re.sub(r"^(.*/)?(.*(?=\.))?", "", self.name))
        if language:
            for is_note, run in groupby(rows, lambda row: row.kind == "note"):
                hunk = [] if is_note else list(run)
                for side in ("removed", "added"):
                    _colour([row for row in hunk if row.kind in (side, "same")], language)
        return rows


def parse(patch: str) -> list[File]:
    # Each line of content starts with a sign or a space, so none can pose as a header.
    return [_file(part.rstrip("\n")) for part in f"\n{patch}".split("\ndiff --git ")[1:]]


def _file(part: str) -> File:
    head, mark, rest = part.partition("\n@@ -")
    hunks, lines = (mark + rest).removeprefix("\n"), head.split("\n")
    skipped = ("index ", "--- ", "+++ ", "similarity ", "Binary files ")
    details = tuple(line for line in lines[1:] if not line.startswith(skipped))
    blobs = _BLOBS.search(head)
    old, new = (blob if blob.strip("0") else "" for blob in (blobs.groups() if blobs else ("", "")))
    is_binary = "\nBinary files " in head
    old_mode, new_mode = ("".join(side.findall(head)) for side in (_OLD_MODE, _NEW_MODE))
    added, removed = hunks.count("\n+"), hunks.count("\n-")
    return File(_name(lines), added, removed, details, hunks, is_binary, (old, new), (old_mode, new_mode))


def on_first_screen(files: Sequence[File]) -> set[int]:
    """The numbers of the files whose lines come with the page. The page's script fetches the others'."""
    chosen: set[int] = set()
    room = _FIRST_LINES
    for number, file in enumerate(files[:FIRST_FILES]):
        if file.hunks and not file.folded_as and file.lines <= room:
            chosen.add(number)
            room -= file.lines
    return chosen


def _name(head: list[str]) -> str:
    for start in ("rename to ", "+++ ", "--- "):
        for line in head[1:]:
            if line.startswith(start) and (name := line.removeprefix(start).rstrip("\t")) != "/dev/null":
                return name if start == "rename to " else _without_side(name)
    return _without_side(head[0][: len(head[0]) // 2])  # "a/NAME b/NAME"


def _without_side(name: str) -> str:
    return re.sub(r'^("?)[ab]/', r"\1", name)


def _rows(hunks: str) -> Iterator[Row]:
    old = new = 0
    for line in hunks.split("\n") if hunks else ():
        kind = _KINDS.get(line[:1])
        if kind:
            in_old, in_new = kind != "added", kind != "removed"
            yield Row(kind, [("", line[1:])], old if in_old else None, new if in_new else None)
            old, new = old + in_old, new + in_new
            continue
        start = _HUNK.match(line)
        if start:
            old, new = int(start[1]), int(start[2])
        yield Row("note", [("", line)])


@functools.lru_cache(maxsize=256)
def _language(ending: str) -> type[Lexer] | None:
    """By a suffix, or a name that has none. Each look-up tries every lexer's patterns."""
    return find_lexer_class_for_filename(ending)


def _colour(rows: list[Row], language: type[Lexer]) -> None:
    lines = [_text(row.pieces) for row in rows]
    if lines and max(map(len, lines)) <= _LONGEST_COLOURED:
        for row, line, pieces in zip(rows, lines, _lexed(lines, language(stripnl=False)), strict=False):
            if _text(pieces) == line:  # a lexer must not change what the reviewer reads
                row.pieces = [(colour, _text(list(run))) for colour, run in groupby(pieces, lambda piece: piece[0])]


def _lexed(lines: list[str], lexer: Lexer) -> Iterator[Pieces]:
    pieces: Pieces = []
    for kind, text in lexer.get_tokens("\n".join(lines) + "\n"):
        colour = _colour_of(kind)
        *whole, rest = text.split("\n")
        for end in whole:
            yield [*pieces, (colour, end)]
            pieces = []
        pieces.append((colour, rest))


@functools.cache
def _colour_of(kind: _TokenType) -> str:
    return next((name for family, name in _COLOURS if is_token_subtype(kind, family)), "")


def _text(pieces: Pieces) -> str:
    return "".join(text for _, text in pieces)
