"""Why a model may not be called for now, and which one to call meanwhile."""

import time
from collections.abc import Container
from dataclasses import dataclass, replace

from dropline.config import Config
from dropline.errors import DroplineError
from dropline.home import Home
from dropline.models.settings import ModelSettings, Price
from dropline.money import accounts, breaker
from dropline.money.fallbacks import models_in
from dropline.money.settings import Budget
from dropline.money.totals import reached
from dropline.store.task import Change, Task, trouble
from dropline.task.record import Record

_DAY = 86400
_ADVICE = {
    "budget": "It goes on by itself then, or as soon as you raise the budget in dropline.yaml.",
    "credit": "It goes on by itself once the account has credit again.",
    "machine": "It starts by itself once the machine is ready, and uses no retry meanwhile.",
    "outage": "It goes on by itself once the server answers again.",
    "unreachable": (
        "This model has never answered here. Correct its `base_url` in dropline.yaml or start its server, and try it "
        "with `dropline doctor`. The task then goes on by itself."
    ),
}


@dataclass(frozen=True)
class Pause:
    waiting: str
    reason: str  # the same for as long as the pause lasts
    until: float  # when to look again

    def is_shown_in(self, record: Record) -> bool:
        return (record.waiting, record.reason) == (self.waiting, self.reason)

    @property
    def facts(self) -> dict[str, object]:
        text = trouble(f"Waiting: {self.waiting}", self.reason, _ADVICE[self.waiting])
        return {"waiting": self.waiting, "reason": self.reason, "trouble": text}

    def shown_in(self, task: Task) -> Change:
        return task.move(task.place.folder, f"paused: {self.reason}", **self.facts)


class Paused(DroplineError):
    """Not `Transient`, which an agent might try again."""

    def __init__(self, pause: Pause) -> None:
        super().__init__(pause.reason)
        self.pause = pause


def by_budget(home: Home, budget: Budget, price: Price | None) -> Pause | None:
    now = time.time()
    day, month = accounts.totals(home, now)
    midnight = (now // _DAY + 1) * _DAY
    if cap := reached(budget, "month", month, price):
        return Pause("budget", f"{cap}; paused until the month ends (UTC)", midnight)
    if cap := reached(budget, "day", day, price):
        return Pause("budget", f"{cap}; paused until the day ends (UTC)", midnight)
    return None


def by_breaker(home: Home, model: ModelSettings, *, may_probe: bool) -> Pause | None:
    state = breaker.load(home, model)
    if not state.waiting or (may_probe and time.time() >= state.probe_at):
        return None
    return Pause(state.waiting, state.why, state.probe_at)


def of_model(home: Home, budget: Budget, model: ModelSettings, *, may_probe: bool) -> Pause | None:
    return by_budget(home, budget, model.price) or by_breaker(home, model, may_probe=may_probe)


def choose(home: Home, config: Config, name: str, in_use: Container[str] = ()) -> str | Pause:
    """The model to call: this one, or else its fallback. One that is `in_use` already has its probe."""
    models = models_in(config)

    def pause_of(each: str) -> Pause | None:
        return of_model(home, config.budget, models[each], may_probe=each not in in_use)

    if not (pause := pause_of(name)):
        return name
    if (fallback := models[name].fallback) is None or fallback not in models:
        return pause
    return replace(pause, until=min(pause.until, other.until)) if (other := pause_of(fallback)) else fallback
