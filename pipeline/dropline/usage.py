"""What model calls used and cost."""

from collections.abc import Iterable

from msgspec import Struct


class Usage(Struct, frozen=True):
    model: str
    input: int = 0  # includes the cached tokens
    cached: int = 0
    output: int = 0
    cost: float | None = None  # None where no price is configured
    is_cut: bool = False  # it is billed, but says nothing for the provider's health


def describe_amount(cost: float) -> str:
    return f"{cost:.4f}" if cost >= 0.0001 or not cost else f"{cost:.8f}"


def describe_cost(calls: Iterable[Usage]) -> str:
    """An unknown price is never shown as 0."""
    calls = list(calls)
    if not calls:
        return "no metered calls"
    known = sum(call.cost or 0 for call in calls)
    amount = describe_amount(known)
    if unpriced := sorted({call.model for call in calls if call.cost is None}):
        return f"{f'over {amount}' if known else 'unknown'} (no price for {', '.join(unpriced)})"
    return amount


def describe_tokens(calls: Iterable[Usage]) -> str:
    calls = list(calls)
    read, cached = sum(call.input for call in calls), sum(call.cached for call in calls)
    return f"{read} in ({cached} cached), {sum(call.output for call in calls)} out, {len(calls)} calls"
