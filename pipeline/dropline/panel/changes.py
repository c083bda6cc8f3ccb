"""Every file of a ticket's change. The stored patch is read first, and the ticket's commits have what it lacks."""

import functools
import os
import re
from dataclasses import dataclass, replace
from functools import cached_property

from dropline import git
from dropline.git.repository import Repository
from dropline.home import Home
from dropline.panel import diffs
from dropline.panel.diffs import File
from dropline.panel.items import Missing, content_of
from dropline.task.document import digest
from dropline.task.review import Diff
from dropline.util import limits
from dropline.util.text import visible
from dropline.work.review import split_diff, whole_patch

PICTURE_BYTES = 32 * limits.MIB
SIDES = ("before", "after")
# By content, and never SVG, which can hold a script.
_PICTURES = {
    "image/png": rb"\x89PNG\r\n\x1a\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"(?s)RIFF....WEBP",
}
_NUMSTAT = re.compile(r"([\d-]+)\t([\d-]+)\t(?:\x00([^\x00]+)\x00)?([^\x00]+)\x00")
_GONE = "that is no longer kept, or the ticket has moved on. Open the ticket again."


@dataclass(frozen=True)
class Changes:
    home: Home
    task_id: str
    diff: Diff
    between: tuple[str, str] | None  # the base and the commit; None for work that may hold a secret
    has_file: bool  # part of the cache's key, since retention deletes it

    @cached_property
    def _stored(self) -> tuple[str, str]:
        path = self.home.root / self.diff.file
        return whole_patch(self.diff, content_of(self.home.diffs, path, limits.DIFF_BYTES) if self.has_file else None)

    @property
    def text(self) -> str:
        return self._stored[0]

    @property
    def warning(self) -> str:
        """Why `files` is not the whole change."""
        return "" if self._stored[1] and self._listed else self._stored[1]

    @cached_property
    def key(self) -> str:
        """Names this change in an address, so that no part of a later one is taken for a part of it."""
        return digest(repr((self.diff, self.between, self.has_file)))

    @cached_property
    def files(self) -> list[File]:
        files = diffs.parse(self.text)
        if not self._stored[1] or not self._listed:
            return files
        whole = files[:-1]
        names = {file.name for file in whole}
        return whole + [file for file in self._listed if file.name not in names]

    @property
    def first_files(self) -> range:
        return range(len(self.files))[: diffs.FIRST_FILES]

    @property
    def later_files(self) -> range:
        return range(len(self.files))[diffs.FIRST_FILES :]

    @cached_property
    def on_first_screen(self) -> set[int]:
        return diffs.on_first_screen(self.files)

    def file(self, number: int) -> File:
        """With its lines."""
        if number >= len(self.files):
            raise Missing(_GONE)
        file = self.files[number]
        if file.hunks is not None or not self.between:
            return file
        paths = [f":(literal){path}" for path in self._listed[file]]
        options = ("-r", "-M", "-p", "--no-ext-diff", "--no-textconv")
        patch = self._commits.git("diff-tree", *options, *self.between, "--", *paths).stdout
        parts = diffs.parse(split_diff(b"\n\n" + patch)[1])  # two, if a file became a link
        return replace(file, hunks="\n".join(part.hunks or "\n".join(part.details) for part in parts))

    @cached_property
    def sizes(self) -> dict[str, int]:
        """Of each binary file's blobs, in bytes, as long as the ticket's commits are kept."""
        blobs = [blob for file in self.files if file.is_binary for blob in file.blobs if blob]
        if not blobs or not self._commits.path.is_dir():
            return {}
        found = self._commits.git("cat-file", "--batch-check=%(objectsize)", stdin=git.lines(blobs), check=False)
        sizes = zip(blobs, git.word(found).split("\n"), strict=False)
        return {blob: int(size) for blob, size in sizes if size.isdecimal()}

    def picture(self, number: int, side: str) -> tuple[bytes, str]:
        """A changed picture, and its media type."""
        blob = self.files[number].blobs[SIDES.index(side)] if number < len(self.files) and side in SIDES else ""
        if 0 < self.sizes.get(blob, 0) <= PICTURE_BYTES:
            data = self._commits.git("cat-file", "blob", blob).stdout
            for media_type, start in _PICTURES.items():
                if re.match(start, data):
                    return data, media_type
        raise Missing(_GONE)

    @property
    def _commits(self) -> Repository:
        return Repository(self.home.commits / f"{self.task_id}.git")

    @cached_property
    def _listed(self) -> dict[File, list[str]]:
        """Each file that git says is changed, without its lines, and with its old and new paths."""
        if not self.between or not self._commits.path.is_dir():
            return {}
        found = self._commits.git("diff-tree", "-r", "-M", "--numstat", "-z", *self.between, check=False)
        touched = {change.path: change for change in self._commits.touched(*self.between)} if found.ok else {}
        listed = {}
        for added, removed, old, new in _NUMSTAT.findall(os.fsdecode(found.stdout)) if found.ok else ():
            before, after = touched[old or new], touched[new]
            blobs, modes = _sides(before.old_blob, after.blob), _sides(before.old_mode, after.new_mode)
            details = (f"rename from {visible(old)}",) if old else ()
            if added == "-":
                file = File(visible(new), 0, 0, details, "", True, blobs, modes)
            else:
                file = File(visible(new), int(added), int(removed), details, None, False, blobs, modes)
            listed[file] = list(filter(None, [old, new]))
        return listed


def _sides(before: str, after: str) -> tuple[str, str]:
    """Git writes zeros for a side on which the file does not exist."""
    return before if before.strip("0") else "", after if after.strip("0") else ""


def changes_of(home: Home, task_id: str, diff: Diff, between: tuple[str, str] | None) -> Changes:
    """An open page asks again and again, so the last few are kept."""
    return _remembered(home, task_id, diff, between, bool(diff.file) and os.path.isfile(home.root / diff.file))


_remembered = functools.lru_cache(maxsize=4)(Changes)
