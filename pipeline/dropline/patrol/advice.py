"""What the patrol asks of a model: an opinion of a long run, an answer to a question, or a change of wording.

An opinion or an answer counts only with a true quote. A proposal is a file in state/patrol/proposals/, which only a
person applies. It may change the words of a prompt or the `text` of a triage rule, and nothing else.
"""

import dataclasses
import difflib
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Literal

import msgspec
from filelock import FileLock
from jinja2 import Environment, TemplateError
from msgspec.structs import replace

from dropline import config
from dropline.config import Config, parser
from dropline.home import APPROVED, ERROR, GATED, HELD, INBOX, QUEUES, ROUTED, WORKING, Home
from dropline.leaks import Leaks
from dropline.llm.client import TriageModel
from dropline.llm.replies import Unusable, closed_object
from dropline.patrol import incidents
from dropline.patrol.symptoms import Symptom
from dropline.scheduler import liveness
from dropline.store import journal, records, search
from dropline.store import tasks as tasks
from dropline.store.dependencies import parents_of
from dropline.store.index import FolderListing
from dropline.store.journal import Event
from dropline.store.logbook import end_of_log
from dropline.store.store import Store
from dropline.task.change import Task
from dropline.task.record import Record
from dropline.util import clock, fs, lenient_yaml
from dropline.util.errors import BadText, DroplineError, suggest
from dropline.util.text import decode, ends_of, lines_of, one_line, unix, visible
from dropline_prompts import Prompts, names, packaged

CALL_SECONDS = 120
_ACCOUNT = "patrol"  # pays for the calls that are about no one ticket
_SHORTEST_QUOTE = 12

# How much a model is shown.
_REQUEST_CHARACTERS = 2000
_LOG_CHARACTERS = 6000
_SOURCE_CHARACTERS = 3500
_TICKETS = 6
_EVENTS = 8
_INCIDENTS = 8

_ID = re.compile(r"\b[a-z][a-z2-9]{7}\b")
_BOOLEAN = {"type": "boolean"}
_STRING = {"type": "string"}
_QUOTE = {"type": "string", "maxLength": 200}
_OPINION_SCHEMA = closed_object({"quote": _QUOTE, "progress": _BOOLEAN, "on_request": _BOOLEAN})

# A proposal's target starts with one of these.
_PROMPT = "prompts/"
_RULE = "triage.rules."
_LONGEST_RULE = 60  # lines

State = Literal["proposed", "applied", "rejected", "rolled back"]
_COMES_FROM: dict[State, tuple[State, ...]] = {
    "applied": ("proposed", "rolled back"),
    "rejected": ("proposed",),
    "rolled back": ("applied",),
}


class Opinion(msgspec.Struct, frozen=True):
    quote: str
    progress: bool
    on_request: bool


def _ask_model(store: Store, role: str, values: Mapping[str, object], schema: dict[str, Any], about: str) -> object:
    name = store.config.patrol.model_in(store.config)
    if not name:
        raise DroplineError("no model is configured. Add one under `models`, and name it in `patrol.model`.")
    return TriageModel(store, name).ask(role, values, schema, [about], time.monotonic() + CALL_SECONDS)


def _is_quoted(quote: str, text: str) -> bool:
    passage = " ".join(quote.split())
    return len(passage) >= _SHORTEST_QUOTE and passage in " ".join(text.split())


def read_opinion(answer: object, log: str) -> Opinion:
    try:
        opinion = msgspec.convert(answer, Opinion)
    except msgspec.ValidationError as error:
        raise Unusable(f"its answer does not fit the schema ({error})") from None
    if not (opinion.progress and opinion.on_request) and not _is_quoted(opinion.quote, log):
        raise Unusable("its quote is not a passage of the log")
    return opinion


def symptom_in(opinion: Opinion, *, has_worked: bool) -> Symptom | None:
    """What code has seen of progress outweighs the model's doubt of it."""
    evidence = f'the model quotes "{one_line(opinion.quote, 200)}"'
    if not opinion.on_request:
        return Symptom("drift", f"drifting from the request: {evidence}")
    return None if opinion.progress or has_worked else Symptom("loop", f"making no progress: {evidence}")


