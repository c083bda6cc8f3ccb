"""`dropline pause` and `dropline resume`."""

import os

import click

from dropline.home import WORKING, Home
from dropline.scheduler import liveness
from dropline.store.tasks import operator
from dropline.util.text import one_line
from dropline_scripts.commands.context import say, typed, with_home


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
