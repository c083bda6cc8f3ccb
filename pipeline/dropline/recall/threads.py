"""An index of each thread's messages and tickets. It is rebuilt from the records whenever it is missing."""

import os
from collections.abc import Iterator
from contextlib import suppress

import msgspec

from dropline import fs
from dropline.home import Home
from dropline.recall.entries import Entry, entry_for, is_remembered, task_of
from dropline.store import records
from dropline.task.record import Record

_DECODER = msgspec.json.Decoder(Entry)


class Threads:
    """An entry is written before the step that it describes, so it is a lead: the record decides."""

    def __init__(self, home: Home) -> None:
        self.home = home
        self.folder = f"{home.indexes}/threads"

    def add(self, thread: str, entry: Entry) -> None:
        self._ensure()
        fs.append_lines(path := f"{self.folder}/{thread}", msgspec.json.encode(entry) + b"\n")
        if entry.is_ticket:
            fs.sync([path, self.folder])

    def exists(self, thread: str) -> bool:
        self._ensure()
        return os.path.exists(f"{self.folder}/{thread}")

    def messages(self, thread: str) -> list[Entry]:
        """Oldest first. A message that was judged twice, after a crash, counts once."""
        by_id = {entry.id: entry for entry in self._entries(thread) if not entry.is_ticket}
        once = {(entry.at, entry.sender, entry.text): entry for entry in by_id.values()}
        return sorted(once.values(), key=lambda entry: entry.at)

    def tickets(self, thread: str) -> list[Record]:
        """Those that subscribe to the thread, ended ones included, oldest first."""
        leads = dict.fromkeys(entry.id for entry in self._entries(thread, b'"is_ticket":true') if entry.is_ticket)
        found = (records.load(self.home, task_id) for task_id in leads)
        return [record for record in found if record and thread in record.threads]

    def _entries(self, thread: str, holding: bytes = b"") -> Iterator[Entry]:
        self._ensure()
        with suppress(FileNotFoundError), open(f"{self.folder}/{thread}", "rb") as file:
            for line in file:
                if holding in line:
                    with suppress(msgspec.MsgspecError, UnicodeDecodeError):
                        yield _DECODER.decode(line)

    def _ensure(self) -> None:
        if os.path.isdir(self.folder):
            return
        draft = self.home.indexes / f"threads.{os.getpid()}"
        draft.mkdir(parents=True, exist_ok=True)
        for ended in (False, True):
            for record in records.every(self.home, ended=ended):
                if (record.origin or record.threads) and is_remembered(record):
                    words = task.words if (task := task_of(self.home, record)) else ""
                    leads = [(thread, True) for thread in record.threads] + [(record.thread, False)] * bool(
                        record.origin
                    )
                    for thread, is_ticket in leads:
                        entry = entry_for(record, words, is_ticket=is_ticket)
                        fs.append_lines(draft / thread, msgspec.json.encode(entry) + b"\n")
        try:
            fs.rename_new(draft, self.folder)
        except FileExistsError:
            fs.remove_tree(draft)
