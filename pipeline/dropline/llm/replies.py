"""What comes back from a model call, whatever the API: a reply, its usage, or an error."""

import json
import re
from typing import Any

from msgspec import Struct

from dropline.config.models import ModelSettings
from dropline.store.logbook import Usage
from dropline.util.errors import DroplineError, Transient
from dropline.util.text import one_line

_FENCED = re.compile(r"^```(?:json)?[ \t]*\r?\n(.*?)\n```", re.DOTALL | re.MULTILINE | re.IGNORECASE)

_SPENT = re.compile(r"insufficient[_ ](quota|balance|credits)|credit balance|arrearage|billing_hard_limit", re.I)
_BAD_KEY = re.compile(r"invalid[_ ]api[_ ]key|api key not valid", re.I)
_TOO_LONG = re.compile(
    r"context[_ ](length|size|window)|(prompt|input) is too long|range of input length|input token count", re.I
)
# Some servers report a feature that they lack with 404 or 500.
_UNSUPPORTED = re.compile(r"--jinja|support tool|tools? (is|are) not supported|response_format", re.I)
_NO_MODEL = re.compile(r"model_not_found|(unknown|invalid) model|model\b[^,]{0,80}\bnot (exist|found)", re.I)


class Call(Struct, frozen=True, omit_defaults=True):
    id: str
    name: str
    arguments: str  # JSON, if the model did its part
    extra: Any = None  # a signature that some servers attach and want back


class Reply(Struct, frozen=True, omit_defaults=True):
    text: str = ""
    calls: tuple[Call, ...] = ()
    reasoning: dict[str, Any] = {}
    cut: bool = False
    read: int = 0  # the prompt's tokens, as the server counted them


def read_usage(answer: dict[str, Any], settings: ModelSettings, sent: object) -> Usage:
    """Where the server gives no counts they are estimated, so that a call never looks free."""
    usage = answer.get("usage")
    read = count_at(usage, "prompt_tokens") or estimate_tokens(sent)
    written = count_at(usage, "completion_tokens") or estimate_tokens(answer["choices"])
    hits = count_at(usage, "prompt_cache_hit_tokens") or count_at(usage, "prompt_tokens_details", "cached_tokens")
    cached, cost = min(hits, read), None
    price = settings.price
    if price:
        cached_price = price.input if price.cached is None else price.cached
        cost = ((read - cached) * price.input + cached * cached_price + written * price.output) / 1_000_000
    return Usage(settings.model, read, cached, written, cost)


def count_at(value: Any, *keys: str) -> int:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return int(value) if isinstance(value, int | float) and 0 < value < 1e12 else 0


def estimate_tokens(value: object) -> int:
    """Three bytes a token is about right for code and for Chinese, and on the safe side for English."""
    return len(json.dumps(value, ensure_ascii=False).encode(errors="replace")) // 3


def load_json(text: str) -> Any:
    """Raises ValueError, also for NaN and half characters, which could be neither saved nor sent back."""
    try:
        value = json.loads(text, strict=False)
        json.dumps(value, ensure_ascii=False, allow_nan=False).encode()
    except RecursionError:
        raise ValueError("nested too deeply") from None
    return value


def find_json(text: str) -> Any:
    """The JSON in a reply, which an unconstrained model may put after its thoughts or in a code block."""
    if text.lstrip().startswith("<think>"):
        text = text.partition("</think>")[2]
    try:
        return load_json(text)
    except ValueError:
        if block := _FENCED.search(text):
            return load_json(block[1])
        return load_json(text[text.find("{") : text.rfind("}") + 1])


def closed_object(properties: dict[str, Any]) -> dict[str, Any]:
    """An object with all of these properties and no other."""
    return {"type": "object", "properties": properties, "required": [*properties], "additionalProperties": False}


class Unusable(Transient):
    """The model answered, but its reply is empty, cut short or not in the form that was asked for."""


class CutShort(Unusable):
    """The reply reached the cap on output."""


class Unavailable(Transient):
    """The server is down, overloaded or limiting the rate."""

    def __init__(self, message: str, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class Unreachable(Unavailable):
    """Nothing that speaks the model's API answered at its address."""


class OutOfCredit(DroplineError):
    """The account's quota or balance is spent."""


class TooLong(DroplineError):
    """The messages do not fit the model's context."""


class Refused(DroplineError):
    """The server does not take the request in this form. A plainer one may pass."""


class WrongCap(Refused):
    """The server wants the cap on output under its newer name."""


def error_for(name: str, settings: ModelSettings, status: int, body: str, retry_after: str = "") -> DroplineError:
    """Servers agree on little but the status, so the body's wording decides where that is ambiguous."""
    body = body[:4000]
    answered = f"models.{name}: the server answered {status} ({one_line(body) or 'no message'})."
    if status == 402 or _SPENT.search(body):
        return OutOfCredit(f"{answered} The account's quota or balance is spent. Add credit.")
    if status in (401, 403) or _BAD_KEY.search(body):
        source = settings.api_key_env or settings.api_key_file
        if source:
            return DroplineError(f"{answered} Check that the key in {source} is valid and may use {settings.model}.")
        return DroplineError(f"{answered} No key is configured. Name one with `api_key_env` or `api_key_file`.")
    if status != 429 and (status == 413 or _TOO_LONG.search(body)):
        return TooLong(f"{answered} Set `context` to what the server allows, or use a model with a larger one.")
    refusal = f"{answered} Check that `model`, `max_output` and `tools` suit this server."
    if _UNSUPPORTED.search(body):
        return Refused(refusal)
    if status in (408, 409, 425, 429) or status >= 500:
        return Unavailable(answered, float(retry_after) if re.fullmatch(r"\d{1,9}(\.\d+)?", retry_after) else None)
    if status < 400 or status in (404, 405) or _NO_MODEL.search(body):
        return DroplineError(
            f'{answered} Check `model` ("{settings.model}") and `base_url`, which for most servers ends in /v1. '
            "Codex needs a server that speaks the Responses API, and Claude Code one that speaks Anthropic's."
        )
    if "max_completion_tokens" in body:
        return WrongCap(refusal)
    return Refused(refusal)
