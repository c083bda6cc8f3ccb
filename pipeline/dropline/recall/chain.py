"""Show a message, a thread or a ticket with its neighbours' ids. The router, the agent and `show` all read this."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from msgspec.structs import replace

from dropline import clock
from dropline.config import Config
from dropline.config.settings import NO_REPO
from dropline.home import Home
from dropline.recall import privacy
from dropline.recall.catalog import Catalog
from dropline.recall.entries import Entry, is_remembered, task_of
from dropline.recall.threads import Threads
from dropline.store import records
from dropline.task.document import ID
from dropline.task.record import THREAD_ID, Record
from dropline.text import fenced, one_line

PAGE_CHARACTERS = 4000
_PAGE_MESSAGES = 20
_NEIGHBOURS = 2
_HITS = 8


@dataclass(frozen=True)
class Reader:
    """Whose eyes. With no `repo` they are the operator's, and see everything."""

    repo: str | None = None
    own: Record | None = None  # the ticket whose agent is reading


class Recall:
    def __init__(self, home: Home, config: Config, reader: Reader) -> None:
        self.home, self.config, self.reader = home, config, reader
        self.threads = Threads(home)

    def may_see(self, record: Record) -> bool:
        own = self.reader.own
        if self.reader.repo is None or (own and own.id == record.id):
            return True
        # A stranger's words reach no other agent, and an agent that works from them is shown nobody else's.
        if record.by_stranger or not is_remembered(record) or (own and own.by_stranger):
            return False
        if own and not record.grant and record.thread in own.threads:
            return True
        if not privacy.may_reach(record, privacy.readers_of(own, self.config), self.config):
            return False
        # A text has no repository of its own, so it sees what the channel that asked for it does.
        repos = {self.reader.repo, self._repo_of_channel(own) if own and self.reader.repo == NO_REPO else None}
        is_code = record.grant is not None and record.grant.repo != NO_REPO
        repo = record.grant.repo if record.grant and is_code else self._repo_of_channel(record)
        return repo is not None and repo in repos

    def _repo_of_channel(self, record: Record) -> str | None:
        channel = self.config.channels.get(record.origin.source) if record.origin else None
        return channel.repo if channel else None

    def show(self, wanted: str, start: int = 0) -> str | None:
        """One page, from character or message number `start`. None if this reader can see no such thing."""
        if THREAD_ID.fullmatch(wanted):
            return self._thread(wanted, start)
        record = records.load(self.home, wanted) if ID.fullmatch(wanted) else None
        if not record or not self.may_see(record):
            return None
        task = task_of(self.home, record)
        said = (f"[{said.kind}: {said.author}]\n{said.text}" for said in record.inputs if said.kind != "system")
        text = "\n\n".join([task.words if task else "(its file is gone)", *said])
        rest = start + PAGE_CHARACTERS
        more = [f"More: {wanted} from {rest}"] if len(text) > rest else []
        return "\n".join([self.summary(record), fenced(text[start:rest]).rstrip(), *more, *self.neighbours(record)])

    def look_up(self, wanted: str, search: str, start: int) -> str:
        return "\n".join(map(self.summary, self.search(search))) if search else self.show(wanted, start) or ""

    def search(self, query: str, *, only_tickets: bool = False, most: int = _HITS) -> list[Record]:
        return list(islice(self.visible(Catalog(self.home).search(query, only_tickets=only_tickets)), most))

    def visible(self, ids: Iterator[str]) -> Iterator[Record]:
        found = (records.load(self.home, task_id) for task_id in islice(ids, 2000))
        return (record for record in found if record and self.may_see(record))

    def summary(self, record: Record, most: int = 120) -> str:
        task = task_of(self.home, record)
        words = f"{task.title}: {task.words}" if task and task.title not in task.words else task.words if task else ""
        state = ", ".join(filter(None, [record.folder or "gone", record.waiting or record.outcome]))
        kind = "ticket" if record.grant else "message"
        return (
            f"{kind} {record.id} ({state}; {record.asked_by}, {clock.stamp(record.created)}): {one_line(words, most)}"
        )

    def neighbours(self, record: Record) -> list[str]:
        lines = []
        for thread in dict.fromkeys([*filter(None, [record.thread]), *record.threads]):
            messages = self.messages_in(thread)
            at = next((n for n, entry in enumerate(messages) if entry.id == record.id), len(messages))
            near = [
                entry for entry in messages[max(at - _NEIGHBOURS, 0) : at + _NEIGHBOURS + 1] if entry.id != record.id
            ]
            lines += [f"thread {thread} ({len(messages)} messages)", *(f"  {_line(entry, 80)}" for entry in near)]
            lines += [f"  {self.summary(other, 80)}" for other in self._tickets(thread) if other.id != record.id]
        linked = (records.load(self.home, other) for other in filter(None, [record.replaces, record.copy_of]))
        return lines + [f"follows {self.summary(other, 80)}" for other in linked if other and self.may_see(other)]

    def messages_in(self, thread: str) -> list[Entry]:
        messages = self.threads.messages(thread)
        if self.reader.repo is None:
            return messages
        own = self.reader.own
        members = [entry for entry in messages if not entry.by_stranger]
        # One by one, since the messages of a mail thread need not have the same readers.
        found = (records.load(self.home, entry.id) for entry in members)
        seen = {record.id for record in found if record and self.may_see(replace(record, inputs=(), audiences=()))}
        return [entry for entry in messages if entry.id in seen or (own and entry.id == own.id)]

    def _tickets(self, thread: str) -> Sequence[Record]:
        return [record for record in self.threads.tickets(thread) if self.may_see(record)][-_HITS:]

    def _thread(self, thread: str, start: int) -> str | None:
        messages, tickets = self.messages_in(thread), self._tickets(thread)
        if not messages and not tickets:
            return None
        rest = start + _PAGE_MESSAGES
        lines = [f"thread {thread} ({len(messages)} messages)", *(_line(entry, 200) for entry in messages[start:rest])]
        more = [f"More: {thread} from {rest}"] if len(messages) > rest else []
        return "\n".join([*lines, *more, *map(self.summary, tickets)])


def _line(entry: Entry, most: int) -> str:
    return f"message {entry.id} ({one_line(entry.sender, 60)}, {clock.stamp(entry.at)}): {one_line(entry.text, most)}"
