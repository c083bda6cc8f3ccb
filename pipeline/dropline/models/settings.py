"""One entry under `models` in dropline.yaml."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Literal

from msgspec import Meta, Struct

from dropline.clock import Duration
from dropline.errors import suggest

Money = Annotated[float, Meta(ge=0)]


class Price(Struct, frozen=True):
    """For a million tokens."""

    input: Money
    output: Money
    cached: Money | None = None


class ModelSettings(Struct, frozen=True):
    base_url: str
    model: str
    api_key_env: str | None = None
    api_key_file: str | None = None
    price: Price | None = None
    context: Annotated[int, Meta(ge=2000)] = 64_000
    max_output: Annotated[int, Meta(ge=16)] = 8000
    tools: Literal["auto", "native", "schema"] = "auto"
    timeout: Duration = Duration(300)
    fallback: str | None = None  # another entry, which takes over while this one is paused


def fallback_problems(models: Mapping[str, ModelSettings]) -> Iterator[tuple[tuple[str, ...], str]]:
    for name, model in models.items():
        if model.fallback is not None and model.fallback not in (others := set(models) - {name}):
            fix = suggest(model.fallback, others) if others else "Add it under `models`."
            yield ("models", name, "fallback"), f'no other model "{model.fallback}". {fix}'
