"""Sums of model calls, and whether a sum has reached its budget. Pure."""

from collections.abc import Iterable

from msgspec import Struct

from dropline.models.settings import Price
from dropline.models.usage import Usage, describe_amount
from dropline.money.settings import Budget, Period


class Total(Struct, frozen=True):
    cost: float = 0  # of the calls that have a price
    unpriced: int = 0  # the tokens of the others

    def plus(self, calls: Iterable[Usage]) -> "Total":
        cost, unpriced = self.cost, self.unpriced
        for call in calls:
            cost += call.cost or 0
            unpriced += call.input + call.output if call.cost is None else 0
        return Total(round(cost, 12), unpriced)  # or ten calls at 0.1 would stay just under 1

    def __str__(self) -> str:
        if not self.unpriced:
            return describe_amount(self.cost) if self.cost else "nothing"
        known = f"over {describe_amount(self.cost)}" if self.cost else "unknown"
        return f"{known} ({self.unpriced:,} tokens have no price)"


def reached(budget: Budget, period: Period, spent: Total, price: Price | None) -> str:
    """Which cap forbids a call at this price, if one does. It names no running sum, so files can keep the words."""
    money, tokens = budget.caps(period)
    if price and not (price.input or price.output or price.cached):
        return ""
    if money is not None and spent.cost >= money:
        return f"budget.{period} ({money:g}) is spent"
    if price is None and tokens is not None and spent.unpriced >= tokens:
        return f"budget.{period}_tokens ({tokens:,.0f}) is spent, which caps models with no `price`"
    return ""
