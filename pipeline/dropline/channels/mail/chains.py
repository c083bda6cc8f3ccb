"""Which thread each mail is in, ours included, and what a reply to it must refer to."""

from collections.abc import Sequence
from pathlib import Path
from urllib.parse import quote, unquote

import msgspec

from dropline import fs, jsonfiles
from dropline.channels import health
from dropline.channels.mail.headers import digest
from dropline.home import Home

_MOST_REFERENCES = 20


class Note(msgspec.Struct, frozen=True):
    source: str  # a calendar's name, for an invitation and whatever answers it
    thread: str
    references: tuple[str, ...]
    at: float


class Chains:
    def __init__(self, home: Home, name: str) -> None:
        self.folder = health.folder_of(home) / f"{name}.mails"

    def note_on(self, message_id: str) -> Note | None:
        return jsonfiles.load(self._path(message_id), Note)

    def nearest(self, references: Sequence[str]) -> Note | None:
        return next(filter(None, map(self.note_on, reversed(references))), None)

    def add(self, message_id: str, note: Note) -> None:
        """The first stands, so that a later mail with the same id moves no thread."""
        if message_id and not self.note_on(message_id):
            fs.replace(self._path(message_id), msgspec.json.encode(note))

    def forget_old(self) -> None:
        for path in health.long_unchanged(self.folder):
            path.unlink(missing_ok=True)

    def references_for_reply(self, parent: str) -> tuple[str, ...]:
        note = self.note_on(parent)
        chain = (*(note.references if note else ()), parent) if parent else ()
        return (*chain[:1], *chain[1:][1 - _MOST_REFERENCES :])

    def _path(self, message_id: str) -> Path:
        return self.folder / digest(message_id)


def url_of(message_id: str) -> str:
    """As in RFC 2392."""
    return f"mid:{quote(message_id, safe='@')}" if message_id else ""


def id_in(url: str) -> str:
    message_id = unquote(url.removeprefix("mid:")) if url.startswith("mid:") else ""
    return message_id if message_id.isascii() and message_id.isprintable() else ""
