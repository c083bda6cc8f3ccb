"""`dropline fetch`: one fetch, for cron, and the ways to import or audit on purpose."""

import sys
import time
from collections.abc import Sequence
from datetime import datetime

import click

from dropline.channels.github.fetching import Fetcher
from dropline.channels.triggers import Trigger
from dropline.clock import Duration
from dropline.errors import ConfigError, DroplineError, TryAt, suggest
from dropline.home import Home
from dropline.line import Line
from dropline.text import one_line
from dropline_scripts.commands.context import complain, say, with_home
from dropline_scripts.fetch import note_outcome

_PATIENCE = 120  # for another fetch to finish, when a person is waiting for an import


def _moment(_context: click.Context, _option: click.Parameter, text: str | None) -> float | None:
    if text is None:
        return None
    for parse in (lambda: datetime.fromisoformat(text).timestamp(), lambda: time.time() - Duration.parse(text)):
        try:
            return float(parse())  # type: ignore[no-untyped-call]
        except ValueError:
            continue
    raise click.BadParameter("write a date or a time such as 2026-03-01T12:00Z, or an age such as 7d.")


@click.command()
@click.argument("channel", required=False)
@click.option("--check", is_flag=True, help="List the requests on GitHub that have no record here. Changes nothing.")
@click.option("--since", metavar="WHEN", callback=_moment, help="Go back to this date, or this far, as in 7d.")
@click.option("--label", "labels", multiple=True, metavar="NAME", help="Import the open issues with this label.")
@click.option("--issue", "issues", multiple=True, metavar="N", type=click.IntRange(1), help="Import this issue.")
@with_home
def fetch(
    home: Home, channel: str | None, check: bool, since: float | None, labels: Sequence[str], issues: Sequence[int]
) -> None:
    """Bring in what is new on GitHub. Prints nothing when all is well."""
    line = Line(home, "fetch")
    if channel and channel not in line.config.channels:
        raise ConfigError(f'no channel "{one_line(channel)}". {suggest(channel, line.config.channels)}')
    names = [name for name, each in line.config.channels.items() if each.kind == "github" and channel in (None, name)]
    is_import = bool(labels or issues)
    if is_import and (check or len(names) != 1):
        raise ConfigError("--label and --issue import from one GitHub channel. Name it, and leave out --check.")
    home.create()
    code = 0
    for fetcher in (Fetcher(line, name) for name in names):
        try:
            if check:
                code = max(code, _report(fetcher.unrecorded(since)))
            elif is_import or since:
                with fetcher.alone(_PATIENCE):
                    found = fetcher.fetch_since(since) if since else []
                    _list(found + (fetcher.fetch_issues(issues, labels) if is_import else []))
            else:
                _routine(line, fetcher)
        except TimeoutError:
            complain(f"another fetch of {fetcher.name} is still running. Try again.")
            code = max(code, 1)
        except DroplineError as error:
            complain(error)
            code = max(code, error.exit_code)
    sys.exit(code)


def _routine(line: Line, fetcher: Fetcher) -> None:
    """An overlapping run and a rate limit pass by themselves, so neither is worth a mail from cron."""
    try:
        with fetcher.alone():
            fetcher.fetch()
    except TimeoutError:
        return
    except DroplineError as error:
        note_outcome(line, fetcher.name, str(error))
        if not isinstance(error, TryAt):
            raise
    else:
        note_outcome(line, fetcher.name, "")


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
