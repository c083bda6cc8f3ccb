"""The commands that move a task. Each makes a move that a person could make by hand, with the same answer."""

import os
import sys
from collections.abc import Callable, Sequence

import click
from msgspec.structs import replace

from dropline import limits, names
from dropline.errors import BadText, DroplineError
from dropline.folders import APPROVED, ARCHIVE, ERROR, GATED, HELD, INBOX, PUSHED, WORKING
from dropline.home import Home
from dropline.line import Line
from dropline.store import hands, search
from dropline.store.task import Change, Task, first_line, operator
from dropline.task.document import defused, trimmed
from dropline.text import decode
from dropline_scripts.commands.context import complain, say, typed, with_home

# Returns None where the task already is as asked, and raises where it cannot be.
Decide = Callable[[Task, str], Change | None]

_tasks = click.argument("tasks", nargs=-1, required=True, metavar="TASK...")


@click.command()
@_tasks
@with_home
def approve(home: Home, tasks: tuple[str, ...]) -> None:
    """Approve checked work, so that it is pushed."""
    _steer(home, tasks, approval)


@click.command()
@click.argument("tasks", nargs=-1, required=True, metavar="TASK... [REASON]")
@click.option("-m", "--reason", help="Why. A last argument that names no task means the same.")
@with_home
def reject(home: Home, tasks: tuple[str, ...], reason: str | None) -> None:
    """End tasks without pushing, and archive them."""
    if reason is None and len(tasks) > 1 and not _means_a_task(home, tasks[-1]):
        tasks, reason = tasks[:-1], tasks[-1]
    why = trimmed(typed(reason or ""))
    _steer(home, tasks, lambda task, person: rejection(task, person, why))


@click.command()
@click.argument("task")
@click.argument("text", nargs=-1, required=True)
@with_home
def reply(home: Home, task: str, text: tuple[str, ...]) -> None:
    """Answer a question or send review notes, and start the next round.

    With - as TEXT, it is read from standard input.
    """
    notes = decode(sys.stdin.buffer.read(limits.REQUEST_BYTES + 1)) if text == ("-",) else typed(" ".join(text))
    if not notes.strip() or len(notes.encode()) > limits.REQUEST_BYTES:
        most = limits.REQUEST_BYTES // limits.MIB
        raise click.UsageError(f"a reply needs some text, up to {most} MiB. `dropline retry` needs none.")
    _steer(home, [task], lambda found, person: _with_notes(hands.moved(found, INBOX, person), trimmed(notes)))


@click.command()
@_tasks
@with_home
def retry(home: Home, tasks: tuple[str, ...]) -> None:
    """Send failed, held or stopped tasks in again."""
    _steer(home, tasks, resending)


@click.command()
@_tasks
@with_home
def stop(home: Home, tasks: tuple[str, ...]) -> None:
    """Stop tasks and their agents, and hold them."""
    _steer(home, tasks, stopping)


def approval(task: Task, person: str) -> Change | None:
    if task.place.folder in (APPROVED, PUSHED):
        return None
    if not task.record.commit:
        raise DroplineError(f"{task.place} has no checked commit to approve. Approve it once it is in 5-done.")
    if (change := hands.moved(task, APPROVED, person)).to is not APPROVED:
        raise DroplineError(
            f"{task.place} does not show its checked commit, {task.record.commit}, for review. "
            "Move it to 5-done, read it there, and approve it then."
        )
    return change


def rejection(task: Task, person: str, reason: str) -> Change | None:
    if task.place.folder is ARCHIVE:
        return None
    change = hands.moved(task, ARCHIVE, person)
    if reason:
        change.record = replace(change.record, reason=first_line(reason))
        change.note = f"{change.record.outcome}: {change.record.reason}"
        return _with_notes(change, reason)
    return change


def resending(task: Task, person: str) -> Change | None:
    if task.place.folder is WORKING:
        raise DroplineError(f"{task.place} is being worked on. To start it again, `dropline stop` it first.")
    return None if task.place.folder in (INBOX, GATED) else hands.moved(task, INBOX, person)


def stopping(task: Task, person: str) -> Change | None:
    if task.place.folder in (PUSHED, ERROR, ARCHIVE):
        raise DroplineError(f"{task.place} has ended, so there is nothing to stop.")
    return None if task.place.folder is HELD else hands.moved(task, HELD, person)


def _with_notes(change: Change, text: str) -> Change:
    change.notes = "\n\n".join(filter(None, [change.task.notes, defused(text)]))
    return change


def _means_a_task(home: Home, word: str) -> bool:
    try:
        search.named(home, word)
    except DroplineError as error:
        return isinstance(error, search.Ambiguous) or (names.is_task(word) and " " not in word)
    return True


def _steer(home: Home, words: Sequence[str], decide: Decide) -> None:
    """A mistyped name stops everything. A task that cannot be moved does not stop the others."""
    line = Line(home, "command")
    for word in words:
        search.named(home, word)
    refused = False
    for word in words:
        try:
            say(change_named(line, word, decide))
        except DroplineError as error:
            complain(error)
            refused = True
    if refused:
        sys.exit(1)


def change_named(line: Line, word: str, decide: Decide) -> str:
    """Apply the decision to the task as it is at that moment, and say what came of it."""
    person = operator(os.getuid())
    decided: list[tuple[Task, Change | None]] = []

    def note_down(task: Task) -> Change | None:
        decided.append((task, change := decide(task, person)))
        return change

    for _ in range(5):  # the line may move or stamp it between the search and the change
        place = search.named(line.home, word)
        word = place.file_name if "/" in word else word
        try:
            task = line.open(place)
        except BadText as error:
            raise DroplineError(error.at(str(place))) from None
        if not task:
            continue
        if task.record.version:
            word, saved = task.id, line.update(task.id, note_down)
        else:  # a new file has no record by which `update` could find it
            saved = line.ledger.apply(change) if (change := note_down(task)) else None
        if decided:
            task, change = decided[-1]
            if not change:
                return f"{task.place}: nothing to change"
            if saved:
                return f"{saved.place}: {change.note}"
    raise DroplineError(f"{place} keeps changing, or is open for writing. Close it, and try again.")
