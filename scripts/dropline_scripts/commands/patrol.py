"""`dropline patrol`: one round of the patrol, and the questions and proposals that go through it."""

import os
import sys
import textwrap

import click
from filelock import FileLock, Timeout

from dropline.home import Home
from dropline.patrol import advice
from dropline.reporting.alerts import alerts_in
from dropline.store.store import Store
from dropline.store.tasks import operator
from dropline.task.change import first_line
from dropline.util import clock
from dropline.util.errors import ConfigError, DroplineError
from dropline.util.text import one_line
from dropline_prompts import PromptError
from dropline_scripts.commands.context import HOME_HELP, complain, say, typed, with_home
from dropline_scripts.patrol import Patrol

_NUMBER = click.argument("number", type=int)


@click.group(invoke_without_command=True)
@click.option("--quiet", is_flag=True, help="Print only what is new, for a timer's log.")
@click.option("--home", metavar="DIR", help=HOME_HELP)
@click.pass_context
def patrol(context: click.Context, quiet: bool, home: str | None) -> None:
    """Look for what is stuck or dead, and fix it. Run it from a timer."""
    context.meta["home"] = home or context.meta.get("home")
    if not context.invoked_subcommand:
        _patrol_once(Home.find(context.meta["home"]), quiet)


def _patrol_once(home: Home, quiet: bool) -> None:
    home.create()
    try:
        lock = FileLock(home.locks / "patrol.lock").acquire(timeout=0)
    except Timeout:
        say("Another patrol is under way in this home.")
        return
    with lock:
        this_round = Patrol(home, say)
        still_open = this_round.run()
    if not quiet:
        for incident in still_open:
            whose = "Needs you" if incident.needs_person else "Watching"
            say(f"{whose}, since {clock.stamp(incident.opened)}: {incident.summary}")
        others = [each for each in alerts_in(home, this_round.store.config) if each.needs_person]
        for alert in others:
            say(f"Needs you: {alert.text}")
        if not still_open and not others and not this_round.failures:
            say("Nothing is wrong.")
    for failure in this_round.failures:
        complain(f"the patrol failed at {failure}")
    if this_round.store.live.problem:
        raise ConfigError(this_round.store.live.problem)
    if this_round.failures:
        sys.exit(1)


def _sentence(words: tuple[str, ...]) -> str:
    text = typed(" ".join(words)).strip()
    if not text:
        raise ConfigError("the text is empty. Say what you want, in quotes.")
    return text


@patrol.command()
@click.argument("question", nargs=-1, required=True)
@with_home
def ask(home: Home, question: tuple[str, ...]) -> None:
    """Answer a question from the journal and the logs."""
    store, text = Store(home, "patrol"), _sentence(question)
    sources = advice.sources_for(store, text)
    if store.config.patrol.model_in(store.config):
        try:
            with clock.time_limit(advice.CALL_SECONDS + 10):
                answer = advice.answer_from(store, text, sources)
        except (DroplineError, PromptError) as error:
            complain(f"the model is of no help ({first_line(str(error))}). These are the records.")
        else:
            say(f"{answer.answer.strip()}\n")
            for evidence in answer.evidence:
                say(f'  {evidence.id}: "{one_line(evidence.quote)}"')
            return
    say("\n\n".join(f"{name}\n{textwrap.indent(source, '  ')}" for name, source in sources.items()))


@patrol.command()
@click.argument("request", metavar="WISH...", nargs=-1, required=True)
@click.option("--target", metavar="NAME", help="prompts/ROLE/NAME.md or triage.rules.NAME. Default: the model picks.")
@with_home
def propose(home: Home, request: tuple[str, ...], target: str | None) -> None:
    """Have the model propose a change to a prompt or a triage rule."""
    try:
        proposal = advice.propose(Store(home, "patrol"), _sentence(request), target)
    except PromptError as error:
        raise ConfigError(str(error)) from None
    _show(home, proposal.number)
    say(f"\nNothing has changed yet. To apply it: dropline patrol approve {proposal.number}")


@patrol.command("proposals")
@click.argument("number", type=int, required=False)
@with_home
def list_proposals(home: Home, number: int | None) -> None:
    """List the proposals, or show one with its diff."""
    if number is not None:
        _show(home, number)
        return
    rows = [f"{p.number:3}  {p.state:11}  {p.target}: {one_line(p.request, 60)}" for p in advice.all_proposals(home)]
    say("\n".join(rows) or "There are no proposals.")


def _show(home: Home, number: int) -> None:
    proposal = advice.find_proposal(home, number)
    say("\n".join([f"Proposal {number}: {one_line(proposal.request)}", f"Why: {proposal.why}", *proposal.history, ""]))
    for row in proposal.diff.split("\n"):
        say(row, {"+": "green", "-": "red"}.get(row[:1]))


@patrol.command()
@_NUMBER
@with_home
def approve(home: Home, number: int) -> None:
    """Apply a proposal."""
    target = advice.decide(home, number, "applied", operator(os.getuid())).target
    say(f"{target} is changed. To undo that: dropline patrol rollback {number}")


@patrol.command()
@_NUMBER
@with_home
def reject(home: Home, number: int) -> None:
    """Turn a proposal down."""
    advice.decide(home, number, "rejected", operator(os.getuid()))
    say(f"Proposal {number} is rejected.")


@patrol.command()
@_NUMBER
@with_home
def rollback(home: Home, number: int) -> None:
    """Undo a proposal that was applied."""
    say(f"{advice.decide(home, number, 'rolled back', operator(os.getuid())).target} is as it was before.")
