"""A copy of a running home as it was at one moment, made with the ledger's lock held only for the last changes."""

import os
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from dropline import fs
from dropline.errors import Transient
from dropline.home import Home
from dropline.store.ledger import Ledger

_PASSES = 200
_COARSEST_CLOCK = 2  # seconds; a folder that changed more recently may change again with no new time to show it
# Large, and only ever added to, so a link is as good as a copy.
_LINKED = ("state/commits/", "state/logs/", "state/diffs/", "state/attachments/", "state/pictures/")
# Few, and changed in place, which no folder's time shows.
_WATCHED = ("queues/", "state/journal/", "state/money/")


class Snapshot:
    def __init__(self, home: Home, target: Path, is_wanted: Callable[[str], bool]) -> None:
        """`is_wanted` is asked about each path from the home."""
        self.home, self.target, self.is_wanted = home, target, is_wanted
        self.not_plain: set[str] = set()  # links and devices, which are left out
        self._listed: dict[str, dict[str, tuple[int, ...]]] = {}  # a subfolder has an empty signature
        self._at_rest: dict[str, tuple[int, int]] = {}

    def take(self) -> None:
        """A person's `mv` takes no lock, so it is whole only once a pass has found nothing new."""
        self._follow("")
        with Ledger(self.home, "backup").lock():
            for _ in range(_PASSES):
                if not self._follow(""):
                    return
        raise Transient(f"{self.home.root} changes too fast to be copied. Run `dropline pause`, and try again.")

    def _follow(self, folder: str) -> bool:
        """Bring one folder's copy up to date, with all under it. Returns whether anything had changed."""
        before = self._listed.get(folder, {})
        (self.target / folder).mkdir(parents=True, exist_ok=True)
        now = self._listed[folder] = self._list(folder)
        changed = [name for name in before.keys() | now.keys() if before.get(name) != now.get(name)]
        for name in changed:
            if name in before:
                self._forget(f"{folder}{name}")
            if now.get(name):
                self._copy(f"{folder}{name}")
        inside = [self._follow(f"{folder}{name}/") for name, signature in now.items() if not signature]
        return bool(changed) or any(inside)

    def _list(self, folder: str) -> dict[str, tuple[int, ...]]:
        found: dict[str, tuple[int, ...]] = {}
        is_watched = folder.startswith(_WATCHED)
        with suppress(FileNotFoundError, NotADirectoryError):
            status = os.stat(self.home.root / folder)
            if self._at_rest.get(folder) == (status.st_ino, status.st_ctime_ns) and not is_watched:
                return self._listed[folder]
            if time.time() - status.st_ctime > _COARSEST_CLOCK:
                self._at_rest[folder] = (status.st_ino, status.st_ctime_ns)
            for entry in os.scandir(self.home.root / folder):
                if self.is_wanted(f"{folder}{entry.name}"):
                    with suppress(FileNotFoundError):
                        found |= self._signed(folder, entry)
        return found

    def _signed(self, folder: str, entry: os.DirEntry[str]) -> dict[str, tuple[int, ...]]:
        if entry.is_dir(follow_symlinks=False):
            return {entry.name: ()}
        if not entry.is_file(follow_symlinks=False):
            self.not_plain.add(f"{folder}{entry.name}")
            return {}
        if folder.startswith(_LINKED):
            return {entry.name: (entry.inode(),)}  # the link keeps the number from being used again
        status = entry.stat(follow_symlinks=False)
        return {entry.name: (status.st_ino, status.st_mtime_ns, status.st_size)}

    def _forget(self, path: str) -> None:
        if (self.target / path).is_dir():
            for known in [each for each in self._listed if each.startswith(f"{path}/")]:
                del self._listed[known]
                self._at_rest.pop(known, None)
        fs.remove_tree(self.target / path)

    def _copy(self, path: str) -> None:
        source, target = self.home.root / path, self.target / path
        with suppress(OSError):
            if path.startswith(_LINKED):
                return os.link(source, target)
        try:
            shutil.copy2(source, target, follow_symlinks=False)
        except FileNotFoundError:  # it may come back unchanged, and must then count as new
            folder, _, name = path.rpartition("/")
            self._listed[f"{folder}/".lstrip("/")][name] = (0,)
        return None
