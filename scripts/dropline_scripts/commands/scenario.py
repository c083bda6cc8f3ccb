"""`dropline scenario`: have an agent try the product as a newcomer, and see what has come of it."""

import os
import shlex
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import get_args

import click
import msgspec
from filelock import Timeout

from dropline import config as configs
from dropline.config.core import Against, scenario_agent, scenario_settings
from dropline.home import Home
from dropline.scenarios import batches, files
from dropline.scenarios.batches import Batch, Entry
from dropline.scenarios.run import Loop
from dropline.scenarios.summary import overview
from dropline.store.store import Store
from dropline.util.errors import ConfigError, DroplineError, suggest
from dropline_scripts.commands.context import HOME_HELP, say, with_home

_POLL_SECONDS = 1


@click.group(invoke_without_command=True)
@click.option("--home", metavar="DIR", help=HOME_HELP)
@click.pass_context
def scenario(context: click.Context, home: str | None) -> None:
    """Try the product as a newcomer would, and draft what is found.

    Alone, it goes on with unfinished batches, and tries again each fix that has reached the base.
    """
    context.meta["home"] = home or context.meta.get("home")
    if context.invoked_subcommand:
        return
    loop = _loop(Home.find(context.meta["home"]))
    try:
        with loop.lock(timeout=0.5):
            loop.turn()
        if not loop.has_worked and not loop.problem and sys.stdout.isatty():  # cron mails whatever is printed
            say("Nothing is due. `dropline scenario report` shows what each finding and batch waits for.")
    except Timeout:
        click.echo("Another `scenario` is running in this home, and will do what is waiting.", err=True)
    if loop.problem:
        raise DroplineError(loop.problem)


@scenario.command()
@click.argument("paths", metavar="[FILE]...", nargs=-1)
@click.option("--agent", metavar="NAME", help="Default: `scenarios.agent`, or the repository's.")
@click.option("--against", type=click.Choice(get_args(Against)), help="Default: `scenarios.against`, or source.")
@click.option("--tag", "tags", metavar="TAG", multiple=True, help="Only the scenarios that have one of these tags.")
@click.option("--difficulty", metavar="LEVEL", help="Only the scenarios of this difficulty.")
@click.option("--fresh", is_flag=True, help="Start again, although this command has an unfinished batch.")
@click.option("--wait", is_flag=True, help="Sit out a pause for a quota or a budget, in place of exiting.")
@with_home
def run(
    home: Home,
    paths: tuple[str, ...],
    agent: str | None,
    against: Against | None,
    tags: tuple[str, ...],
    difficulty: str | None,
    fresh: bool,
    wait: bool,
) -> None:
    """Have an agent follow scenarios, and draft what it finds.

    A FILE is a scenario, a folder of them, or a name under the home's scenarios/. With none, all of those run. A
    scenario is a Markdown file with a title and numbered steps. Exits with 1 if a run fails or the batch is cut short.
    """
    loop = _loop(home)
    config = loop.store.config
    if agent and agent not in config.agents:
        raise ConfigError(f'--agent: no agent "{agent}". {suggest(agent, config.agents)}')
    found = files.load(home, config, paths)
    entries = [
        Entry(each, agent or scenario_agent(config, each.repo), against or scenario_settings(config).against)
        for each in found
        if not tags or any(tag.lower() in each.tags for tag in tags)
        if not difficulty or difficulty.lower() == each.difficulty
    ]
    if not entries:
        their_tags = ", ".join(sorted({tag for each in found for tag in each.tags})) or "none"
        levels = ", ".join(sorted({each.difficulty for each in found} - {""})) or "none"
        raise ConfigError(f"no scenario fits. Their headers have the tags: {their_tags}; the difficulties: {levels}.")
    options = [("--agent", agent), ("--against", against), ("--difficulty", difficulty)]
    options += [("--tag", tag) for tag in tags]
    words = [os.path.abspath(path) if os.path.exists(path) else path for path in paths]
    for option, value in options:
        if value:
            words += [option, value]
    command = shlex.join(["dropline", "scenario", "run", *words]).encode(errors="replace").decode()
    loop.preflight(entries)
    with _waiting_for_lock(loop):
        batch = Batch(batches.key_of(entries), entries, command=command)
        unfinished = batches.left_by(home, batch)
        if unfinished and fresh:
            batches.remove(home, unfinished)
        elif unfinished:
            batch = batches.resumed(unfinished, batch)
            say(f"Resuming: {batch.done} of {len(entries)} are done. --fresh starts again.")
        _finish_batch(loop, batch, wait=wait)
    counts = Counter(entry.result for entry in batch.entries)
    labels = {"clean": "clean", "issues": "with issues", "incomplete": "incomplete", "failed": "failed"}
    say(f"Done: {', '.join(f'{count} {labels[result]}' for result, count in counts.items())}.")
    if config.scenarios is None and counts.keys() & {"issues", "incomplete"}:
        say("`dropline scenario` tries each fix again. With `scenarios: {}` in dropline.yaml, `dropline run` does.")
    if counts["failed"]:
        raise DroplineError("a failed run says nothing about the product. Its report, named above, has the cause.")


def _finish_batch(loop: Loop, batch: Batch, *, wait: bool) -> None:
    try:
        while (held := loop.work(batch)) and wait and held.until:
            while time.time() < held.until and not loop.store.live.refresh():
                time.sleep(min(_POLL_SECONDS, max(held.until - time.time(), 0)))
    except KeyboardInterrupt:
        batch.is_stopped, batch.waiting = True, batches.BY_HAND
        batches.save(loop.home, batch)
        raise DroplineError(f"stopped after {batch.done} of {len(batch.entries)}. The same command goes on.") from None
    if held and held.until:
        raise DroplineError("the batch is paused. The same command goes on with it, and so does `dropline scenario`.")
    if held:
        raise DroplineError("the breaker has tripped. Fix the cause that is shown above, and give the same command.")


@scenario.command()
@click.option("--last", type=click.IntRange(1), default=10, show_default=True, help="How many runs of each to show.")
@click.option("--json", "as_json", is_flag=True, help="Print every run and finding, for a program.")
@with_home
def report(home: Home, last: int, as_json: bool) -> None:
    """Show results over time, and the open findings by severity."""
    found = overview(home, configs.load(home.config))
    if as_json:
        click.echo(msgspec.json.encode(found))
    else:
        say("\n".join(found.lines(last)))


def _loop(home: Home) -> Loop:
    return Loop(Store(home, "scenario"), say)


@contextmanager
def _waiting_for_lock(loop: Loop) -> Iterator[None]:
    with ExitStack() as stack:
        try:
            stack.enter_context(loop.lock(timeout=1))
        except Timeout:
            say("Waiting for the scenarios that are running in this home.")
            stack.enter_context(loop.lock(timeout=-1))
        yield
