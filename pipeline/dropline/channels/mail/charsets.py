"""Bytes to text, when the label may be missing, unknown or wrong."""

import codecs
import re
from contextlib import suppress

from dropline.errors import BadText
from dropline.text import decode

# Mail programs write the name of the narrow set, and use the wide one.
_WIDER = {"gb2312": "gb18030", "gbk": "gb18030", "euc_kr": "cp949", "shift_jis": "cp932", "big5": "cp950"}
_WIDER |= {"iso8859-1": "cp1252", "tis-620": "cp874", "iso2022_jp": "iso2022_jp_ext", "ascii": "utf-8"}
_SPELLINGS = {"windows-874": "cp874", "windows-31j": "cp932", "iso-8859-8-i": "iso8859-8", "unicode-1-1-utf-7": "utf-7"}
_NO_CHARSETS = ("unicode-escape", "raw-unicode-escape", "punycode", "idna", "undefined")


def decoded(data: bytes, label: str | None) -> str:
    return re.sub("[\0\ud800-\udfff]", "\ufffd", _decode(data, _codec(label or ""))).lstrip("\ufeff")


def unfolded(calendar: bytes, label: str | None) -> str:
    """A calendar's line may be folded in the middle of a letter."""
    # A space before a fold belongs to the text, unless every line has been padded.
    if re.match(rb"(?i)(?:\xef\xbb\xbf)?\s*+BEGIN:VCALENDAR[ \t]", calendar):
        calendar = b"\n".join(line.rstrip(b" \t") for line in calendar.splitlines())
    return decoded(re.sub(rb"\r?\n[ \t]", b"", calendar), label)


def _codec(label: str) -> str:
    label = label.lower().partition("*")[0].removeprefix("x-")
    with suppress(LookupError, ValueError):
        name = codecs.lookup(_SPELLINGS.get(label, label)).name
        "".encode(name)  # refuses the codecs that are not for text
        return "" if name in _NO_CHARSETS else _WIDER.get(name, name)
    return ""


def _decode(data: bytes, codec: str) -> str:
    if codec:
        try:
            return data.decode(codec)
        except UnicodeError:
            pass  # The label is wrong.
    try:
        return decode(data)
    except BadText:
        return data.decode(codec or "utf-8", errors="replace")  # A mail cannot be sent back to be saved again.
