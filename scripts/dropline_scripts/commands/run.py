"""`dropline run`: the scheduler."""

import os
import sys
from contextlib import closing

import click

from dropline.home import Home
from dropline.scheduler.scheduler import Scheduler
from dropline.store.store import Store
from dropline_scripts.commands.context import with_home
from dropline_scripts.commands.scripts import SCRIPTS
from dropline_scripts.commands.show import print_events


@click.command()
@click.option("--until-idle", is_flag=True, help="Exit when all that is left waits for a person or a later time.")
@with_home
def run(home: Home, until_idle: bool) -> None:
    """Run the line: watch the folders, and move tasks along."""
    store = Store(home, "run")
    if not sys.stdout.isatty() or os.environ.get("TERM") == "dumb":
        Scheduler(store, SCRIPTS, print_events).run(until_idle=until_idle)
        return
    from dropline_scripts.commands.board import Board  # here, since `rich` would weigh on each process of a service

    with closing(Board(home)) as board:
        Scheduler(store, SCRIPTS, board.show).run(until_idle=until_idle)
