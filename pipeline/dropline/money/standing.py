"""Spending and pauses as they are now, for `dropline status`."""

import time
from collections.abc import Iterator

from msgspec import Struct

from dropline import clock
from dropline.config import Config
from dropline.home import Home
from dropline.money import accounts, pauses
from dropline.money.fallbacks import models_in
from dropline.money.totals import Total


class PausedModel(Struct, frozen=True):
    model: str
    waiting: str
    reason: str
    next_look: str
    fallback: str | None  # the model that runs meanwhile

    def __str__(self) -> str:
        probe = "" if self.waiting == "budget" else f" Next probe: {self.next_look}."
        meanwhile = f" models.{self.fallback} takes over meanwhile." if self.fallback else ""
        reason = self.reason.removeprefix(f"models.{self.model}: ").removesuffix(".")
        return f"{self.model} ({self.waiting}): {reason}.{probe}{meanwhile}"


class Spending(Struct, frozen=True):
    known_cost: float | None  # None where no call had a price
    unpriced_tokens: int
    budget: float | None
    token_budget: float | None

    def __str__(self) -> str:
        caps = [] if self.budget is None else [f"{self.budget:g}"]
        if self.token_budget is not None and (self.unpriced_tokens or not caps):
            caps.append(f"{self.token_budget:,.0f} tokens without a price")
        return f"{Total(self.known_cost or 0, self.unpriced_tokens)}; budget: {', or '.join(caps) or 'none'}"


class Standing(Struct, frozen=True):
    pauses: list[PausedModel]
    spending: dict[str, Spending]

    def lines(self) -> Iterator[str]:
        """None in a home that neither spends nor budgets."""
        if any(each != Spending(0, 0, None, None) for each in self.spending.values()):
            yield f"Spent today: {self.spending['day']}"
            yield f"Spent this month: {self.spending['month']}"


def standing(home: Home, config: Config) -> Standing:
    models = models_in(config)
    found = {name: pauses.of_model(home, config.budget, model, may_probe=False) for name, model in models.items()}
    paused = []
    for name, pause in found.items():
        if pause:
            fallback = models[name].fallback
            takes_over = fallback if fallback in found and not found[fallback] else None
            paused.append(PausedModel(name, pause.waiting, pause.reason, clock.stamp(pause.until), takes_over))
    day, month = accounts.totals(home, time.time())
    spending = {
        "day": Spending(_known(day), day.unpriced, *config.budget.caps("day")),
        "month": Spending(_known(month), month.unpriced, *config.budget.caps("month")),
    }
    return Standing(paused, spending)


def _known(total: Total) -> float | None:
    return None if total.unpriced and not total.cost else total.cost
