"""When a model may not be called, and which one to call meanwhile.

A model is paused by a spent budget, or by its circuit breaker, which every process of a home shares.
"""

import hashlib
import re
import time
from collections.abc import Callable, Container
from dataclasses import dataclass
from pathlib import Path

import msgspec
from msgspec.structs import replace

from dropline.config import Config
from dropline.config.models import Budget, ModelSettings
from dropline.home import Home
from dropline.leaks import Leaks
from dropline.llm import accounts
from dropline.llm.api import read_key
from dropline.llm.replies import (
    BadKey,
    Blocked,
    LoggedOut,
    Outage,
    OutOfCredit,
    RefusesAll,
    Rejected,
    Unavailable,
    Unreachable,
    Unusable,
)
from dropline.task import transitions
from dropline.task.change import Change, Task
from dropline.task.record import Record
from dropline.task.states import WaitReason
from dropline.util import clock, fs
from dropline.util.errors import DroplineError, Transient
from dropline.util.text import one_line

_FAILURES_IN_A_ROW = 3
_SHORTEST_WAIT, _LONGEST_WAIT = 0.1, 300
_LATEST_PROBE = 3600  # whatever reset time is given, since a person may add credit before it
_WHY_CHARACTERS = 800  # room for the server's words and the advice after them

# A server that asks for a longer wait than this is not tried again within an attempt.
LONGEST_PAUSE_IN_A_RUN = 20

_DAY = 86400
_LAST_DATE = 10**10  # a later reset time is nonsense, and may not fit a date
_WITH_DIGITS = re.compile(r"[\w-]*\d[\w-]*")
CREDIT_RETURNS = (
    "when the limit resets, or within an hour of your adding credit. "
    "For an entry under `models`, `dropline doctor` then ends the wait at once."
)
_ADVICE = {
    "budget": "It goes on by itself then, or as soon as you raise the budget in dropline.yaml.",
    "credit": f"It goes on by itself {CREDIT_RETURNS}",
    "login": "It goes on by itself once you have logged in again.",
    "refused": "It goes on by itself once the model answers again. `dropline doctor` tries it at once.",
    "machine": "It starts by itself once the machine is ready, and uses no retry meanwhile.",
    "outage": "It goes on by itself once the server answers again.",
    "unreachable": (
        "This model has never answered here. Correct its `base_url` in dropline.yaml or start its server, and try it "
        "with `dropline doctor`. The task then goes on by itself."
    ),
}


class Breaker(msgspec.Struct, frozen=True):
    failures: int = 0
    waiting: str = ""  # a `WaitReason`, once it has tripped
    why: str = ""
    wait: float = 0
    probe_at: float = 0
    never_answered: bool = False  # so a silence is more likely a wrong address than an outage
    waits: int = 0  # how often it has tripped in a row
    # The last failure that came before a ticket's first step, and that ticket. A success clears them.
    early_failure: str = ""
    early_ticket: str = ""


def next_state(breaker: Breaker, fault: DroplineError | None, now: float, backoff: float) -> Breaker:
    """The state after a call. Any answer about the request itself shows that the provider is there."""
    if fault is None or isinstance(fault, Unusable):
        return Breaker()
    if not isinstance(fault, Blocked | Transient):
        if breaker.waiting == WaitReason.REFUSED:
            return breaker  # whether it is the same refusal shows when the attempt has ended
        return Breaker(early_failure=breaker.early_failure, early_ticket=breaker.early_ticket)
    never_answered = breaker.never_answered and isinstance(fault, Unreachable)
    waiting = _wait_reason(fault, never_answered=never_answered)
    if breaker.waiting and now < breaker.probe_at:
        return breaker  # the call began before it tripped
    breaker = replace(breaker, failures=breaker.failures + 1, never_answered=never_answered)
    asked_for = (fault.retry_after or 0) if isinstance(fault, Unavailable) else 0
    is_certain = isinstance(fault, Blocked | Outage) or asked_for > LONGEST_PAUSE_IN_A_RUN
    if not is_certain and not breaker.waiting and breaker.failures < _FAILURES_IN_A_ROW:
        return breaker
    why = one_line(str(fault), _WHY_CHARACTERS)
    if isinstance(fault, Blocked) and now < fault.resets_at < _LAST_DATE:
        asked_for = fault.resets_at - now
        why += f" The reset time given is {clock.stamp(fault.resets_at)}."
    wait = clock.backoff(breaker.waits + 1, max(backoff, _SHORTEST_WAIT), max(backoff, _LONGEST_WAIT))
    # The first words stay, or each probe's request id would rewrite every waiting file.
    if waiting == breaker.waiting:
        why = breaker.why
    probe_at = now + min(max(wait, asked_for), _LATEST_PROBE)
    return replace(breaker, waiting=waiting, why=why, wait=wait, probe_at=probe_at, waits=breaker.waits + 1)


def _wait_reason(fault: DroplineError, *, never_answered: bool) -> str:
    if isinstance(fault, OutOfCredit):
        return "credit"
    if isinstance(fault, LoggedOut):
        return "login"
    if isinstance(fault, RefusesAll | BadKey):
        return "refused"
    return "unreachable" if never_answered else "outage"


def _wording_of(failure: str) -> str:
    """The same for two failures that differ only in ids, times and amounts."""
    return hashlib.sha256(_WITH_DIGITS.sub("", failure).encode(errors="replace")).hexdigest()[:16]


def raise_if_all_is_refused(fault: Rejected, greeting_fault: DroplineError) -> None:
    """A limit can come in any words. If the plainest request gets the same ones, the first was not at fault."""
    if isinstance(greeting_fault, Blocked):
        raise greeting_fault from None
    if isinstance(greeting_fault, Rejected) and _wording_of(greeting_fault.said) == _wording_of(fault.said):
        raise RefusesAll(f"even a greeting is refused: {fault}") from None


