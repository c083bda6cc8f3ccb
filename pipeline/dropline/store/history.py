"""Past messages, threads and tickets: their indexes, and showing one to whoever may see it.

The router, the agent and `dropline show` all read this.
"""

import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain, islice

import msgspec

from dropline.config import Config
from dropline.config.core import NO_REPO
from dropline.home import Home
from dropline.store import journal, privacy, records, tasks
from dropline.store.index import SecondaryIndex
from dropline.task.change import Task
from dropline.task.document import ID
from dropline.task.record import THREAD_ID, Record
from dropline.util import clock
from dropline.util.errors import DroplineError
from dropline.util.text import fenced, one_line
from dropline_prompts import Prompts

TEXT_CHARACTERS = 400
_WORD = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]+|[^\W_\u3040-\u30ff\u3400-\u9fff]+")
_MOST_TERMS = 60
_MOST_TEXT = 2000
PAGE_CHARACTERS = 4000
_PAGE_MESSAGES = 20
_NEIGHBOURS = 2
_HITS = 8
_THREADS = 5  # of one ticket, the newest


class Entry(msgspec.Struct, frozen=True, omit_defaults=True):
    id: str
    at: float
    sender: str
    text: str
    is_ticket: bool = False
    by_stranger: bool = False


_DECODER = msgspec.json.Decoder(Entry)


def entry_for(record: Record, words: str, *, is_ticket: bool = False) -> Entry:
    sender = record.origin.sender if record.origin else record.asked_by
    return Entry(record.id, record.created, sender, words[:TEXT_CHARACTERS], is_ticket, record.admission.by_stranger)


def task_of(home: Home, record: Record) -> Task | None:
    if not record.place:
        return None
    try:
        task = tasks.read(home, record.place)
    except (OSError, DroplineError):
        return None
    return task if task.id == record.id else None


def is_remembered(record: Record) -> bool:
    """What strangers said, repeats and the agent's own messages can be found with grep, and by no model."""
    return bool(record.grant or record.admission.kind)


class Threads:
    """An entry is written before the step that it describes, so it is only a hint: the record decides."""

    def __init__(self, home: Home) -> None:
        self.home = home
        self._index = SecondaryIndex(home, "threads", self._derive)

    def add(self, thread: str, entry: Entry) -> None:
        self._index.add(thread, msgspec.json.encode(entry), durable=entry.is_ticket)

    def exists(self, thread: str) -> bool:
        return self._index.has(thread)

    def messages(self, thread: str) -> list[Entry]:
        """Oldest first. A message that was judged twice, after a crash, counts once."""
        by_id = {entry.id: entry for entry in self._entries(thread) if not entry.is_ticket}
        once = {(entry.at, entry.sender, entry.text): entry for entry in by_id.values()}
        return sorted(once.values(), key=lambda entry: entry.at)

    def tickets(self, thread: str) -> list[Record]:
        """Those that subscribe to the thread, ended ones included, oldest first."""
        ids = dict.fromkeys(entry.id for entry in self._entries(thread, b'"is_ticket":true') if entry.is_ticket)
        found = records.among(self.home, ids)
        return [record for record in found if record and thread in record.conversation.threads]

    def _entries(self, thread: str, holding: bytes = b"") -> Iterator[Entry]:
        for line in self._index.lines(thread):
            if holding in line:
                with suppress(msgspec.MsgspecError, UnicodeDecodeError):
                    yield _DECODER.decode(line)

    def _derive(self) -> Iterator[tuple[str, bytes]]:
        for record in chain(records.every(self.home, ended=False), records.every(self.home, ended=True)):
            if (record.origin or record.conversation.threads) and is_remembered(record):
                task = task_of(self.home, record)
                words = task.words if task else ""
                for thread in record.conversation.threads:
                    yield thread, msgspec.json.encode(entry_for(record, words, is_ticket=True))
                if record.origin:
                    yield record.thread, msgspec.json.encode(entry_for(record, words, is_ticket=False))


