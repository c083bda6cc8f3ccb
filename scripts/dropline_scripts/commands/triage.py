"""`dropline triage`: the script, and the two ways to look back at its verdicts."""

from collections import Counter
from contextlib import suppress

import click
import msgspec

from dropline.home import Home
from dropline.llm.client import TriageModel
from dropline.llm.replies import Unusable
from dropline.store.store import Store
from dropline.task.record import Verdict
from dropline.util import clock
from dropline.util.errors import DroplineError
from dropline.util.text import counted, one_line
from dropline_scripts.commands.context import with_home
from dropline_scripts.commands.scripts import run_alone
from dropline_scripts.triage import Judgement, Triage, score
from dropline_triage import verdicts


@click.command()
@click.option("--report", is_flag=True, help="Show the past verdicts, and what observe would have accepted.")
@click.option("--replay", is_flag=True, help="Show which past verdicts the present rules would flip. Changes nothing.")
@click.option("--last", type=click.IntRange(1), default=100, show_default=True, help="How many verdicts to look at.")
@with_home
def triage(home: Home, report: bool, replay: bool, last: int) -> None:
    """Judge the candidates in 2-gated."""
    if not report and not replay:
        run_alone(home, Triage)
        return
    past = _past(home)[-last:]
    if not past:
        click.echo("No verdicts yet. A channel with `listen: all` admits candidates.")
    elif replay:
        _replay(Store(home, "triage"), past)
    else:
        _report(past)


def _past(home: Home) -> list[Judgement]:
    past = []
    for path in (home.state / "verdicts").glob("*.json"):
        with suppress(msgspec.MsgspecError, UnicodeDecodeError):
            past.append(msgspec.json.decode(path.read_bytes(), type=Judgement))
    return sorted(past, key=lambda judgement: judgement.at)


def _report(past: list[Judgement]) -> None:
    def heading(judgement: Judgement) -> str:
        accepted = "accepted" if judgement.mode == "auto" else "would have been accepted"
        return {"accept": accepted, "doubt": "held as doubtful", "noise": "archived as noise"}[judgement.verdict.ruling]

    counts = Counter(map(heading, past))
    click.echo(f"{counted(len(past), 'verdict')} since {clock.stamp(past[0].at)}.")
    for title in ("would have been accepted", "accepted", "held as doubtful", "archived as noise"):
        if counts[title]:
            click.echo(f"\n{counts[title]} {title}:")
        for judgement in (each for each in past if heading(each) == title):
            click.echo(f'  {_named(judgement)}\n    {judgement.verdict}: "{one_line(judgement.verdict.quote, 80)}"')


def _replay(store: Store, past: list[Judgement]) -> None:
    model, flips = TriageModel(store), 0
    for judgement in past:
        try:
            now = _judge_again(model, judgement)
        except Unusable as error:
            click.echo(f"{_named(judgement)}\n  {error}")
            continue
        except DroplineError as error:
            raise DroplineError(f"the replay stopped at {judgement.id}: {error}") from None
        if now.ruling != judgement.verdict.ruling:
            flips += 1
            click.echo(f"{_named(judgement)}\n  was {judgement.verdict}\n  now {now}")
    click.echo(f"{flips} of {counted(len(past), 'verdict')} would flip. Nothing was changed.")


def _judge_again(model: TriageModel, judgement: Judgement) -> Verdict:
    """The model is asked only if there is a rule that it has not seen."""
    settings, old = model.store.config.triage, judgement.verdict
    terms = verdicts.terms_of_all(settings.enabled_rules)
    if not terms.items() <= old.terms.items():
        return score(model, "replay", judgement.sender, judgement.text, judgement.thread)
    matched = tuple(name for name in old.matched if name in terms)
    ruling = verdicts.rule_on(old.relevance, old.risk, matched, settings.threshold)
    return msgspec.structs.replace(old, matched=matched, ruling=ruling)


def _named(judgement: Judgement) -> str:
    return f"{judgement.id} {judgement.sender}: {one_line(judgement.text, 70)}"
