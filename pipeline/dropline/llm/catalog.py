"""Prices and context sizes: those of dropline.yaml, or else those that ship with genai-prices. Nothing is fetched.

The library takes a third of a second and much memory to load, so only a process that calls a model imports it.
"""

import functools
import subprocess
import sys
from typing import TYPE_CHECKING

from dropline.config.models import ModelSettings, Price
from dropline.store.logbook import Usage

if TYPE_CHECKING:
    from genai_prices.types import PriceCalculation

DEFAULT_CONTEXT = 64_000
# What Anthropic and OpenAI charge for writing to the cache, as multiples of the price of input.
_WRITE_FACTOR = 1.25
_HOUR_WRITE_FACTOR = 2


def context_of(settings: ModelSettings) -> int:
    if settings.context:
        return settings.context
    entry = _entry(settings.base_url, settings.model)
    if entry and entry.model.context_window:
        return entry.model.context_window
    return DEFAULT_CONTEXT


def listed_as(settings: ModelSettings) -> str:
    """The library's name for the model, or empty if it has no price for it."""
    entry = _entry(settings.base_url, settings.model)
    return f"{entry.provider.id}/{entry.model.id}" if entry else ""


def cost_of(settings: ModelSettings, usage: Usage, written_for_an_hour: int = 0) -> float | None:
    """None if the price is unknown. `written_for_an_hour` is the part of `cache_write` that costs more."""
    if settings.price:
        return _cost_at(settings.price, usage, written_for_an_hour)
    entry = _entry(settings.base_url, settings.model)
    if not entry:
        return None
    import genai_prices

    counts = genai_prices.Usage(
        input_tokens=usage.input,
        cache_read_tokens=usage.cached,
        cache_write_tokens=usage.cache_write,
        cache_write_1h_tokens=written_for_an_hour,
        output_tokens=usage.output,
    )
    return float(entry.model.calc_price(counts, entry.provider).total_price)


def _cost_at(price: Price, usage: Usage, written_for_an_hour: int) -> float:
    read_price = price.input if price.cached is None else price.cached
    write_price = price.input * _WRITE_FACTOR if price.cache_write is None else price.cache_write
    total = (usage.input - usage.cached - usage.cache_write) * price.input
    total += usage.cached * read_price
    total += (usage.cache_write - written_for_an_hour) * write_price
    total += written_for_an_hour * write_price * _HOUR_WRITE_FACTOR / _WRITE_FACTOR
    return (total + usage.output * price.output) / 1_000_000


@functools.cache
def is_listed(base_url: str, model: str) -> bool:
    """Whether the library has a price. A child process looks, so that the scheduler can ask without loading it."""
    if not base_url:
        return False  # a subscription
    argv = [sys.executable, "-P", "-m", __name__]
    return subprocess.run(argv, input=f"{base_url}\0{model}".encode(), capture_output=True).returncode == 0


@functools.cache
def _entry(base_url: str, model: str) -> "PriceCalculation | None":
    """The server's own price if the library knows the server, and otherwise that of the model's maker."""
    if not base_url:
        return None
    import genai_prices

    name = model.removesuffix("[1m]")
    for reference, url in ((name, base_url), (name.rpartition("/")[2], None)):
        try:
            entry = genai_prices.calc_price(
                genai_prices.Usage(input_tokens=1000, output_tokens=1000), reference, provider_api_url=url
            )
        except LookupError:
            continue
        # An entry without a price would let the model run past every budget.
        return entry if entry.total_price else None
    return None


if __name__ == "__main__":
    sys.exit(0 if _entry(*sys.stdin.read().split("\0", 1)) else 1)
