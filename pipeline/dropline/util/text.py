"""Reading text however it was saved, and showing foreign text so that it stays text."""

import re

from dropline.util.errors import BadText

# Each further candidate takes short texts from the others, above all from Windows-1252. UTF-7, HZ and ISO-2022 are
# left out because plain ASCII can pass for them.
_ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"),
    *("cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "cp1255", "cp1256", "cp874", "koi8-r"),
    *("cp932", "euc_jis_2004", "gb18030", "big5hkscs", "cp949"),
)
_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")
_TERMINAL_CODES = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")
_INVISIBLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_FENCE = re.compile(r"(\s*+(?:[-*+] +|\d++[.)] +)?)(`{3,}+(?=[^`]*+$)|~{3,})")
_CODE_MARK = re.compile(r"`+|<!--|-->|</?(?:pre|code)\b")
_CLOSERS = {"<!--": "-->", "<pre": "</pre", "<code": "</code"}
_BINARY = "this is a binary file, or its encoding is unknown. Save it as UTF-8 text."


def decode(data: bytes) -> str:
    """Raises `BadText` for a binary file."""
    import chardet  # here, since the far side of a machine uses this module and has only msgspec

    guesses = chardet.detect_all(
        data, ignore_threshold=True, max_bytes=len(data) + 1, include_encodings=_ENCODINGS, compat_names=False
    )
    # A line or two says little, and Windows-1252 is by far the commonest.
    detected = max(guesses, key=lambda guess: guess["confidence"] * (2 if guess["encoding"] == "cp1252" else 1))
    try:
        # chardet names no encoding for ASCII that is dense with control characters, such as a coloured log.
        text = data.decode(detected["encoding"] or "utf-8")
    except UnicodeDecodeError:
        raise BadText(_BINARY) from None
    if "\0" in text:
        raise BadText(_BINARY)
    return text.lstrip("\ufeff")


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
    flat = visible(" ".join(text.lstrip()[: most * 20].split()))
    if len(flat) <= most:
        return flat
    return flat[: most - 3].rstrip() + "..."


def counted(number: int, noun: str) -> str:
    if number == 1:
        return f"1 {noun}"
    return f"{number} {noun}s"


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
