"""`dropline add`: write a task file, and drop it in 1-inbox."""

import os
import sys
from typing import BinaryIO

import click

from dropline import config, limits, names
from dropline.errors import BadText, ConfigError
from dropline.folders import INBOX
from dropline.home import Home
from dropline.running import presence
from dropline.store.adding import drop, task_file
from dropline.task.header import Value
from dropline.text import decode
from dropline_scripts.commands.context import say, typed, with_home


@click.command()
@click.argument("text", nargs=-1)
@click.option("-f", "--file", type=click.File("rb"), help="Read the request from this file.")
@click.option("--title", help="Default: the request's first line.")
@click.option("--repo", metavar="NAME", help="Default: the first in dropline.yaml.")
@click.option("--agent", metavar="NAME", help="An entry under `agents`.")
@click.option("--machine", metavar="NAME", help="An entry under `machines`, or local.")
@click.option("--start-from", metavar="PATH", help="A checkout on that machine, whose uncommitted changes are copied.")
@click.option("--scope", metavar="GLOB", multiple=True, help="A path that may change. Can be repeated.")
@click.option("--after", metavar="TASK", multiple=True, help="A task to build on. Can be repeated.")
@click.option("--verify", metavar="COMMAND", help="A check to run after the repository's own.")
@click.option("--priority", help="A whole number (higher goes first), or urgent, high, normal or low.")
@click.option("--auto-approve", is_flag=True, help="Push without review once the checks pass.")
@with_home
def add(
    home: Home,
    text: tuple[str, ...],
    file: BinaryIO | None,
    scope: tuple[str, ...],
    after: tuple[str, ...],
    auto_approve: bool,
    **options: str | None,
) -> None:
    """Add a task, from TEXT, a file or standard input."""
    settings = config.load(home.config)
    keys: dict[str, Value] = {key: typed(value) for key, value in options.items() if value}
    keys |= {"scope": [typed(pattern) for pattern in scope], "after": [typed(name) for name in after]}
    keys["auto_approve"] = auto_approve
    try:
        name, data = task_file(_request(text, file, has_title="title" in keys), keys, settings)
    except BadText as error:
        raise ConfigError(f"nothing was added: {error}") from None
    say(drop(home, INBOX, name, data).name)
    if sys.stderr.isatty() and not presence.holder(home):
        click.echo("It waits in 1-inbox until you start `dropline run`.", err=True)


def _request(words: tuple[str, ...], file: BinaryIO | None, *, has_title: bool) -> str:
    if file and words:
        raise click.UsageError("give the request as text or with --file, not both.")
    if len(words) == 1 and names.is_task(words[0]) and os.path.isfile(words[0]):
        with open(words[0], "rb") as named:
            return _read(named)
    if len(words) == 1 and names.is_task(words[0]) and not words[0].split()[1:]:
        raise ConfigError(f"there is no file {typed(words[0])}. Correct the path, or write the request out.")
    if words and words != ("-",):
        return typed(" ".join(words)) + "\n"
    if file or words or (sys.stdin and not sys.stdin.isatty()):
        return _read(file or sys.stdin.buffer)
    if has_title:
        return ""
    raise click.UsageError('say what you want done, as in: dropline add "Pad the minutes on receipts"')


def _read(file: BinaryIO) -> str:
    if len(data := file.read(limits.REQUEST_BYTES + 1)) > limits.REQUEST_BYTES:
        raise BadText(f"the request is larger than {limits.REQUEST_BYTES // limits.MIB} MiB. Shorten it.")
    return decode(data)
