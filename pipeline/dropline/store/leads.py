"""An index that points into the records: a folder under state/indexes/, with a file of lines for each key.

A line is written before the step that it tells of, and may be there twice. So it is only a lead: the record decides.
The folder counts as whole only while it holds a mark, and whoever misses the mark fills it from the records.
"""

import os
from collections.abc import Callable, Iterable
from contextlib import suppress

from dropline import fs
from dropline.home import Home

_WHOLE, _FILLING = ".whole", ".filling"


class Leads:
    def __init__(self, home: Home, name: str, derive: Callable[[], Iterable[tuple[str, bytes]]]) -> None:
        """`derive` gives every key and line that the records imply."""
        self._folder = f"{home.indexes}/{name}"
        self._derive = derive

    def add(self, key: str, line: bytes = b"", *, durable: bool = False) -> None:
        self.ensure()
        path = self._append(key, line)
        if durable:
            fs.sync([path, self._folder])

    def remove(self, key: str) -> None:
        with suppress(FileNotFoundError):
            os.unlink(f"{self._folder}/{key}")

    def has(self, key: str) -> bool:
        self.ensure()
        return os.path.exists(f"{self._folder}/{key}")

    def listed(self) -> list[str]:
        """Every key."""
        self.ensure()
        with suppress(FileNotFoundError):
            return [name for name in os.listdir(self._folder) if not name.startswith(".")]
        return []

    def lines(self, key: str, last_bytes: int | None = None) -> list[bytes]:
        """Oldest first. A crash, or `last_bytes`, may have cut one short."""
        self.ensure()
        with suppress(FileNotFoundError), open(f"{self._folder}/{key}", "rb") as file:
            if last_bytes is not None:
                file.seek(max(os.fstat(file.fileno()).st_size - last_bytes, 0))
            return file.read().splitlines()
        return []

    def ensure(self) -> bool:
        """Whether it had to be filled. Any number of processes and threads may do that at once."""
        was_lost = False
        while not os.path.exists(whole := f"{self._folder}/{_WHOLE}"):
            was_lost = True
            fs.write(filling := f"{self._folder}/{_FILLING}", b"")
            if written := {self._append(key, line) for key, line in self._derive()}:
                fs.sync([*written, self._folder])
            with suppress(FileNotFoundError):  # another has finished first, or the folder was deleted meanwhile
                os.rename(filling, whole)
        return was_lost

    def _append(self, key: str, line: bytes) -> str:
        fs.append_lines(path := f"{self._folder}/{key}", line and line + b"\n")
        return path


def discard_all(home: Home) -> None:
    """Each is made anew by whoever next needs it."""
    for mark in list(home.indexes.glob(f"*/{_WHOLE}")):
        with suppress(FileNotFoundError):
            fs.remove_tree(mark.parent.rename(home.indexes / f".{os.urandom(6).hex()}"))
