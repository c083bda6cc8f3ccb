"""Reading text however it was saved, and showing foreign text so that it stays text."""

import codecs
import re

from dropline.errors import BadText

# UTF-32 comes first, because its little-endian mark begins with UTF-16's.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")
_TERMINAL_CODES = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")
_INVISIBLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_FENCE = re.compile(r"(\s*+(?:[-*+] +|\d++[.)] +)?)(`{3,}+(?=[^`]*+$)|~{3,})")
_CODE_MARK = re.compile(r"`+|<!--|-->|</?(?:pre|code)\b")
_CLOSERS = {"<!--": "-->", "<pre": "</pre", "<code": "</code"}
_BINARY = "this is a binary file, or it mixes encodings. Save it as UTF-8 text."


def decode(data: bytes) -> str:
    if data.isascii() and b"\0" not in data:
        return data.decode()  # most files, several times faster
    encoding = _encoding_of(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        if encoding == "utf-8" and b"\0" in data:
            raise BadText(_BINARY) from None
        if encoding != "utf-8" or not _looks_western(data):
            line = data.count(b"\n", 0, error.start) + 1
            raise BadText("the text is in an unknown encoding. Save the file as UTF-8.", line) from None
        text = data.decode("cp1252")
    if "\0" in text:
        raise BadText(_BINARY)
    return text.lstrip("\ufeff")


def _encoding_of(data: bytes) -> str:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return encoding
    # Without a mark, UTF-16 shows as zero bytes that keep to the even or to the odd places.
    even, odd = data[0::2].count(0), data[1::2].count(0)
    if len(data) % 2 == 0 and max(even, odd) > max(4 * min(even, odd), len(data) // 40):
        return "utf-16-be" if even > odd else "utf-16-le"
    return "utf-8"


def _looks_western(data: bytes) -> bool:
    """Windows-1252 puts a stray high byte among plain letters. Other legacy encodings use long runs of them.

    A letter or a sign that is valid UTF-8 marks a damaged UTF-8 file, whose other letters would be garbled.
    """
    high = len(data) - len(data.decode("ascii", errors="ignore"))
    foreign = rb"[\xc0-\xff]{3}|[\x80-\xff]{4}|[\x81\x8d\x8f\x90\x9d]|[\xc2-\xdf][\x80-\xbf]|\xe2[\x80-\xbf]{2}"
    return high * 4 < len(data) and not re.search(foreign, data)


def lines_of(text: str) -> list[str]:
    """Lines with their endings. Unlike `splitlines`, only CR and LF end a line."""
    return _LINE.findall(text)


def unix(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def visible(text: str) -> str:
    """Spell out the characters that could drive a terminal, hide text or make grep call a file binary."""
    return _INVISIBLE.sub(lambda match: _spelled(ord(match[0])), text.replace("\r\n", "\n"))


def _spelled(code: int) -> str:
    if 0xDC80 <= code <= 0xDCFF:  # a byte that was not UTF-8
        code -= 0xDC00
    return f"\\x{code:02x}" if code < 0x100 else f"\\u{code:04x}"


def readable(output: bytes) -> str:
    """A program's output, which may hold any bytes, as text without its colours."""
    return visible(_TERMINAL_CODES.sub("", output.decode(errors="surrogateescape")))


def one_line(text: str, most: int = 300) -> str:
    if len(text) <= most and text.isascii() and text.isprintable() and "  " not in text:
        return text.strip()  # most texts, several times faster
    flat = visible(" ".join(text.lstrip()[: most * 20].split()))
    return flat if len(flat) <= most else flat[: most - 3].rstrip() + "..."


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def ends_of(text: str, most: int) -> str:
    """The start and the end of a long text. Most is given to the end, where failures are reported."""
    if len(text) <= most:
        return text
    return f"{text[: most // 4]}\n[... {len(text) - most} characters left out ...]\n{text[most // 4 - most :]}"


def fenced(text: str, language: str = "text") -> str:
    """A code block that no text inside can close."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`{3,}", text))])
    body = text.removesuffix("\n")
    return f"{fence}{language}\n{body}\n{fence}\n"


def outside_code(text: str) -> list[str]:
    """The lines that start in no code block, code span or HTML comment. What is in doubt counts as code."""
    prose, fence, closer, columns = [], "", "", range(0)
    for line in unix(text).expandtabs(4).split("\n"):
        bare, indent = line.strip(), len(line) - len(line.lstrip())
        if fence:
            if indent in columns and bare.startswith(fence) and not bare.strip(fence[0]):
                fence = ""
        elif closer[:1] in ("", "`") and (opening := _FENCE.match(line)):
            column, fence, closer = len(opening[1]), opening[2], ""
            # In a list, a fence further left would start a new block and not end this one.
            columns = range(4) if column < 2 else range(column, max(4, column + 1))
        elif not bare and closer.startswith("`"):
            closer = ""  # a span ends with its paragraph
        else:
            if not closer and indent < 4:
                prose.append(line)
            closer = _still_open(line, closer)
    return prose


def _still_open(line: str, closer: str) -> str:
    """What must come to end the span, comment or element that is open after this line."""
    for mark in _CODE_MARK.findall(line.lower()):
        if mark == closer:
            closer = ""
        elif not closer:
            closer = mark if mark[0] == "`" else _CLOSERS.get(mark, "")
    return closer
