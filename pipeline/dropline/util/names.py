"""File names: which are tasks, which are an editor's temporary files, and how any of them is kept as text."""

import os
import re
from collections.abc import Iterator
from itertools import count

TASK_SUFFIXES = (".md", ".markdown", ".txt")
REASON_SUFFIX = ".reason"  # lies beside a file that cannot be written to, and says what is wrong with it

_LITTER = re.compile(
    r"^\.|^#.*#$|^~(\$|syncthing~)|^(4913|5036|5159|thumbs\.db|desktop\.ini|(?-i:sed\w{6}))$|___jb_\w+___$|"
    r"(~|\.(sw[a-px]|te?mp(\.[\w.]{1,20})?|part|partial|filepart|crdownload|crswap|kate-swp|sb-[\w-]+|reason))$",
    re.IGNORECASE,
)
_SYNC_CONFLICT = re.compile(
    r"\.(sync|edit)-conflict|\([^()]*(conflicted copy|case conflict)[^()]*\)|_conflict-\d{8}", re.I
)
_MOST_BYTES = 255


def is_temporary(name: str) -> bool:
    return bool(_LITTER.search(name)) and (name.startswith((".", "~$")) or not is_task(name))


def is_task(name: str) -> bool:
    return name.lower().endswith(TASK_SUFFIXES)


def is_sync_conflict(name: str) -> bool:
    return bool(_SYNC_CONFLICT.search(name))


def packed(name: str) -> str:
    """A name from the system as valid Unicode: a byte that is not UTF-8 becomes NUL and its two digits."""
    return name if name.isascii() else re.sub("[\udc80-\udcff]", lambda m: f"\0{ord(m[0]) - 0xDC00:02x}", name)


def unpacked(name: str) -> str:
    return re.sub("\0([0-9a-f]{2})", lambda m: chr(0xDC00 + int(m[1], 16)), name) if "\0" in name else name


def with_suffixes(name: str, tag: str) -> Iterator[str]:
    """The name itself, and then the names to try after a clash."""
    yield name
    stem, extension = os.path.splitext(name)
    for number in count(1):
        ending = f"-{tag}{f'-{number}' if number > 1 else ''}{extension[:20]}"
        yield shortened(stem, _MOST_BYTES - len(ending.encode())) + ending


def slug(text: str, most_bytes: int, most_words: int | None = None) -> str:
    """A text's words, joined by dashes, for use in a file's name."""
    return shortened("-".join(re.findall(r"\w+", text)[:most_words]), most_bytes)


def shortened(name: str, most_bytes: int) -> str:
    plain = unpacked(name)
    while len(os.fsencode(plain)) > most_bytes:
        plain = plain[:-1]
    return packed(plain)
