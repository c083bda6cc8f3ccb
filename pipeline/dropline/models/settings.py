"""One entry under `models` in dropline.yaml."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Annotated, Literal
from urllib.parse import urlsplit

from msgspec import Meta, Struct

from dropline.clock import Duration
from dropline.errors import Problems, suggest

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

    @property
    def host(self) -> str:
        """What errors call the server, as the whole URL may hold a password. Empty if it is no web address."""
        with suppress(ValueError):
            url = urlsplit(self.base_url)
            if url.scheme in ("http", "https") and url.hostname:
                return f"{url.hostname}:{url.port}" if url.port else url.hostname
        return ""


def fallback_problems(models: Mapping[str, ModelSettings]) -> Problems:
    for name, model in models.items():
        if model.fallback is not None and model.fallback not in (others := set(models) - {name}):
            fix = suggest(model.fallback, others) if others else "Add it under `models`."
            yield ("models", name, "fallback"), f'no other model "{model.fallback}". {fix}'


def is_loopback(base_url: str) -> bool:
    """Such a server is never reached through the environment's proxy."""
    return urlsplit(base_url).hostname in ("localhost", "127.0.0.1", "::1")
