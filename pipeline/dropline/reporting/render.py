"""The digest and a ticket's review as lines for a terminal. Pure.

The digest fits two screens: rows may be left out, and counts never are.
In a review, foreign text stands behind a bar, so that it cannot pose as Dropline's own.
"""

import re
import textwrap
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, tzinfo
from functools import partial
from typing import Literal, NamedTuple

from rich.cells import chop_cells

from dropline.home import DONE, ERROR, PUSHED
from dropline.patrol.incidents import Incident
from dropline.reporting.digest import Digest, Group, Item, cause_of, grouped, reworded
from dropline.store.plans import Progress
from dropline.task.change import Task
from dropline.task.layout import LEADING, Block, Section
from dropline.task.report import conflict_sections, overlap_sections, review_sections
from dropline.task.review import Diff
from dropline.util import clock
from dropline.util.text import counted, one_line, visible

LINES, WIDTH = 80, 100
_NAME = 24
_AFTER_A_NUMBER = {"tests changed": "with tests changed"}  # or the number would seem to count tests
_PROVEN = "tests prove it"
# It would fill the line, and crowd out the tests that failed.
_LONG_COMMAND = re.compile(r"(?<=verify) `[^`]{25,}`(?= )")
_SAID_MORE = ("answered", "nothing")  # outcomes whose reason is the result
Style = Literal["plain", "heading", "added", "removed", "hunk", "file", "warning"]

_DIFF: tuple[tuple[str, Style], ...] = (("diff --git ", "file"), ("@@", "hunk"), ("+", "added"), ("-", "removed"))
_BAR = "| "
_WARNINGS = ("uncovered", "caution", "conflicts", "tests_changed", "objection")


def cut(text: str, width: int) -> str:
    """At most `width` columns, of which a wide character takes two."""
    if len(chopped(text, width)) == 1:
        return text
    return f"{chopped(text, width - 3)[0].rstrip()}..."


def wrapped(line: str, width: int) -> list[str]:
    parts = textwrap.wrap(line, max(width, 2), break_on_hyphens=False) if len(line) > width else [line]
    return [piece for part in parts or [""] for piece in chopped(part, width)]


def chopped(line: str, width: int) -> list[str]:
    width = max(width, 2)
    if line.isascii():
        return [line[start : start + width] for start in range(0, len(line), width)] or [""]
    return chop_cells(line, width) or [""]


@dataclass(frozen=True)
class _DigestRow:
    lines: list[str]
    count: int = 1  # how many things it stands for


@dataclass(frozen=True)
class _DigestSection:
    heading: str
    rows: Sequence[_DigestRow] = ()
    share: int = 1  # the rows that it takes in each round of dealing out the room


def headline(digest: Digest) -> str:
    questions = sum(item.state == "question" for item in digest.held)
    parts = (
        counted(len(digest.alerts) + len(_for_a_person(digest)), "alert"),
        counted(questions, "question"),
        f"{len(digest.held) - questions} held",
        f"{len(digest.review)} to review",
        f"{len(digest.drafts)} on the forge",
        f"{_size(digest.failed)} failed",
    )
    return ", ".join(part for part in parts if not part.startswith("0")) or "nothing needs you"


def digest_lines(digest: Digest, zone: tzinfo, *, whole: bool = False) -> list[str]:
    start, end = (datetime.fromisoformat(at).astimezone(zone) for at in (digest.since, digest.until))
    head = [f"From {start:%a %d %b %H:%M} to {end:%a %d %b %H:%M %Z}", headline(digest).capitalize()]
    foot = ["", "  ".join(f"{folder.partition('-')[2]} {count}" for folder, count in digest.counts.items())]
    sections = _digest_sections(digest if whole else reworded(digest, partial(_LONG_COMMAND.sub, "")), whole)
    shown = [len(each.rows) for each in sections] if whole else _rows_to_show(sections, LINES - len(head) - len(foot))
    lines = head
    for section, number in zip(sections, shown, strict=True):
        lines += ["", section.heading, *(f"  {line}" for row in section.rows[:number] for line in row.lines)]
        rest = sum(row.count for row in section.rows[number:])
        if rest:
            lines.append(f"  and {rest} more (`dropline digest --all`)")
    return [line.rstrip() if whole else cut(line.rstrip(), WIDTH) for line in lines] + foot


def about(item: Item) -> str:
    """Why the ticket needs a person."""
    after = f"[{item.dependants} after it] " if item.dependants else ""
    if item.folder in (DONE, PUSHED):
        return after + "".join(f"[{mark}] " for mark in _marks(item)) + item.title
    state = "failed" if item.folder == ERROR else item.state.replace("_", " ")
    return f"{after}{state}: {one_line(item.reason, 500) or item.title}"


