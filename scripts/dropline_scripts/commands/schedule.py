"""`dropline schedule`: drop what is due, or list what will be."""

import time

import click

from dropline.home import Home
from dropline.schedules import Dropper
from dropline.store.store import Store
from dropline_scripts.commands.context import say, with_home
from dropline_scripts.commands.scripts import run_alone
from dropline_scripts.schedule import Schedule


@click.command()
@click.option(
    "--list", "only_list", is_flag=True, help="Show each schedule's next due time and last run. Drop nothing."
)
@with_home
def schedule(home: Home, only_list: bool) -> None:
    """Drop the scheduled tasks that are due."""
    store = Store(home, Schedule.name)
    if not store.config.schedules:
        click.echo("dropline.yaml has no `schedules`.", err=True)
    elif not only_list:
        run_alone(home, Schedule)
    else:
        Schedule.preflight(store)
        for name in store.config.schedules:
            dropper = Dropper(store, name)
            due = dropper.timetable.next(time.time())
            coming = dropper.timetable.shown(due) if due else "never"
            say(f"{name}  {dropper.timetable.cron}  next: {coming}  last: {dropper.load().file or 'none'}")
