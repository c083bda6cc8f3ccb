"""`dropline run`: the scheduler."""

from collections.abc import Sequence

import click

from dropline.home import Home
from dropline.line import Line
from dropline.running.scheduler import Scheduler
from dropline.store.journal import Event
from dropline_scripts.commands.context import with_home
from dropline_scripts.commands.scripts import SCRIPTS


@click.command()
@click.option("--until-idle", is_flag=True, help="Exit when all that is left waits for a person or a later time.")
@with_home
def run(home: Home, until_idle: bool) -> None:
    """Run the line: watch the folders, and move tasks along."""
    Scheduler(Line(home, "run"), SCRIPTS, _print_lines).run(until_idle=until_idle)


def _print_lines(events: Sequence[Event]) -> None:
    for event in events:
        click.echo(event)
