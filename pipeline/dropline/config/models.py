"""What pays for an agent's calls: `models`, `budget`, and a subscription login."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal
from urllib.parse import urlsplit

from msgspec import Meta, Struct

from dropline.util import limits
from dropline.util.clock import Duration
from dropline.util.errors import ConfigError, Problems, suggest

Money = Annotated[float, Meta(ge=0)]

Period = Literal["task", "day", "month"]
Tokens = Annotated[int, Meta(ge=0)]

# About what an agent's mix of cached input and output costs on a mid-priced model, in dollars.
_TOKENS_PER_DOLLAR = 1_000_000

_TOKEN = re.compile(r"[\w.~+/=-]{24,}")


class Price(Struct, frozen=True):
    """For a million tokens."""

    input: Money
    output: Money
    cached: Money | None = None
    cache_write: Money | None = None


class ModelSettings(Struct, frozen=True):
    base_url: str
    model: str
    api_key_env: str | None = None
    api_key_file: str | None = None
    price: Price | None = None
    context: Annotated[int, Meta(ge=2000)] | None = None
    max_output: Annotated[int, Meta(ge=16)] = 8000
    tools: Literal["auto", "native", "schema"] = "auto"
    timeout: Duration = Duration(300)
    fallback: str | None = None  # another entry, which takes over while this one is paused
    api: Literal["auto", "chat", "responses", "anthropic"] = "auto"
    effort: Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"] | None = None

    @property
    def host(self) -> str:
        """What errors call the server, as the whole URL may hold a password. Empty if it is no web address."""
        try:
            url = urlsplit(self.base_url)
            port = url.port
        except ValueError:
            return ""
        if url.scheme not in ("http", "https") or not url.hostname:
            return ""
        return f"{url.hostname}:{port}" if port else url.hostname


def fallback_problems(models: Mapping[str, ModelSettings]) -> Problems:
    for name, model in models.items():
        others = set(models) - {name}
        if model.fallback is not None and model.fallback not in others:
            fix = suggest(model.fallback, others) if others else "Add it under `models`."
            yield ("models", name, "fallback"), f'no other model "{model.fallback}". {fix}'


def is_loopback(base_url: str) -> bool:
    """Such a server is never reached through the environment's proxy."""
    return urlsplit(base_url).hostname in ("localhost", "127.0.0.1", "::1")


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
        if tokens is None and money is not None:
            tokens = money * _TOKENS_PER_DOLLAR
        return money, tokens


@dataclass(frozen=True, repr=False)
class Login:
    """An agent's subscription login, as it is on the host."""

    files: Mapping[str, bytes]  # by their path from the user's home folder
    env: Mapping[str, str]

    @classmethod
    def from_files(cls, paths: Iterable[str], agent: str, how_to_log_in: str) -> "Login":
        """Raises `ConfigError` if the agent is logged out."""
        files = {}
        for written in paths:
            try:
                with Path(written).expanduser().open("rb") as file:
                    data, problem = file.read(limits.CONFIG_BYTES), "holds no login"
            except OSError as error:
                data, problem = b"", f"cannot be read ({error.strerror})"
            if not data.strip(b"{} \t\r\n"):
                raise ConfigError(
                    f'dropline.yaml: the agent "{agent}" is logged out: {written} {problem}. '
                    f"{how_to_log_in}, or remove `login` and give it a model."
                )
            files[written.removeprefix("~/")] = data
        return cls(files, {})

    def secrets(self) -> list[str]:
        texts = [*self.env.values(), *(data.decode(errors="replace") for data in self.files.values())]
        return [token for text in texts for token in _TOKEN.findall(text)]

    def sources(self) -> str:
        return ", ".join([*(f"~/{path}" for path in self.files), *(f"${name}" for name in self.env)])