def symptom_seen(store: Store, task: Task, log: str, *, has_worked: bool) -> Symptom | None:
    """Raises `DroplineError` if there is no opinion to go by."""
    blocked = Leaks.of(store.config).blocked
    steering = [said.text for said in task.record.inputs if said.kind == "person"]
    request = ends_of(blocked("\n\n".join([task.title, task.words, *steering])), _REQUEST_CHARACTERS)
    shown = blocked(log)[-_LOG_CHARACTERS:]
    symptom = symptom_in(_opinion(store, task.id, [request, shown]), has_worked=has_worked)
    if not symptom:
        return None
    # The opinion counts only if the model can also tell a healthy run.
    control = _opinion(store, task.id, store.prompts.render("patrol/control").split("\n---\n", 1))
    if symptom_in(control, has_worked=False):
        raise Unusable("it also condemns a sample run that is known to be healthy")
    return symptom


def _opinion(store: Store, about: str, view: Sequence[str]) -> Opinion:
    request, log = view[0], view[-1]
    return read_opinion(
        _ask_model(store, "patrol/judge", {"request": request, "log": log}, _OPINION_SCHEMA, about), log
    )


class Evidence(msgspec.Struct, frozen=True):
    id: str
    quote: str


class Answer(msgspec.Struct, frozen=True):
    evidence: tuple[Evidence, ...]
    answer: str


def sources_for(store: Store, question: str) -> dict[str, str]:
    """By id: the line as a whole, and the tickets that the question names or else those most likely to be stuck."""
    home = store.home
    found = {record.id: record for record in _named(home, question)} or {each.id: each for each in _likely_stuck(home)}
    tickets = _with_parents(home, list(found.values())[:_TICKETS])
    events: dict[str, list[Event]] = {name: [] for name in ("", *tickets)}
    since = clock.stamp(min((record.created for record in tickets.values()), default=None))[:10]
    for path in sorted(path for path in home.journal.glob("*.jsonl") if path.stem >= since):
        for event in journal.events_at(path):
            if event.id in events:
                events[event.id] = [*events[event.id][1 - _EVENTS :], event]
    sources = {"line": _describe_line(home, events[""])}
    sources |= {name: _describe_ticket(home, record, events[name]) for name, record in tickets.items()}
    blocked = Leaks.of(store.config).blocked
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
            try:
                yield dataclasses.replace(tasks.read(home, place).record, place=place)
            except (OSError, DroplineError):
                continue


def _likely_stuck(home: Home) -> Iterator[Record]:
    ids = [each.ticket for each in incidents.incidents(home) if each.ticket and not each.cleared]
    for folder in (WORKING, HELD, ERROR, ROUTED, APPROVED, GATED, INBOX):
        entries = sorted(FolderListing(home, folder).refresh().values(), key=lambda entry: -entry.moved)
        ids += [entry.id for entry in entries[:_TICKETS] if entry.id]
    yield from filter(None, (records.load(home, task_id) for task_id in ids))


def _describe_line(home: Home, remarks: list[Event]) -> str:
    rows = [f"It is {clock.stamp()}. {liveness.scheduler_status(home)}"]
    paused = liveness.pause_reason(home)
    if paused:
        rows.append(f"The line is {paused}.")
    rows.append("Files: " + ", ".join(f"{folder} {len(home.list(folder))}" for folder in QUEUES))
    for incident in sorted(incidents.incidents(home), key=lambda each: not each.cleared)[-_INCIDENTS:]:
        rows.append(f"{'Cleared' if incident.cleared else 'Open'} incident {incident.key}: {incident.summary}")
    return "\n".join([*rows, *(one_line(str(event)) for event in remarks)])


def _describe_ticket(home: Home, record: Record, events: list[Event]) -> str:
    why = ": ".join(
        filter(None, [record.wait_reason and f"waiting for {record.wait_reason}", record.end_reason, record.reason])
    )
    where = f"{record.place or 'deleted'}, since {clock.stamp(record.moved or record.created)}"
    rows = [f"{where}; {why}" if why else where]
    rows += [one_line(f"{event.at} {event.summary()}") for event in events]
    log = end_of_log(home, record.id, 20_000).strip()
    if log:
        rows += ["The end of its log:", *(f"  {one_line(row, 200)}" for row in log.split("\n")[-12:])]
    return "\n".join(rows)


def answer_from(store: Store, question: str, sources: dict[str, str]) -> Answer:
    """Raises `DroplineError` unless each quote is in the record that it names."""
    passage = closed_object({"id": {"type": "string", "enum": [*sources]}, "quote": _QUOTE})
    schema = closed_object({"evidence": {"type": "array", "items": passage, "maxItems": 4}, "answer": _STRING})
    values = {"question": ends_of(question, 2000), "sources": sources}
    try:
        answer = msgspec.convert(_ask_model(store, "patrol/ask", values, schema, _ACCOUNT), Answer)
    except msgspec.ValidationError as error:
        raise Unusable(f"its answer does not fit the schema ({error})") from None
    if not answer.evidence or not all(_is_quoted(e.quote, sources.get(e.id, "")) for e in answer.evidence):
        raise Unusable("its answer does not quote the records truly")
    return answer