def _marks(item: Item) -> list[str]:
    if item.is_text or item.is_plan:
        return ["plan" if item.is_plan else "text"]
    marks = []
    if item.caution:
        marks.append("read with care")
    if item.conflicts:
        marks.append("conflicts")
    if not item.verified:
        marks.append(_verdict_of(item))
    elif item.proven:
        marks.append(_PROVEN)
    if item.critic_objects:
        marks.append("critic objects")
    if item.flaky:
        marks.append("flaky test")
    if item.left_out:
        marks.append(f"{counted(item.left_out, 'file')} left out")
    return marks


def _verdict_of(item: Item) -> str:
    return (item.checks or "unverified").replace("_", " ")


def incident_text(incident: Incident) -> str:
    state = f"cleared after {clock.span(incident.cleared - incident.opened)}" if incident.cleared else "open"
    return one_line(f"{' '.join(filter(None, [incident.kind, incident.ticket]))} ({state}): {incident.summary}", 500)


def _rows_to_show(sections: Sequence[_DigestSection], room: int) -> list[int]:
    """How many rows each section shows. They take turns, so that seventy reviews cannot crowd out one failure."""
    shown = [0] * len(sections)
    room -= sum(2 + bool(section.rows) for section in sections)  # a gap, a heading and "and N more"
    while True:
        before = list(shown)
        for at, section in enumerate(sections):
            for row in section.rows[shown[at] : shown[at] + section.share]:
                needed = len(row.lines) - (shown[at] + 1 == len(section.rows))
                if needed > room:
                    break
                room -= needed
                shown[at] += 1
        if shown == before:
            return shown


def _digest_sections(digest: Digest, whole: bool) -> list[_DigestSection]:
    alerts = [*digest.alerts, *map(incident_text, _for_a_person(digest))]
    # A failure that others wait for is a need, and is also counted with its cause.
    stuck = [item for item in digest.needs if item.folder != DONE and (item.folder != ERROR or item.dependants)]
    blocking = sum(item.folder == ERROR for item in stuck)
    held = [f"{len(digest.held)} held"]
    if blocking:
        held.append(f"{blocking} failed with tickets after them")
    if digest.blocked:
        held.append(f"{len(digest.blocked)} more held until a parent is fixed")
    new_failures = sum(item.since >= digest.since for group in digest.failed for item in group.tasks)
    handled = [each for each in digest.incidents if each not in _for_a_person(digest)]
    blocked = [_DigestRow(_ticket(item, about(item), whole), 1) for item in digest.blocked] if whole else []
    sections = [
        _DigestSection(
            f"Alerts: {len(alerts)}", [_DigestRow(_flowed(one_line(each, 1000), whole)) for each in alerts], 3
        ),
        _DigestSection(f"Needs you: {', '.join(held)}", [*_held_rows(stuck, whole), *blocked], 5),
        _DigestSection(
            f"To review: {len(digest.review)}{_of_them(digest.review)} (`dropline review`)",
            [_DigestRow(_ticket(item, about(item), whole, most=1)) for item in digest.review],
        ),
        _DigestSection(
            f"To review on the forge: {len(digest.drafts)}{_of_them(digest.drafts)}",
            _draft_rows(digest.drafts, whole),
            2,
        ),
        _DigestSection(f"Plans: {len(digest.plans)}", [_plan_row(each, whole) for each in digest.plans], 2),
        _DigestSection(f"Done: {_tally(digest.done) or 'nothing'}", _done_rows(digest.done, whole)),
        _DigestSection(
            f"Failed: {_size(digest.failed)}, {new_failures} of them new, with {counted(len(digest.failed), 'cause')}",
            [_group(group, whole) for group in digest.failed],
            3,
        ),
        _DigestSection(f"Refused: {_size(digest.refused)}", [_brief(group, whole) for group in digest.refused]),
        _DigestSection(f"Under way: {_size(digest.under_way)}", [_brief(group, whole) for group in digest.under_way]),
        _DigestSection(f"The patrol dealt with {counted(len(handled), 'incident')}", _incident_rows(handled, whole)),
        _DigestSection(
            f"Also in the journal: {sum(remark.times for remark in digest.remarks)}",
            [
                _DigestRow([f"{each.times:3} x {one_line(f'{each.by}: {each.note}')}"], each.times)
                for each in digest.remarks
            ],
        ),
        _cost(digest),
    ]
    always = ("Done", "Cost", *(["Needs you"] if digest.blocked else []))
    return [section for section in sections if section.rows or section.heading.startswith(always)]


