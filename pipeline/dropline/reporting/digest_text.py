"""The digest as text that fits two screens. Pure. Rows may be left out, and counts never are."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, tzinfo

from dropline.home import DONE, ERROR
from dropline.patrol.incidents import Incident
from dropline.reporting.causes import cause_of
from dropline.reporting.columns import cut
from dropline.reporting.digest import Digest, Group, Item, grouped
from dropline.util import clock
from dropline.util.text import counted, one_line

LINES, WIDTH = 80, 100
_NAME = 24
_SAID_MORE = ("answered", "nothing")  # outcomes whose reason is the result


@dataclass(frozen=True)
class _Row:
    lines: list[str]
    count: int = 1  # how many things it stands for


@dataclass(frozen=True)
class _Section:
    heading: str
    rows: Sequence[_Row] = ()
    share: int = 1  # the rows that it takes in each round of dealing out the room


def headline(digest: Digest) -> str:
    questions = sum(item.state == "question" for item in digest.held)
    parts = (
        counted(len(digest.alerts) + len(_for_a_person(digest)), "alert"),
        counted(questions, "question"),
        f"{len(digest.held) - questions} held",
        f"{len(digest.review)} to review",
        f"{_size(digest.failed)} failed",
    )
    return ", ".join(part for part in parts if not part.startswith("0")) or "nothing needs you"


def text_of(digest: Digest, zone: tzinfo, *, whole: bool = False) -> list[str]:
    start, end = (datetime.fromisoformat(at).astimezone(zone) for at in (digest.since, digest.until))
    head = [f"From {start:%a %d %b %H:%M} to {end:%a %d %b %H:%M %Z}", headline(digest).capitalize()]
    foot = ["", "  ".join(f"{folder.partition('-')[2]} {count}" for folder, count in digest.counts.items())]
    sections = _sections(digest, whole)
    shown = [len(each.rows) for each in sections] if whole else _dealt(sections, LINES - len(head) - len(foot))
    lines = head
    for section, number in zip(sections, shown, strict=True):
        lines += ["", section.heading, *(f"  {line}" for row in section.rows[:number] for line in row.lines)]
        if rest := sum(row.count for row in section.rows[number:]):
            lines.append(f"  and {rest} more (`dropline digest --all`)")
    return [line.rstrip() if whole else cut(line.rstrip(), WIDTH) for line in lines] + foot


def about(item: Item) -> str:
    """Why the ticket needs a person."""
    after = f"[{item.dependants} after it] " if item.dependants else ""
    if item.folder == DONE:
        return after + "".join(f"[{mark}] " for mark in _marks(item)) + item.title
    state = "failed" if item.folder == ERROR else item.state.replace("_", " ")
    return f"{after}{state}: {one_line(item.reason, 500) or item.title}"


def _marks(item: Item) -> list[str]:
    if item.is_text:
        return ["text"]
    marks = []
    if item.caution:
        marks.append("read with care")
    if item.proven:
        marks.append("tests prove it")
    elif not item.verified:
        marks.append("unverified")
    if item.left_out:
        marks.append(f"{counted(item.left_out, 'file')} left out")
    return marks


def incident_text(incident: Incident) -> str:
    state = f"cleared after {clock.span(incident.cleared - incident.opened)}" if incident.cleared else "open"
    return one_line(f"{' '.join(filter(None, [incident.kind, incident.ticket]))} ({state}): {incident.summary}", 500)


def _dealt(sections: Sequence[_Section], room: int) -> list[int]:
    """How many rows each section shows. They take turns, so that seventy reviews cannot crowd out one failure."""
    shown = [0] * len(sections)
    room -= sum(2 + bool(section.rows) for section in sections)  # a gap, a heading and "and N more"
    while True:
        before = list(shown)
        for at, section in enumerate(sections):
            for row in section.rows[shown[at] : shown[at] + section.share]:
                if (needed := len(row.lines) - (shown[at] + 1 == len(section.rows))) > room:
                    break
                room -= needed
                shown[at] += 1
        if shown == before:
            return shown


def _sections(digest: Digest, whole: bool) -> list[_Section]:
    alerts = [*digest.alerts, *map(incident_text, _for_a_person(digest))]
    # A failure that others wait for is a need, and is also counted with its cause.
    stuck = [item for item in digest.needs if item.folder != DONE and (item.folder != ERROR or item.dependants)]
    blocking = sum(item.folder == ERROR for item in stuck)
    held = [f"{len(digest.held)} held", f"{blocking} failed with tickets after them" * bool(blocking)]
    held += [f"{len(digest.blocked)} more held until a parent is mended"] * bool(digest.blocked)
    unverified = sum(not item.verified and not item.is_text for item in digest.review)
    new_failures = sum(item.since >= digest.since for group in digest.failed for item in group.tasks)
    handled = [each for each in digest.incidents if each not in _for_a_person(digest)]
    blocked = [_Row(_ticket(item, about(item), whole), 1) for item in digest.blocked] if whole else []
    sections = [
        _Section(f"Alerts: {len(alerts)}", [_Row(_flowed(one_line(each, 1000), whole)) for each in alerts], 3),
        _Section(f"Needs you: {', '.join(filter(None, held))}", [*_held_rows(stuck, whole), *blocked], 5),
        _Section(
            f"To review: {len(digest.review)}{f', {unverified} unverified' * bool(unverified)} (`dropline review`)",
            [_Row(_ticket(item, about(item), whole, most=1)) for item in digest.review],
        ),
        _Section(f"Done: {_tally(digest.done) or 'nothing'}", _done_rows(digest.done, whole)),
        _Section(
            f"Failed: {_size(digest.failed)}, {new_failures} of them new, with {counted(len(digest.failed), 'cause')}",
            [_group(group, whole) for group in digest.failed],
            3,
        ),
        _Section(f"Refused: {_size(digest.refused)}", [_brief(group, whole) for group in digest.refused]),
        _Section(f"Under way: {_size(digest.under_way)}", [_brief(group, whole) for group in digest.under_way]),
        _Section(f"The patrol dealt with {counted(len(handled), 'incident')}", _incident_rows(handled, whole)),
        _Section(
            f"Also in the journal: {sum(remark.times for remark in digest.remarks)}",
            [_Row([f"{each.times:3} x {one_line(f'{each.by}: {each.note}')}"], each.times) for each in digest.remarks],
        ),
        _cost(digest),
    ]
    always = ("Done", "Cost", *(["Needs you"] if digest.blocked else []))
    return [section for section in sections if section.rows or section.heading.startswith(always)]


def _held_rows(items: Sequence[Item], whole: bool) -> list[_Row]:
    """Tickets that wait for the very same thing, such as a broken base or each other, take one row."""

    def wait_of(item: Item) -> str:
        if item.state == "cycle":
            return f"cycle: {item.reason}"
        return item.file if item.dependants or not item.reason else about(item)

    place = {item: number for number, item in enumerate(items)}
    groups = grouped(items, wait_of)
    return [
        _group(group, whole) if len(group.tasks) > 1 else _Row(_ticket(group.tasks[0], about(group.tasks[0]), whole))
        for group in sorted(groups, key=lambda group: place[group.tasks[0]])
    ]


def _done_rows(groups: Sequence[Group], whole: bool) -> list[_Row]:
    """What is checked has its row among the reviews."""
    rows = []
    for group in groups:
        if group.cause in _SAID_MORE:
            said = ((item, f"{group.cause}: {one_line(item.reason, 500)}") for item in group.tasks)
            rows += [_Row(_ticket(item, text, whole, most=1)) for item, text in said]
        elif group.cause not in ("checked", "unverified", "drafted"):
            rows.insert(0, _brief(group, whole))
    return rows


def _incident_rows(incidents: Sequence[Incident], whole: bool) -> list[_Row]:
    kinds: dict[tuple[object, ...], list[Incident]] = {}
    for number, each in enumerate(incidents):
        kinds.setdefault((number,) if whole else (each.kind, bool(each.cleared)), []).append(each)
    rows = []
    for *earlier, last in kinds.values():
        # Those of a kind differ: one scheduler died, and another hung.
        several = f"{last.kind} ({'cleared' if last.cleared else 'open'}), the last: {one_line(last.summary)}"
        rows.append(_Row([f"{len(earlier) + 1:3} x {several if earlier else incident_text(last)}"], len(earlier) + 1))
    return rows


def _cost(digest: Digest) -> _Section:
    cost = digest.cost
    if not cost.calls:
        return _Section("Cost: no metered model calls")
    most = ", ".join(f"{cut(each.file or each.id, _NAME)} {each.total}" for each in cost.costliest)
    return _Section(f"Cost: {cost.total}, in {counted(cost.calls, 'call')}", [_Row([f"most: {most}"])] * bool(most))


def _ticket(item: Item, text: str, whole: bool, most: int = 2) -> list[str]:
    start = f"{item.id or '-':8}  {item.file if whole else cut(item.file, _NAME):{_NAME}}  "
    if whole or most == 1:
        return [start + text]
    first, *rest = textwrap.wrap(text, WIDTH - 2 - len(start)) or [""]
    return [start + first, *([" " * 10 + text.removeprefix(first).lstrip()] if rest else [])]


def _flowed(text: str, whole: bool) -> list[str]:
    return [text] if whole else textwrap.wrap(text, WIDTH - 2, subsequent_indent="  ", max_lines=2, placeholder="...")


def _group(group: Group, whole: bool) -> _Row:
    first, size = group.tasks[0], len(group.tasks)
    if whole:
        tickets = (f"    {_ticket(item, one_line(item.reason, 500), whole)[0]}" for item in group.tasks)
        return _Row([f"{size:3} x {one_line(group.cause, 600)}", *tickets], size)
    # Where there is nothing to generalise, the reason itself says more than its kind.
    is_same = group.cause == cause_of(first.reason, first.id) and {each.reason for each in group.tasks} == {
        first.reason
    }
    cause = one_line(first.reason if is_same and first.reason else group.cause, 600)
    return _Row([f"{size:3} x {cause}", f"      {_listed(group.tasks, WIDTH - 8)}"], size)


def _brief(group: Group, whole: bool) -> _Row:
    if whole:
        return _group(group, whole)
    start = f"{len(group.tasks):3} x {cut(one_line(group.cause), 64)}: "
    return _Row([start + _listed(group.tasks, WIDTH - 2 - len(start))], len(group.tasks))


def _listed(items: Sequence[Item], width: int) -> str:
    """As many names as fit, and the number of the others."""
    text = counted(len(items), "file")
    for number in range(1, len(items) + 1):
        rest = f" and {len(items) - number} more" * (number < len(items))
        longer = ", ".join(cut(item.file or item.id, 40) for item in items[:number]) + rest
        if cut(longer, width) != longer:
            break
        text = longer
    return text


def _for_a_person(digest: Digest) -> list[Incident]:
    return [each for each in digest.incidents if each.needs_person and not each.cleared]


def _size(groups: Sequence[Group]) -> int:
    return sum(len(group.tasks) for group in groups)


def _tally(groups: Sequence[Group]) -> str:
    words = {"nothing": "needed no change"}
    return ", ".join(f"{len(group.tasks)} {words.get(group.cause, group.cause)}" for group in groups)