class Proposal(msgspec.Struct, frozen=True):
    number: int
    at: float
    request: str = msgspec.field(name="wish")
    why: str
    target: str
    before: str
    after: str
    state: State = "proposed"
    history: tuple[str, ...] = ()

    @property
    def diff(self) -> str:
        before, after = (text.removesuffix("\n").split("\n") for text in (self.before, self.after))
        return "\n".join(difflib.unified_diff(before, after, f"a/{self.target}", f"b/{self.target}", lineterm=""))


class _Edit(msgspec.Struct):
    old: str
    new: str
    why: str


def all_proposals(home: Home) -> list[Proposal]:
    found = fs.load_json_folder(_proposals_folder(home), Proposal, ignoring=OSError)
    return sorted(found, key=lambda proposal: proposal.number)


def find_proposal(home: Home, number: int) -> Proposal:
    for proposal in all_proposals(home):
        if proposal.number == number:
            return proposal
    raise DroplineError(f"no proposal {number}. `dropline patrol proposals` lists them.")


def propose(store: Store, request: str, target: str | None) -> Proposal:
    home = store.home
    lately = ends_of("\n\n".join(sources_for(store, request).values()), 5000)
    values: dict[str, object] = {"wish": ends_of(request, 2000), "lately": lately, "target": target, "flaw": ""}
    target = target or _choose_target(store, values)
    before = text_of(home, target)
    values |= {"target": target, "text": Leaks.of(store.config).blocked(before)}
    schema = closed_object({"old": _STRING, "new": _STRING, "why": _STRING})
    for _ in range(2):
        try:
            answer = _ask_model(store, "patrol/propose", values, schema, _ACCOUNT)
        except Unusable as error:
            values["flaw"] = str(error)
            continue
        try:
            edit = msgspec.convert(answer, _Edit)
            after = _edited(store, before, edit)
            planned_write(home, target, after)
        except (msgspec.ValidationError, DroplineError) as error:
            values["flaw"] = str(error)
            continue
        with _proposals_lock(home):
            taken = (int(path.stem) for path in _proposals_folder(home).glob("*.json") if path.stem.isdecimal())
            number = max(taken, default=0) + 1
            proposal = Proposal(number, time.time(), request, one_line(edit.why), target, before, after)
            return _save_proposal(home, proposal, "patrol")
    raise DroplineError(f"the model's proposal was refused, twice: {values['flaw']}")


def _choose_target(store: Store, values: dict[str, object]) -> str:
    known = {name: one_line(text, 120) for name, text in targets(store.home).items()}
    schema = closed_object({"target": {"type": "string", "enum": [*known]}})
    answer = _ask_model(store, "patrol/propose", values | {"targets": known}, schema, _ACCOUNT)
    target = answer.get("target") if isinstance(answer, dict) else None
    if not isinstance(target, str) or target not in known:
        raise DroplineError("the model named no prompt or triage rule. Name one with --target.")
    return target


def _edited(store: Store, text: str, edit: _Edit) -> str:
    if edit.old and text.count(edit.old) != 1:
        raise DroplineError(store.prompts.render("patrol/flaws", note="not_once"))
    if edit.new.strip() == edit.old.strip():
        raise DroplineError(store.prompts.render("patrol/flaws", note="no_change"))
    if edit.old:
        return text.replace(edit.old, edit.new)
    return f"{text}{edit.new.strip()}\n" if text.endswith("\n") else f"{text} {edit.new.strip()}"


def decide(home: Home, number: int, state: State, person: str) -> Proposal:
    """The limits are checked again here, so a proposal's file has no authority of its own."""
    with _proposals_lock(home):
        proposal = find_proposal(home, number)
        if proposal.state == state:
            raise DroplineError(f"proposal {number} is already {state}.")
        if proposal.state not in _COMES_FROM[state]:
            undo = f" To undo it: dropline patrol rollback {number}" if proposal.state == "applied" else ""
            raise DroplineError(f"proposal {number} is {proposal.state}, so it cannot be {state}.{undo}")
        if state != "rejected":
            # It may have the new text already, if a crash came before the proposal was saved.
            if text_of(home, proposal.target) not in (proposal.before, proposal.after):
                fix = "Ask for a new proposal" if state == "applied" else "Roll back the later ones first"
                raise DroplineError(
                    f"{proposal.target} has changed since proposal {number}. {fix}, or edit it by hand."
                )
            write_target(home, proposal.target, proposal.after if state == "applied" else proposal.before)
        return _save_proposal(home, replace(proposal, state=state), person)


