"""`dropline fetch`: one fetch, for cron, and the ways to import or audit on purpose."""

import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Protocol, cast, runtime_checkable

import click

from dropline.channels import base, intake
from dropline.channels.intake import Fetcher, Trigger
from dropline.home import Home
from dropline.store.store import Store
from dropline.util.errors import ConfigError, DroplineError, TryAt, suggest
from dropline.util.text import one_line
from dropline.util.timetable import zone
from dropline_scripts.commands import completion
from dropline_scripts.commands.context import complain, say, with_home
from dropline_scripts.commands.since import moment_of

_LOCK_TIMEOUT = 120  # for another fetch to finish, when a person is waiting for an import


@runtime_checkable
class Auditing(Protocol):
    """A fetcher that can look back."""

    def fetch_since(self, start: float) -> list[Trigger]: ...

    def unrecorded(self, start: float | None) -> list[Trigger]: ...


@runtime_checkable
class Importing(Auditing, Protocol):
    def fetch_issues(
        self, numbers: Sequence[int], labels: Sequence[str], warn: Callable[[str], None]
    ) -> list[Trigger]: ...


def _moment(_context: click.Context, _option: click.Parameter, text: str | None) -> float | None:
    return None if text is None else moment_of(text, time.time(), zone(""))


@click.command()
@click.argument("channel", required=False, shell_complete=completion.configured("channels"))
@click.option("--check", is_flag=True, help="List the requests that have no record here. Changes nothing.")
@click.option("--since", metavar="WHEN", callback=_moment, help="Go back to this date, or this far, as in 7d.")
@click.option("--label", "labels", multiple=True, metavar="NAME", help="Import the open issues with this label.")
@click.option("--issue", "issues", multiple=True, metavar="N", type=click.IntRange(1), help="Import this issue.")
@with_home
def fetch(
    home: Home, channel: str | None, check: bool, since: float | None, labels: Sequence[str], issues: Sequence[int]
) -> None:
    """Bring in what is new on the channels. Prints nothing when all is well."""
    store = Store(home, "fetch")
    if channel and channel not in store.config.channels:
        raise ConfigError(f'no channel "{one_line(channel)}". {suggest(channel, store.config.channels)}')
    is_import = bool(labels or issues)
    needs: type = Fetcher
    if is_import:
        needs = Importing
    elif check or since:
        needs = Auditing
    names = [name for name in base.fetched_channels(store.config) if channel in (None, name)]
    opened = {name: base.open_fetcher(store, name) for name in names}
    fetchers = {name: fetcher for name, fetcher in opened.items() if isinstance(fetcher, needs)}
    if is_import and (check or len(fetchers) != 1):
        raise ConfigError("--label and --issue import from one forge. Name it, and leave out --check.")
    if (check or since) and names and not fetchers:
        raise ConfigError(f"{', '.join(names)} cannot look back. Leave out --check and --since.")
    home.create()
    code = 0
    for name, fetcher in fetchers.items():
        try:
            if check:
                code = max(code, _report(cast(Auditing, fetcher).unrecorded(since)))
            elif is_import or since:
                with intake.fetch_lock(home, name, _LOCK_TIMEOUT):
                    found = cast(Auditing, fetcher).fetch_since(since) if since else []
                    _list(found + (cast(Importing, fetcher).fetch_issues(issues, labels, say) if is_import else []))
            else:
                # An overlapping run and a rate limit pass by themselves, so neither is worth a mail from cron.
                with suppress(TryAt):
                    intake.fetch_once(store, name, fetcher)
        except TimeoutError:
            complain(f"another fetch of {name} is still running. Try again.")
            code = max(code, 1)
        except DroplineError as error:
            complain(error)
            code = max(code, error.exit_code)
    sys.exit(code)


def _report(missing: Sequence[Trigger]) -> int:
    for trigger in missing:
        say(f"{trigger.origin.url} {trigger.origin.sender}: {one_line(trigger.words, 80)}")
    say(
        f"{len(missing)} without a record. `dropline fetch --since WHEN` takes them." if missing else "None is missing."
    )
    return int(bool(missing))


def _list(written: Sequence[Trigger]) -> None:
    for trigger in written:
        say(trigger.place)
    if not written:
        say("Nothing new: each has a record or an open ticket already.")
