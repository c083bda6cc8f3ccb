"""`dropline digest` and `dropline notify`: the account of the night, and the messages about it."""

import sys
import time

import click
import msgspec

from dropline.home import Home
from dropline.reporting import notify_state, render
from dropline.reporting.digest import DEFAULT_PERIOD, build, gather
from dropline.reporting.notify import digest_message, flush, send_now
from dropline.reporting.services import Message, Service, services_in
from dropline.store.store import Store
from dropline.util.errors import ConfigError, DroplineError
from dropline.util.timetable import zone
from dropline_scripts.commands.context import complain, say, with_home
from dropline_scripts.commands.since import moment_of
from dropline_scripts.notify import Notify

_COLOURS = {"Alerts": "red", "Needs you": "yellow", "To review": "green", "Failed": "red"}


@click.command()
@click.option("--since", metavar="WHEN", help="12h, 3d, 18:00, or a date with or without a time. Default: 24h.")
@click.option("--all", "whole", is_flag=True, help="Leave out no row, and shorten none.")
@click.option("--json", "as_json", is_flag=True, help="Print all of it, for a program.")
@click.option("--send", is_flag=True, help="Send it to the services under `notify`, and do not print it.")
@with_home
def digest(home: Home, since: str | None, whole: bool, as_json: bool, send: bool) -> None:
    """Show what needs you, and what was done, failed, refused and spent."""
    if send and (whole or as_json):
        raise click.UsageError("--send sends the short text, so it goes with neither --all nor --json.")
    store, now = Store(home, "command"), time.time()
    local = zone(store.config.notify.timezone if store.config.notify else "")
    start = now - DEFAULT_PERIOD if since is None else moment_of(since, now, local)
    if send:
        _send_to_all(store, digest_message(store, start))
        return
    account = build(gather(home, store.config, start))
    if as_json:
        click.echo(msgspec.json.encode(account))
        return
    for text in render.digest_lines(account, local, whole=whole):
        say(text, _COLOURS.get(text.partition(":")[0]))


@click.command()
@click.option("--test", is_flag=True, help="Send a test message to each service now, whatever the hour.")
@with_home
def notify(home: Home, test: bool) -> None:
    """Send the notifications that are due."""
    store = Store(home, Notify.name, echo=say)
    if test:
        _send_to_all(store, Message("a test", "Notifications from this home reach you."))
        return
    _services(store)
    Notify.preflight(store)
    now = time.time()
    flush(store, now)
    due = (each for each in notify_state.load(home).values() if each.gathering or each.failed == now)
    faults = [each.fault for each in due if each.failures]
    if faults:
        raise DroplineError("\n".join(faults))


def _services(store: Store) -> list[Service]:
    if not store.config.notify:
        raise ConfigError("dropline.yaml has no `notify`. Add one, as in `notify: {url_env: NOTIFY_URL}`.")
    return services_in(store.config.notify)


def _send_to_all(store: Store, message: Message) -> None:
    code = 0
    for service in _services(store):
        try:
            send_now(store, service, message)
            say(f"Sent to the service in {service.name}.")
        except DroplineError as error:
            complain(error)
            code = max(code, error.exit_code)
    sys.exit(code)
