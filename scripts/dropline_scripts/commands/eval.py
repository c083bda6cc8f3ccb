"""`dropline eval`: measure the user's model and agent in a scratch home."""

import signal
import tempfile
from dataclasses import replace
from pathlib import Path

import click
import msgspec

from dropline import config
from dropline.agents.base import check_agent, describe_agent
from dropline.home import Home
from dropline.llm.api import read_key
from dropline.util import fs
from dropline.util.errors import ConfigError, DroplineError, suggest
from dropline.util.text import one_line, visible
from dropline_scripts.commands.context import HOME_HELP, say
from dropline_scripts.evaluation import history, report, run, scratch, suite
from dropline_scripts.evaluation.report import Result

_NO_SANDBOX = "With `sandbox: none`, the agent could read the acceptance tests, and its code ran with all your rights."
_NO_TRIAGE = "The triage cases were left out: add `models.router` or `models.worker`."


@click.command()
@click.argument("names", metavar="[NAME]...", nargs=-1)
@click.option("--agent", metavar="NAME", help="An entry under `agents`. Default: that of the default repository.")
@click.option("--bare", is_flag=True, help="Also run each task without the line's checks and repairs.")
@click.option("--list", "listing", is_flag=True, help="Show the tasks and cases, and run nothing.")
@click.option("--json", "as_json", is_flag=True, help="Print the report, with every result, as JSON.")
@click.option("--keep", is_flag=True, help="Leave the scratch home, with its reviews and transcripts.")
@click.option("--home", metavar="DIR", help=HOME_HELP)
def eval(
    names: tuple[str, ...], agent: str | None, bare: bool, listing: bool, as_json: bool, keep: bool, home: str | None
) -> None:
    """Measure your model and agent on small tasks and triage cases.

    A NAME chooses a task, a case or a group: tasks, bug, feature, test, vague; triage, work, risky, chat, injection.
    The group history, of bugs in real projects, is fetched and run only when it is named.
    The calls are real, and count towards your budget. Nothing is pushed.
    """
    chosen = suite.load(names)
    if listing:
        _list(chosen, as_json)
        return
    own = Home.find(home or click.get_current_context().meta.get("home"))
    settings = config.load(own.config)
    agent = agent or settings.agent_for(settings.default_repo)
    if agent not in settings.agents:
        raise ConfigError(f'no agent "{one_line(agent, 60)}". {suggest(agent, settings.agents)}')
    has_tasks = bool(chosen.exercises or chosen.real_bugs)
    notes = []
    if settings.sandbox == "none" and has_tasks:
        notes.append(_NO_SANDBOX)
    if has_tasks:
        check_agent(settings, agent)
    if chosen.cases and settings.triage_model:
        read_key(settings.triage_model, settings.models[settings.triage_model])
    elif chosen.cases:
        if not has_tasks:
            raise ConfigError("triage needs a model. Add `models.router` or `models.worker` to dropline.yaml.")
        chosen, notes = replace(chosen, cases=[]), [*notes, _NO_TRIAGE]

    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is signal.SIG_DFL:
            signal.signal(number, signal.default_int_handler)
    parts = [chosen] if chosen.exercises or chosen.cases else []
    parts += map(history.fetched, chosen.real_bugs)
    results: list[Result] = []
    stopped = ""
    for part in parts:  # each has a repository of its own
        root = Path(tempfile.mkdtemp(prefix="dropline-eval-")).resolve()
        try:
            store = scratch.make_home(root, own, settings, agent, part)
            if keep:
                click.echo(f"The scratch home is kept in {store.home.root}", err=True)
            measured, stopped = run.evaluate(store, part, bare=bare, tell=_tell)
        finally:
            if not keep:
                fs.remove_tree(root)
        results += measured
        if stopped:
            break
    triage_model = settings.models[settings.triage_model].model if settings.triage_model else ""
    whole = report.report_on(results, describe_agent(settings, agent), triage_model, notes, stopped)
    if as_json:
        click.echo(msgspec.json.format(msgspec.json.encode(whole)))
    else:
        say(report.describe(whole))
    if stopped:
        raise DroplineError(f"the evaluation is not complete: {stopped}")
    if all(each.ending == "fault" for each in results):
        raise DroplineError(f"nothing could be measured: {results[0].detail}")


def _tell(result: Result) -> None:
    click.echo(visible(report.describe_result(result)), err=True)


def _list(chosen: suite.Suite, as_json: bool) -> None:
    rows: list[tuple[str, str, str]] = [(each.kind, each.name, each.request) for each in chosen.exercises]
    rows += [("history", each.name, each.request) for each in chosen.real_bugs]
    rows += [(each.label, each.name, each.text) for each in chosen.cases]
    if as_json:
        click.echo(msgspec.json.encode([dict(zip(("kind", "name", "text"), row, strict=True)) for row in rows]))
    else:
        say("\n".join(f"{kind:9} {name:16} {one_line(text, 90)}" for kind, name, text in rows))
