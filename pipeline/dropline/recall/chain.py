"""Show a message, a thread or a ticket with its neighbours' ids. The router, the agent and `show` all read this."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

from dropline import clock
from dropline.config import Config
from dropline.config.core import NO_REPO
from dropline.home import Home
from dropline.recall import privacy
from dropline.recall.catalog import Catalog
from dropline.recall.entries import Entry, is_remembered, task_of
from dropline.recall.threads import Threads
from dropline.store import records
from dropline.task.document import ID
from dropline.task.record import THREAD_ID, Record
from dropline.text import fenced, one_line
from dropline_prompts import Prompts

PAGE_CHARACTERS = 4000
_PAGE_MESSAGES = 20
_NEIGHBOURS = 2
_HITS = 8
_THREADS = 5  # of one ticket, the newest


@dataclass(frozen=True)
class Reader:
    """Who is reading. With no `repo` it is the operator, who sees everything."""

    repo: str | None = None
    own: Record | None = None  # the ticket whose agent is reading


class Recall:
    def __init__(self, home: Home, config: Config, reader: Reader) -> None:
        self.home, self.config, self.reader = home, config, reader
        self.threads = Threads(home)
        self._note = Prompts(home.prompts).notes("common/recall")

    def may_see(self, record: Record) -> bool:
        own = self.reader.own
        if self.reader.repo is None or (own and own.id == record.id):
            return True
        # A stranger's words reach no other agent, and an agent that works from them is shown nobody else's.
        if record.admission.by_stranger or not is_remembered(record) or (own and own.admission.by_stranger):
            return False
        if own and not record.grant and record.thread in own.conversation.threads:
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
        text = "\n\n".join([task.words if task else self._note("file_gone"), *said])
        rest = start + PAGE_CHARACTERS
        more = [self._note("more", id=wanted, start=rest)] if len(text) > rest else []
        return "\n".join([self.summary(record), fenced(text[start:rest]).rstrip(), *more, *self.neighbours(record)])

    def look_up(self, wanted: str, search: str, start: int) -> str:
        return "\n".join(map(self.summary, self.search(search))) if search else self.show(wanted, start) or ""

    def search(self, query: str, *, only_tickets: bool = False, most: int = _HITS) -> list[Record]:
        return list(islice(self.visible(Catalog(self.home).search(query, only_tickets=only_tickets)), most))

    def visible(self, ids: Iterator[str]) -> Iterator[Record]:
        found = records.among(self.home, islice(ids, 2000))
        return (record for record in found if record and self.may_see(record))

    def summary(self, record: Record, most: int = 120) -> str:
        task = task_of(self.home, record)
        words = f"{task.title}: {task.words}" if task and task.title not in task.words else task.words if task else ""
        return self._note(
            "summary",
            id=record.id,
            is_ticket=bool(record.grant),
            folder=record.folder,
            state=str(record.status.why) if record.status else "",
            at=clock.stamp(record.created),
            sender=one_line(record.asked_by, 120),
            text=one_line(words, most),
        )

    def neighbours(self, record: Record) -> list[str]:
        lines = []
        for thread in dict.fromkeys([*filter(None, [record.thread]), *record.conversation.threads[-_THREADS:]]):
            messages = self.threads.messages(thread)
            at = next((n for n, entry in enumerate(messages) if entry.id == record.id), len(messages))
            sides = (reversed(messages[:at]), messages[at + 1 :])
            before, after = (list(islice(self._readable(side), _NEIGHBOURS)) for side in sides)
            lines += [self._heading(thread, messages), *(f"  {self._line(each, 80)}" for each in before[::-1] + after)]
            lines += [f"  {self.summary(other, 80)}" for other in self._tickets(thread) if other.id != record.id]
        linked = self.visible(filter(None, [record.replaces, record.copy_of]))
        return lines + [self._note("follows", summary=self.summary(other, 80)) for other in linked]

    def _readable(self, messages: Iterable[Entry]) -> Iterator[Entry]:
        """One by one, since the messages of a mail thread need not have the same readers. Each costs its record."""
        own = self.reader.own
        for entry in messages:
            if self.reader.repo is None or (own and entry.id == own.id):
                yield entry
            elif not entry.by_stranger and (record := records.load(self.home, entry.id)):
                # Only the message itself is shown, so what was delivered to its ticket later does not count.
                alone = record.with_parts(replace(record.conversation, audiences=()))
                if self.may_see(alone):
                    yield entry

    def _tickets(self, thread: str) -> Sequence[Record]:
        return [record for record in self.threads.tickets(thread) if self.may_see(record)][-_HITS:]

    def _thread(self, thread: str, start: int) -> str | None:
        messages, tickets = self.threads.messages(thread), self._tickets(thread)
        page = list(islice(self._readable(messages[start:]), _PAGE_MESSAGES + 1))
        if not page and not tickets and not any(self._readable(messages[:start])):
            return None
        lines = [self._heading(thread, messages), *(self._line(entry, 200) for entry in page[:_PAGE_MESSAGES])]
        more = [self._note("more", id=thread, start=messages.index(entry)) for entry in page[_PAGE_MESSAGES:]]
        return "\n".join([*lines, *more, *map(self.summary, tickets)])

    def _heading(self, thread: str, messages: Sequence[Entry]) -> str:
        """To count those that an agent may see would take the record of each."""
        return self._note("thread", id=thread, count=len(messages) if self.reader.repo is None else None)

    def _line(self, entry: Entry, most: int) -> str:
        sender, text = one_line(entry.sender, 60), one_line(entry.text, most)
        return self._note("message", id=entry.id, sender=sender, at=clock.stamp(entry.at), text=text)