def after_early_failure(breaker: Breaker, ticket: str, fault: DroplineError, now: float, backoff: float) -> Breaker:
    """The state after a ticket has failed before its first step. It trips if another one has failed alike."""
    wording = _wording_of(str(fault))
    if wording != breaker.early_failure:
        if breaker.waiting == WaitReason.REFUSED and now >= breaker.probe_at:
            breaker = Breaker()
        return replace(breaker, early_failure=wording, early_ticket=ticket)
    if ticket == breaker.early_ticket and breaker.waiting != WaitReason.REFUSED:
        return breaker
    return next_state(breaker, RefusesAll(f"different tickets fail alike: {fault}"), now, backoff)


def load_breaker(home: Home, model: ModelSettings) -> Breaker:
    return fs.load_json(_path(home, model), Breaker) or Breaker(never_answered=True)


def record_result(home: Home, config: Config, model: ModelSettings, fault: DroplineError | None) -> None:
    _update(home, config, model, lambda state: next_state(state, fault, time.time(), float(config.backoff)))


def record_early_failure(home: Home, config: Config, model: ModelSettings, ticket: str, fault: DroplineError) -> None:
    backoff = float(config.backoff)
    _update(home, config, model, lambda state: after_early_failure(state, ticket, fault, time.time(), backoff))


def _update(home: Home, config: Config, model: ModelSettings, change: Callable[[Breaker], Breaker]) -> None:
    with accounts.lock(home):
        before = load_breaker(home, model)
        after = change(before)
        if after != before:
            after = replace(after, why=after.why and Leaks.of(config).blocked(after.why))
            fs.save_json(_path(home, model), after, durable=False)


def _path(home: Home, model: ModelSettings) -> Path:
    """Named by what is called, so that an entry which is pointed elsewhere starts afresh."""
    called = ascii((model.base_url, model.model, model.api_key_env, model.api_key_file))
    return accounts.folder_of(home) / f"breaker-{hashlib.sha256(called.encode()).hexdigest()[:16]}.json"


def models_in(config: Config) -> dict[str, ModelSettings]:
    """With each subscription as a model of unknown price, so that budgets and quotas pause it like any other."""
    kinds = (agent.kind for agent in config.agents.values() if agent.has_login)
    return {_login(kind): ModelSettings("", kind) for kind in kinds} | config.models


def model_of(config: Config, agent: str) -> str | None:
    """Its name among `models_in`. None for an agent that calls no model."""
    settings = config.agents[agent]
    return _login(settings.kind) if settings.has_login else settings.model or None


def with_model(config: Config, agent: str, model: str | None) -> Config:
    if model is None or model == model_of(config, agent):
        return config
    return replace(config, agents={**config.agents, agent: replace(config.agents[agent], model=model)})


def check_fallbacks(config: Config) -> None:
    """A fallback that cannot run is named now, and not during the outage."""
    for agent in config.agents.values():
        model = config.models.get(agent.model)
        if model and model.fallback:
            read_key(model.fallback, config.models[model.fallback])


def _login(kind: str) -> str:
    return f"{kind} login"


@dataclass(frozen=True)
class Pause:
    waiting: WaitReason
    reason: str  # the same for as long as the pause lasts
    until: float  # when to look again

    def is_shown_in(self, record: Record) -> bool:
        return (record.wait_reason, record.reason) == (self.waiting, self.reason)

    @property
    def advice(self) -> str:
        return _ADVICE[self.waiting]

    def shown_in(self, task: Task) -> Change:
        return transitions.pause(task, self.waiting, self.reason, self.advice)


class Paused(DroplineError):
    """Not `Transient`, which an agent might try again."""

    def __init__(self, pause: Pause) -> None:
        super().__init__(pause.reason)
        self.pause = pause


def budget_pause(home: Home, budget: Budget, model: ModelSettings | None) -> Pause | None:
    now = time.time()
    day, month = accounts.totals(home, now)
    midnight = (now // _DAY + 1) * _DAY
    if cap := accounts.exceeded_cap(budget, "month", month, model):
        return Pause(WaitReason.BUDGET, f"{cap}; paused until the month ends (UTC)", midnight)
    if cap := accounts.exceeded_cap(budget, "day", day, model):
        return Pause(WaitReason.BUDGET, f"{cap}; paused until the day ends (UTC)", midnight)
    return None


def breaker_pause(home: Home, model: ModelSettings, *, may_probe: bool) -> Pause | None:
    state = load_breaker(home, model)
    if not state.waiting or (may_probe and time.time() >= state.probe_at):
        return None
    return Pause(WaitReason(state.waiting), state.why, state.probe_at)


def model_pause(home: Home, budget: Budget, model: ModelSettings, *, may_probe: bool) -> Pause | None:
    return budget_pause(home, budget, model) or breaker_pause(home, model, may_probe=may_probe)


def choose_model(home: Home, config: Config, name: str, in_use: Container[str] = ()) -> str | Pause:
    """The model to call: this one, or else its fallback. One that is `in_use` already has its probe."""
    models = models_in(config)

    def pause_of(each: str) -> Pause | None:
        return model_pause(home, config.budget, models[each], may_probe=each not in in_use)

    pause = pause_of(name)
    if not pause:
        return name
    fallback = models[name].fallback
    if fallback is None or fallback not in models:
        return pause
    fallback_pause = pause_of(fallback)
    if not fallback_pause:
        return fallback
    return Pause(pause.waiting, pause.reason, min(pause.until, fallback_pause.until))