def _of_them(reviews: Sequence[Item]) -> str:
    doubtful = (_verdict_of(item) for item in reviews if item.checks and not item.verified)
    verdicts = Counter(_AFTER_A_NUMBER.get(verdict, verdict) for verdict in doubtful)
    verdicts["with an objection"] = sum(item.critic_objects for item in reviews)
    return "".join(f", {number} {words}" for words, number in sorted(verdicts.items()) if number)


def _draft_rows(drafts: Sequence[Item], whole: bool) -> list[_DigestRow]:
    """The forge lists them all, so only those that need care have a row each."""
    plain = [item for item in drafts if set(_marks(item)) <= {_PROVEN}]
    rows = [_DigestRow(_ticket(item, about(item), whole, most=1)) for item in drafts if item not in plain]
    return [*rows, _brief(Group("passed", plain), whole)] if plain else rows


def _held_rows(items: Sequence[Item], whole: bool) -> list[_DigestRow]:
    """Tickets that wait for the very same thing, such as a broken base or each other, take one row."""

    def wait_of(item: Item) -> str:
        if item.state == "cycle":
            return f"cycle: {item.reason}"
        return item.file if item.dependants or not item.reason else about(item)

    place = {item: number for number, item in enumerate(items)}
    groups = grouped(items, wait_of)
    return [
        _group(group, whole)
        if len(group.tasks) > 1
        else _DigestRow(_ticket(group.tasks[0], about(group.tasks[0]), whole))
        for group in sorted(groups, key=lambda group: place[group.tasks[0]])
    ]


def _plan_row(plan: Progress, whole: bool) -> _DigestRow:
    lines = [f"{plan.id}  {plan.file if whole else cut(plan.file, _NAME):{_NAME}}  {plan.summary}"]
    blockers = plan.blockers if whole else plan.blockers[:2]
    more = [f"and {len(plan.blockers) - len(blockers)} more"] if blockers != plan.blockers else []
    details = [f"cost: {plan.spending.describe_cost()}", *(one_line(each, 500 if whole else 60) for each in blockers)]
    return _DigestRow([*lines, f"{'':10}{'; '.join([*details, *more])}"])


def _done_rows(groups: Sequence[Group], whole: bool) -> list[_DigestRow]:
    """What is checked has its row among the reviews."""
    rows = []
    for group in groups:
        if group.cause in _SAID_MORE:
            said = ((item, f"{group.cause}: {one_line(item.reason, 500)}") for item in group.tasks)
            rows += [_DigestRow(_ticket(item, text, whole, most=1)) for item, text in said]
        elif group.cause not in ("checked", "unverified", "drafted", "planned"):
            rows.insert(0, _brief(group, whole))
    return rows


def _incident_rows(incidents: Sequence[Incident], whole: bool) -> list[_DigestRow]:
    kinds: dict[tuple[object, ...], list[Incident]] = {}
    for number, each in enumerate(incidents):
        kinds.setdefault((number,) if whole else (each.kind, bool(each.cleared)), []).append(each)
    rows = []
    for *earlier, last in kinds.values():
        # Those of a kind differ: one scheduler died, and another hung.
        several = f"{last.kind} ({'cleared' if last.cleared else 'open'}), the last: {one_line(last.summary)}"
        rows.append(
            _DigestRow([f"{len(earlier) + 1:3} x {several if earlier else incident_text(last)}"], len(earlier) + 1)
        )
    return rows


def _cost(digest: Digest) -> _DigestSection:
    cost = digest.cost
    if not cost.calls:
        return _DigestSection("Cost: no metered model calls")
    most = ", ".join(f"{cut(each.file or each.id, _NAME)} {each.total}" for each in cost.costliest)
    rows = [_DigestRow([f"most: {most}"])] if most else []
    return _DigestSection(f"Cost: {cost.total}, in {counted(cost.calls, 'call')}", rows)


def _ticket(item: Item, text: str, whole: bool, most: int = 2) -> list[str]:
    start = f"{item.id or '-':8}  {item.file if whole else cut(item.file, _NAME):{_NAME}}  "
    if whole or most == 1:
        return [start + text]
    first, *rest = textwrap.wrap(text, WIDTH - 2 - len(start)) or [""]
    return [start + first, *([" " * 10 + text.removeprefix(first).lstrip()] if rest else [])]


def _flowed(text: str, whole: bool) -> list[str]:
    return [text] if whole else textwrap.wrap(text, WIDTH - 2, subsequent_indent="  ", max_lines=2, placeholder="...")


