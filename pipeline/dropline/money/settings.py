"""`budget` in dropline.yaml."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from dropline.models.settings import Money

Period = Literal["task", "day", "month"]
Tokens = Annotated[int, Meta(ge=0)]

# About what an agent's mix of cached input and output costs on a mid-priced model, in dollars.
_TOKENS_FOR_ONE = 1_000_000


class Budget(Struct, frozen=True):
    task: Money | None = None
    day: Money | None = None
    month: Money | None = None
    # For calls whose price is unknown.
    task_tokens: Tokens | None = None
    day_tokens: Tokens | None = None
    month_tokens: Tokens | None = None

    def caps(self, period: Period) -> tuple[float | None, float | None]:
        """In money, and in tokens of unknown price."""
        money, tokens = getattr(self, period), getattr(self, f"{period}_tokens")
        return money, money * _TOKENS_FOR_ONE if tokens is None and money is not None else tokens
