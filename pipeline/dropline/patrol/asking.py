"""`patrol ask`: gather what the line knows about a question, and have a model answer from that alone."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial

import msgspec

from dropline import clock
from dropline.chains.standing import parents_of
from dropline.errors import DroplineError
from dropline.folders import APPROVED, ERROR, GATED, HELD, INBOX, QUEUES, ROUTED, WORKING
from dropline.home import Home, Place
from dropline.leaks import Leaks
from dropline.line import Line
from dropline.llm.replies import Unusable, closed_object
from dropline.patrol import incidents, opinions
from dropline.running import cron, halt, presence
from dropline.store import journal, records, search
from dropline.store import task as tasks
from dropline.store.index import Index
from dropline.store.journal import Event
from dropline.store.logbook import end_of_log
from dropline.task.record import Record
from dropline.text import ends_of, one_line

_TICKETS, _EVENTS, _INCIDENTS = 6, 8, 8
_SOURCE_CHARACTERS = 3500
_ID = re.compile(r"\b[a-z][a-z2-9]{7}\b")


class Evidence(msgspec.Struct, frozen=True):
    id: str
    quote: str


class Answer(msgspec.Struct, frozen=True):
    evidence: tuple[Evidence, ...]
    answer: str


def sources_for(line: Line, question: str) -> dict[str, str]:
    """By id: the line as a whole, and the tickets that the question names or else those most likely to be stuck."""
    home = line.home
    found = {record.id: record for record in _named(home, question)} or {each.id: each for each in _suspects(home)}
    tickets = _with_parents(home, list(found.values())[:_TICKETS])
    events: dict[str, list[Event]] = {name: [] for name in ("", *tickets)}
    since = clock.stamp(min((record.created for record in tickets.values()), default=None))[:10]
    for path in sorted(path for path in home.journal.glob("*.jsonl") if path.stem >= since):
        for event in journal.events_at(path):
            if event.id in events:
                events[event.id] = [*events[event.id][1 - _EVENTS :], event]
    sources = {"line": _of_line(home, events[""])}
    sources |= {name: _of_ticket(home, record, events[name]) for name, record in tickets.items()}
    blocked = Leaks.of(line.config).blocked
    return {name: ends_of(blocked(text), _SOURCE_CHARACTERS) for name, text in sources.items()}


def _with_parents(home: Home, named: list[Record]) -> dict[str, Record]:
    """Why a ticket waits is in its parent's log. Parents get the room that is left, the nearest first."""
    tickets = {record.id: record for record in named}
    for record in named:
        for parent in parents_of(record, partial(records.load, home)):
            if len(tickets) < _TICKETS and parent.id not in tickets and parent.place:
                tickets[parent.id] = parent
                named.append(parent)
    return tickets


def _named(home: Home, question: str) -> Iterator[Record]:
    """By id or file name. A prefix will not do, as any short word might be one."""
    words = {word.strip("\"'`()[],.:;?!") for word in question.split()} - {""}
    yield from filter(None, (records.load(home, name) for name in _ID.findall(question)))
    places = [place for folder in QUEUES for place in home.list(folder)]
    for place in (*places, *(search.archived(home) if ".md" in question else ())):
        if {place.file_name, place.file_name.rpartition(".")[0]} & words:
            with suppress(OSError, DroplineError):
                yield replace(tasks.read(home, place).record, place=place)


def _suspects(home: Home) -> Iterator[Record]:
    names = [each.ticket for each in incidents.incidents(home) if each.ticket and not each.cleared]
    for folder in (WORKING, HELD, ERROR, ROUTED, APPROVED, GATED, INBOX):
        cards = sorted(Index(home, folder).refresh().values(), key=lambda card: -card.moved)
        names += [card.id for card in cards[:_TICKETS] if card.id]
    yield from filter(None, (records.load(home, name) for name in names))


def _of_line(home: Home, remarks: list[Event]) -> str:
    who = presence.holder(home)
    rows = [f"It is {clock.stamp()}. The scheduler is {f'running: {who}' if who else 'not running'}."]
    rows += filter(None, ["" if who else cron.drives(home)])
    rows += [f"The line is {paused}." for paused in [halt.halted(home)] if paused]
    rows.append("Files: " + ", ".join(f"{folder} {len(home.list(folder))}" for folder in QUEUES))
    for incident in sorted(incidents.incidents(home), key=lambda each: not each.cleared)[-_INCIDENTS:]:
        rows.append(f"{'Cleared' if incident.cleared else 'Open'} incident {incident.key}: {incident.summary}")
    return "\n".join([*rows, *(one_line(str(event)) for event in remarks)])


def _of_ticket(home: Home, record: Record, events: list[Event]) -> str:
    place: Place | str = record.place or "deleted"
    why = ": ".join(filter(None, [record.waiting and f"waiting for {record.waiting}", record.outcome, record.reason]))
    rows = [f"{place}, since {clock.stamp(record.moved or record.created)}{f'; {why}' if why else ''}"]
    rows += [one_line(f"{event.at} {event.summary()}") for event in events]
    if log := end_of_log(home, record.id, 20_000).strip():
        rows += ["The end of its log:", *(f"  {one_line(row, 200)}" for row in log.split("\n")[-12:])]
    return "\n".join(rows)


def answer_from(line: Line, question: str, sources: dict[str, str]) -> Answer:
    """Raises `DroplineError` unless each quote is in the record that it names."""
    passage = closed_object(
        {"id": {"type": "string", "enum": [*sources]}, "quote": {"type": "string", "maxLength": 200}}
    )
    schema = closed_object(
        {"evidence": {"type": "array", "items": passage, "maxItems": 4}, "answer": {"type": "string"}}
    )
    values = {"question": ends_of(question, 2000), "sources": sources}
    try:
        answer = msgspec.convert(opinions.consult(line, "patrol/ask", values, schema, opinions.ACCOUNT), Answer)
    except msgspec.ValidationError as error:
        raise Unusable(f"its answer does not fit the schema ({error})") from None
    if not answer.evidence or not all(opinions.is_quoted(e.quote, sources.get(e.id, "")) for e in answer.evidence):
        raise Unusable("its answer does not quote the records truly")
    return answer
