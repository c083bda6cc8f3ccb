"""The commands that move a task, as a person could by hand, and `pause` and `resume`."""

import os
import sys
from collections.abc import Sequence
from functools import partial

import click

from dropline.home import APPROVED, DONE, ERROR, GATED, HELD, INBOX, ROUTED, WORKING, Home
from dropline.scheduler import liveness
from dropline.store import search
from dropline.store.steering import Decide, approval, change_named, rejection, replying, resending, stopping
from dropline.store.store import Store
from dropline.store.tasks import operator
from dropline.task.document import trimmed
from dropline.util import limits, names
from dropline.util.errors import DroplineError
from dropline.util.text import decode, one_line
from dropline_scripts.commands import completion
from dropline_scripts.commands.context import complain, say, typed, with_home

_tasks = partial(click.argument, "tasks", nargs=-1, required=True, metavar="TASK...")


@click.command()
@_tasks(shell_complete=completion.tasks(DONE, HELD))
@with_home
def approve(home: Home, tasks: tuple[str, ...]) -> None:
    """Approve checked work, so that it is pushed."""
    _steer(home, tasks, approval)


@click.command()
@_tasks(metavar="TASK... [REASON]", shell_complete=completion.tasks())
@click.option("-m", "--reason", help="Why. A last argument that names no task means the same.")
@with_home
def reject(home: Home, tasks: tuple[str, ...], reason: str | None) -> None:
    """End tasks without pushing, and archive them."""
    if reason is None and len(tasks) > 1 and not _means_a_task(home, tasks[-1]):
        tasks, reason = tasks[:-1], tasks[-1]
    why = trimmed(typed(reason or ""))
    _steer(home, tasks, lambda task, person: rejection(task, person, why))


@click.command()
@click.argument("task", shell_complete=completion.tasks())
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
    _steer(home, [task], lambda found, person: replying(found, person, notes))


@click.command()
@_tasks(shell_complete=completion.tasks(ERROR, HELD))
@with_home
def retry(home: Home, tasks: tuple[str, ...]) -> None:
    """Send failed, held or stopped tasks in again."""
    _steer(home, tasks, resending)


@click.command()
@_tasks(shell_complete=completion.tasks(INBOX, GATED, ROUTED, WORKING, APPROVED))
@with_home
def stop(home: Home, tasks: tuple[str, ...]) -> None:
    """Stop tasks and their agents, and hold them."""
    _steer(home, tasks, stopping)


@click.command()
@click.argument("reason", nargs=-1)
@with_home
def pause(home: Home, reason: tuple[str, ...]) -> None:
    """Start no new work until `dropline resume`."""
    home.create()
    already = liveness.pause_reason(home)
    if already:
        say(f"The line is already {already}.")
        return
    liveness.pause(home, operator(os.getuid()), one_line(typed(" ".join(reason))))
    running = len(home.list(WORKING))
    rest = f" Rounds that are running ({running}) go on; `dropline stop` ends one." if running else ""
    say(f"Paused. No round starts until `dropline resume`.{rest}")


@click.command()
@with_home
def resume(home: Home) -> None:
    """Let work start again after `dropline pause`."""
    if not liveness.pause_reason(home):
        say("The line is not paused.")
        return
    liveness.resume(home, operator(os.getuid()))
    say("Resumed.")


def _means_a_task(home: Home, word: str) -> bool:
    try:
        search.named(home, word)
    except DroplineError as error:
        return isinstance(error, search.Ambiguous) or (names.is_task(word) and " " not in word)
    return True


def _steer(home: Home, words: Sequence[str], decide: Decide) -> None:
    """A mistyped name stops everything. A task that cannot be moved does not stop the others."""
    store = Store(home, "command")
    for word in words:
        search.named(home, word)
    refused = False
    for word in words:
        try:
            say(change_named(store, word, decide))
        except DroplineError as error:
            complain(error)
            refused = True
    if refused:
        sys.exit(1)
