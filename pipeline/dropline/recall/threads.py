"""An index of each thread's messages and tickets. It is rebuilt from the records whenever it is missing."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import chain

import msgspec

from dropline.home import Home
from dropline.recall.entries import Entry, entry_for, is_remembered, task_of
from dropline.store import records
from dropline.store.index import SecondaryIndex
from dropline.task.record import Record

_DECODER = msgspec.json.Decoder(Entry)


class Threads:
    """An entry is written before the step that it describes, so it is a lead: the record decides."""

    def __init__(self, home: Home) -> None:
        self.home = home
        self._leads = SecondaryIndex(home, "threads", self._on_record)

    def add(self, thread: str, entry: Entry) -> None:
        self._leads.add(thread, msgspec.json.encode(entry), durable=entry.is_ticket)

    def exists(self, thread: str) -> bool:
        return self._leads.has(thread)

    def messages(self, thread: str) -> list[Entry]:
        """Oldest first. A message that was judged twice, after a crash, counts once."""
        by_id = {entry.id: entry for entry in self._entries(thread) if not entry.is_ticket}
        once = {(entry.at, entry.sender, entry.text): entry for entry in by_id.values()}
        return sorted(once.values(), key=lambda entry: entry.at)

    def tickets(self, thread: str) -> list[Record]:
        """Those that subscribe to the thread, ended ones included, oldest first."""
        leads = dict.fromkeys(entry.id for entry in self._entries(thread, b'"is_ticket":true') if entry.is_ticket)
        found = records.among(self.home, leads)
        return [record for record in found if record and thread in record.conversation.threads]

    def _entries(self, thread: str, holding: bytes = b"") -> Iterator[Entry]:
        for line in self._leads.lines(thread):
            if holding in line:
                with suppress(msgspec.MsgspecError, UnicodeDecodeError):
                    yield _DECODER.decode(line)

    def _on_record(self) -> Iterator[tuple[str, bytes]]:
        for record in chain(records.every(self.home, ended=False), records.every(self.home, ended=True)):
            if (record.origin or record.conversation.threads) and is_remembered(record):
                words = task.words if (task := task_of(self.home, record)) else ""
                for thread in record.conversation.threads:
                    yield thread, msgspec.json.encode(entry_for(record, words, is_ticket=True))
                if record.origin:
                    yield record.thread, msgspec.json.encode(entry_for(record, words, is_ticket=False))
