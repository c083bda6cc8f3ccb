"""The version of all that Dropline stores, and the refusal of a newer one. docs/formats.md has the rules."""

import re
from pathlib import Path

from dropline.errors import BadText

FORMAT = 2


class NewerFormat(BadText):
    """A later release wrote this. Unlike other files that cannot be read, it is left exactly where and as it is."""

    def __init__(self, what: str, written_as: int, task_id: str = "") -> None:
        super().__init__(
            f"a newer Dropline wrote {what} (format {written_as}), and this one reads only up to format {FORMAT}. "
            "It is left as it is. Upgrade Dropline to open it."
        )
        self.task_id = task_id


def number_in(word: str) -> int:
    """0 for a word that names no format."""
    return int(word.lstrip("0")[:9]) if re.fullmatch(r"0*[1-9][0-9]*", word) else 0


def check_mark(path: Path) -> int:
    """A home's format, from its state/format. 0 if that is missing or damaged. A newer home is refused."""
    try:
        data = path.read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        return 0
    # Only the first word counts, so that a later format can say more there and still be named.
    words = data.decode("utf-8-sig", errors="replace").split()
    if (written_as := number_in(words[0] if words else "")) > FORMAT:
        raise NewerFormat(f"the home {path.parent.parent}", written_as)
    return written_as
