"""`dropline show` and `dropline logs`: read a task's file, its run's log, or the journal."""

import codecs
import time
from collections.abc import Callable, Iterable
from contextlib import suppress

import click

from dropline import config
from dropline.home import Home
from dropline.store import journal
from dropline.store.history import Reader, Recall
from dropline.store.journal import Event
from dropline.store.logbook import log_path
from dropline.store.search import read_named
from dropline.task.record import THREAD_ID, Problem
from dropline.util.errors import DroplineError
from dropline.util.text import decode, fenced, one_line, visible
from dropline.work.review import load_patch
from dropline_scripts.commands import completion
from dropline_scripts.commands.context import say, with_home

_FOLLOW_SECONDS = 0.2
_CHUNK_BYTES = 1 << 16


@click.command()
@click.argument("task", shell_complete=completion.tasks())
@click.option("--search", "is_search", is_flag=True, help="List the tickets and messages that have these words.")
@click.option("--from", "start", type=click.IntRange(0), default=0, help="In a thread, the message to start at.")
@with_home
def show(home: Home, task: str, is_search: bool, start: int) -> None:
    """Print a task's file, a message or a thread, with its neighbours' ids."""
    if is_search or THREAD_ID.fullmatch(task):
        text = _recall(home).look_up(task, task if is_search else "", start)
        if not text:
            raise DroplineError(f'nothing is known of "{one_line(task)}". `grep -r` also finds what was refused.')
        say(text)
        return
    found = read_named(home, task)
    click.echo(f"==> {found.place} <==", err=True)
    say(decode(found.data).removesuffix("\n"))
    _print_uncommitted_diff(home, found.record.problem)
    if found.record.origin or found.record.conversation.threads:
        neighbours = _recall(home).neighbours(found.record)
        if neighbours:
            say("\n".join(["", "## Around it", "", *neighbours]))


def _print_uncommitted_diff(home: Home, problem: Problem | None) -> None:
    """The file has only the start of a long one, and `dropline review` does not show failed or held tickets."""
    diff = problem.uncommitted.diff if problem and problem.uncommitted else None
    if not diff or not diff.file:
        return
    patch, warning = load_patch(home, diff)
    say("\n## The whole change that was not accepted\n")
    if warning:
        say(f"{warning}\n")
    say(fenced(patch, "diff").removesuffix("\n"))


def _recall(home: Home) -> Recall:
    return Recall(home, config.load(home.config), Reader())


@click.command()
@click.argument("task", required=False, shell_complete=completion.tasks())
@click.option("-f", "--follow", is_flag=True, help="Keep printing what is added, until Ctrl-C.")
@with_home
def logs(home: Home, task: str | None, follow: bool) -> None:
    """Print what a task's agent and checks wrote. With no task, print the journal."""
    if task is not None:
        _task_log(home, task, follow)
    elif follow:
        tail = journal.Tail(home)
        tail.offset = 0  # from the start of today
        _follow(lambda: print_events(tail.new_events()))
    else:
        print_events(journal.read(home))


def print_events(events: Iterable[Event]) -> None:
    for event in events:
        say(event)


def _task_log(home: Home, word: str, follow: bool) -> None:
    task = read_named(home, word)
    task_id, offset = task.document.id, 0
    decoder = codecs.getincrementaldecoder("utf-8")("surrogateescape")

    def print_new() -> None:
        nonlocal task_id, offset
        with suppress(DroplineError):  # a new file has no id until the gate has seen it
            task_id = task_id or read_named(home, task.place.file_name).document.id
        with suppress(FileNotFoundError), log_path(home, task_id or "none").open("rb") as file:
            file.seek(offset)
            while chunk := file.read(_CHUNK_BYTES):
                offset += len(chunk)
                click.echo(visible(decoder.decode(chunk)), nl=False)

    if follow:
        _follow(print_new)
        return
    print_new()
    if not offset:
        why = (
            "`keep.transcripts` has passed, or nothing was printed"
            if task.record.rounds.number
            else "no agent has run on it"
        )
        click.echo(f"{task.place} has no log: {why}.", err=True)


def _follow(print_new: Callable[[], object]) -> None:
    with suppress(KeyboardInterrupt):
        while True:
            print_new()
            time.sleep(_FOLLOW_SECONDS)