def _save_proposal(home: Home, proposal: Proposal, by: str) -> Proposal:
    proposal = replace(proposal, history=(*proposal.history, f"{clock.stamp()} {proposal.state} by {by}"))
    fs.save_json(_proposals_folder(home) / f"{proposal.number}.json", proposal)
    journal.remark(home, by, f"{proposal.state}: proposal {proposal.number}, a change to {proposal.target}")
    return proposal


def _proposals_folder(home: Home) -> Path:
    return incidents.folder_of(home) / "proposals"


def _proposals_lock(home: Home) -> FileLock:
    home.create()
    return FileLock(home.locks / "proposals.lock")


def targets(home: Home) -> dict[str, str]:
    """Each with its text as it stands. The patrol's own prompts are left out: it does not steer its own judge."""
    source = Prompts(home.prompts).source
    found = {f"{_PROMPT}{name}.md": unix(source(name)) for name in names() if not name.startswith("patrol/")}
    return found | {_RULE + name: rule.text for name, rule in config.load(home.config).triage.rules.items()}


def text_of(home: Home, target: str) -> str:
    known = targets(home)
    if target not in known:
        raise DroplineError(f'"{one_line(target, 80)}" is not a prompt or a triage rule. {suggest(target, known)}')
    return known[target]


def planned_write(home: Home, target: str, text: str) -> tuple[Path, bytes | None]:
    """The file to write so that `target` reads `text`, and its bytes, or None to remove it. Raises unless it loads."""
    before = text_of(home, target)
    if not text.strip() or visible(text) != text:
        raise DroplineError("the new text is empty, or holds characters that a diff would not show.")
    if target.startswith(_RULE):
        source = decode(home.config.read_bytes())
        return home.config.resolve(), _with_rule(source, target.removeprefix(_RULE), text, home.root).encode()
    check_template(before, text)
    name = target.removeprefix(_PROMPT)
    return home.prompts / name, None if text == packaged(name.removesuffix(".md")) else text.encode()


def write_target(home: Home, target: str, text: str) -> None:
    path, data = planned_write(home, target, text)
    if data is None:
        path.unlink(missing_ok=True)
        return
    fs.replace(path, data, like=path.stat() if path.exists() else None)


def check_template(before: str, after: str) -> None:
    """A template's code runs on the host, where the secrets are. So only the words around it may differ."""

    def code_of(source: str) -> list[tuple[str, str]]:
        return [(kind, value.strip()) for _, kind, value in Environment().lex(source) if kind != "data"]

    try:
        Environment().parse(after)
        if code_of(before) != code_of(after):
            raise DroplineError("it changes the template's code, in curly braces. Only words may change.")
    except TemplateError as error:
        raise DroplineError(f"the template would not load: {error}") from None


def _with_rule(source: str, name: str, text: str, root: Path) -> str:
    """Comments and layout stay. The old value ends where replacing it changes that text and no other setting."""
    old = config.parse(source, root)
    rules = {**old.triage.rules, name: replace(old.triage.rules[name], text=text)}
    wanted = replace(old, triage=replace(old.triage, rules=rules))
    lines = lines_of(source)
    number = parser.read(source, Config)[1][("triage", "rules", name, "text")] - 1
    above, rest = "".join(lines[:number]), "".join(lines[number:])
    reach = len("".join(lines[number : number + _LONGEST_RULE]))
    ends = [end.start() for end in re.finditer(r"[ \t]+#|\s*[,}]|[ \t]*(?:\r?\n|\Z)", rest[:reach])]
    for key in re.finditer(r"""\btext["']?\s*:[ \t]*""", lines[number]):
        for end in (end for end in ends if end >= key.end()):
            edited = f"{above}{rest[: key.end()].rstrip()} {lenient_yaml.scalar([text])[1:-1]}{rest[end:]}"
            try:
                if config.parse(edited, root) == wanted:
                    return edited
            except BadText:
                continue
    raise DroplineError(f"the text of {name} cannot be changed alone in dropline.yaml. Write it out in the rule.")