def terms_in(text: str) -> list[str]:
    """Words without a plural's s, and pairs of characters for scripts that have no spaces."""
    terms = []
    for word in _WORD.findall(text.casefold()):
        if "\u3040" <= word[0] <= "\u9fff":
            terms += [word[at : at + 2] for at in range(max(len(word) - 1, 1))]
        else:
            terms.append(word.removesuffix("s") if len(word) > 3 else word)
    return list(dict.fromkeys(terms))


class Catalog:
    """One line for each: the id, T or M, and its terms. A later line replaces an earlier one."""

    def __init__(self, home: Home) -> None:
        self.home = home
        self._index = SecondaryIndex(home, "search", self._derive)

    def search(self, query: str, *, only_tickets: bool = False) -> Iterator[str]:
        """Ids, the best first: a rare term counts for more, and the newer wins a tie."""
        rows = self._rows(only_tickets)
        wanted = {term.encode() for term in terms_in(query)[:_MOST_TERMS]}
        hits = [(task_id, shared) for task_id, row in rows.items() if (shared := wanted.intersection(row.split()))]
        spread = Counter(term for _, shared in hits for term in shared)
        worth = {term: math.log(1 + len(rows) / count) for term, count in spread.items()}
        hits.reverse()
        hits.sort(key=lambda hit: -round(sum(worth[term] for term in hit[1]), 6))
        return (task_id.decode() for task_id, _ in hits)

    def newest_tickets(self) -> Iterator[str]:
        return (task_id.decode() for task_id in reversed(self._rows(only_tickets=True)))

    def _rows(self, only_tickets: bool) -> dict[bytes, bytes]:
        self._catch_up()
        rows: dict[bytes, bytes] = {}
        for line in self._index.lines("terms"):
            if line[8:10] == b" T" or (line[8:10] == b" M" and not only_tickets):
                rows.pop(line[:8], None)
                rows[line[:8]] = line[11:]
        return rows

    def _derive(self) -> Iterator[tuple[str, bytes]]:
        sizes = self._journal_sizes()  # first, so that what happens meanwhile is caught up with later
        yield "terms", self._lines_for([*records.ids(self.home, ended=True), *records.ids(self.home, ended=False)])
        yield "progress", msgspec.json.encode(sizes)

    def _catch_up(self) -> None:
        """Two processes may do this at once: the same line twice does no harm."""
        try:
            read = msgspec.json.decode(self._index.lines("progress")[-1], type=dict[str, int])
        except (IndexError, msgspec.MsgspecError, UnicodeDecodeError):
            read = {}
        sizes = self._journal_sizes()
        if read != sizes:
            changed = [task_id for name in sizes for task_id in self._ids_in(name, read.get(name, 0), sizes[name])]
            self._index.add("terms", self._lines_for(changed))
            self._index.put("progress", msgspec.json.encode(sizes))

    def _journal_sizes(self) -> dict[str, int]:
        return {path.name: path.stat().st_size for path in sorted(self.home.journal.glob("*.jsonl"))}

    def _lines_for(self, ids: list[str]) -> bytes:
        found = records.among(self.home, dict.fromkeys(ids))
        lines = []
        for record in sorted(filter(is_remembered, found), key=lambda record: record.moved):
            task = task_of(self.home, record)
            request = f"{task.title} {task.place.file_name} {task.words}" if task else ""
            said = " ".join(said.text[:500] for said in reversed(record.inputs) if said.kind != "system")
            terms = terms_in(f"{record.id} {request[:_MOST_TEXT]} {said[:_MOST_TEXT]}")
            lines.append(f"{record.id} {'T' if record.grant else 'M'} {' '.join(terms)}")
        return "\n".join(lines).encode()

    def _ids_in(self, name: str, start: int, end: int) -> list[str]:
        if start == end:
            return []
        with (self.home.journal / name).open("rb") as file:
            file.seek(start if start < end else 0)
            return [event.id for event in journal.events_in(file.read()) if event.id]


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
        words = task.words if task else ""
        if task and task.title not in words:
            words = f"{task.title}: {words}"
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