def _group(group: Group, whole: bool) -> _DigestRow:
    first, size = group.tasks[0], len(group.tasks)
    if whole:
        tickets = (f"    {_ticket(item, one_line(item.reason, 500), whole)[0]}" for item in group.tasks)
        return _DigestRow([f"{size:3} x {one_line(group.cause, 600)}", *tickets], size)
    # Where there is nothing to generalise, the reason itself says more than its kind.
    is_same = group.cause == cause_of(first.reason, first.id) and {each.reason for each in group.tasks} == {
        first.reason
    }
    cause = one_line(first.reason if is_same and first.reason else group.cause, 600)
    return _DigestRow([f"{size:3} x {cause}", f"      {_listed(group.tasks, WIDTH - 8)}"], size)


def _brief(group: Group, whole: bool) -> _DigestRow:
    if whole:
        return _group(group, whole)
    start = f"{len(group.tasks):3} x {cut(one_line(group.cause), 64)}: "
    return _DigestRow([start + _listed(group.tasks, WIDTH - 2 - len(start))], len(group.tasks))


def _listed(items: Sequence[Item], width: int) -> str:
    """As many names as fit, and the number of the others."""
    text = counted(len(items), "file")
    for number in range(1, len(items) + 1):
        rest = f" and {len(items) - number} more" if number < len(items) else ""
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


class Row(NamedTuple):
    text: str
    style: Style = "plain"


def sections_of(task: Task, load_patch: Callable[[Diff], tuple[str, str]]) -> list[Section]:
    """The review comes from the record, so it is that of the commit whatever was typed into the file.

    `load_patch` gives a diff's whole patch, and a warning if some of it is lost.
    """
    record = task.record
    sections = [Section("request", "Request", [Block("words", task.words or task.title)])]
    for said in record.inputs:
        if said.kind == "person":
            sections.append(Section("input", "Then it was told", [Block("words", said.text)]))
    if task.notes:
        sections.append(Section("notes", "Notes in the file, not yet sent", [Block("words", task.notes)]))
    if record.problem:
        sections += record.problem.sections
    sections += [*conflict_sections(record), *review_sections(record, record.folder), *overlap_sections(record)]
    if record.plan:
        sections.append(Section("tasks", "The plan", [Block("text", task.plan_text.strip())]))
    sections.sort(key=lambda section: section.name not in LEADING)
    return [_with_whole_diffs(section, load_patch) for section in sections]


def _with_whole_diffs(section: Section, load_patch: Callable[[Diff], tuple[str, str]]) -> Section:
    blocks: list[Block | Diff] = []
    for block in section.blocks:
        if isinstance(block, Diff):
            patch, warning = load_patch(block)
            if warning:
                blocks.append(Block("warning", warning))
            blocks.append(Diff(block.stat, patch))
        else:
            blocks.append(block)
    return replace(section, blocks=blocks)


def rows_of(sections: Sequence[Section], width: int) -> list[Row]:
    """Nothing is cut off: the end of a long line is where a change could hide."""
    rows: list[Row] = []
    for section in sections:
        style: Style = "warning" if section.name in _WARNINGS else "heading"
        rows += [*_sentence_rows(section.heading, style, width), Row("")]
        for block in section.blocks:
            if isinstance(block, Diff):
                rows += [*_text_rows(block.stat, width), Row(""), *_code_rows(block.patch, width, _DIFF), Row("")]
            elif block.kind != "advice":  # the screen has keys for that
                rows += [*_block_rows(block, width), Row("")]
    return rows


def _block_rows(block: Block, width: int) -> list[Row]:
    if block.kind == "prose":
        return _sentence_rows(block.text, "plain", width)
    if block.kind == "warning":
        return _sentence_rows(block.text, "warning", width)
    if block.kind == "console":
        return _code_rows(block.text, width)
    return _text_rows(block.text, width)


def _sentence_rows(text: str, style: Style, width: int) -> list[Row]:
    return [Row(part, style) for line in _lines(text) for part in wrapped(line, width)]


def _text_rows(text: str, width: int) -> list[Row]:
    return [Row(_BAR + part) for line in _lines(text) for part in wrapped(line, width - len(_BAR))]


def _code_rows(text: str, width: int, styles: Sequence[tuple[str, Style]] = ()) -> list[Row]:
    """`styles` go by how a line starts."""
    rows = []
    for line in _lines(text):
        style: Style = next((each for start, each in styles if line.startswith(start)), "plain")
        first, *rest = chopped(line, width - len(_BAR))
        rows += [Row(_BAR + first, style), *(Row(f"{_BAR[0]}>{part}", style) for part in rest)]
    return rows


def _lines(text: str) -> list[str]:
    return [spelled(line.expandtabs(4)) for line in text.removesuffix("\n").split("\n")]


def spelled(text: str) -> str:
    """Beyond `visible`, also what has no width or no glyph: in a diff, a reviewer must see it."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in visible(text))
