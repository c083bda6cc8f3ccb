"""Reading a server's answer, which status 200 does not make well-formed."""

import json
import re
from typing import Any

import msgspec
from msgspec import Struct

from dropline.models.settings import ModelSettings
from dropline.models.usage import Usage

Message = dict[str, Any]

# A thinking model needs these back, under the name that its server gave them.
_REASONING = ("reasoning_content", "reasoning", "reasoning_details")
_FENCED = re.compile(r"^```(?:json)?[ \t]*\r?\n(.*?)\n```", re.DOTALL | re.MULTILINE | re.IGNORECASE)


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


class _Function(Struct):
    name: str | None = None
    arguments: Any = None


class _ToolCall(Struct):
    function: _Function
    id: str | None = None
    extra_content: Any = None


class _Part(Struct):
    text: str = ""


class _Said(Struct):
    content: str | list[_Part] | None = None
    tool_calls: list[_ToolCall] | None = None


def read_reply(answer: Any) -> Reply:
    """Raises ValueError unless the answer is a chat completion."""
    try:
        choice = answer["choices"][0]
        message = choice["message"]
        said = msgspec.convert(message, _Said)
    except (LookupError, TypeError, msgspec.ValidationError):
        raise ValueError("not a chat completion") from None
    text = "".join(part.text for part in said.content) if isinstance(said.content, list) else said.content or ""
    reasoning = {key: message[key] for key in _REASONING if message.get(key) is not None}
    calls, cut = tuple(map(_call, said.tool_calls or ())), choice.get("finish_reason") == "length"
    return Reply(text, calls, reasoning, cut, _count(answer, "usage", "prompt_tokens"))


def _call(call: _ToolCall) -> Call:
    arguments = call.function.arguments or "{}"
    written = arguments if isinstance(arguments, str) else json.dumps(arguments)
    return Call(call.id or "", call.function.name or "", written, call.extra_content)


def read_usage(answer: dict[str, Any], settings: ModelSettings, sent: object) -> Usage:
    """Where the server gives no counts they are estimated, so that a call never looks free."""
    usage = answer.get("usage")
    read = _count(usage, "prompt_tokens") or estimate_tokens(sent)
    written = _count(usage, "completion_tokens") or estimate_tokens(answer["choices"])
    hits = _count(usage, "prompt_cache_hit_tokens") or _count(usage, "prompt_tokens_details", "cached_tokens")
    cached, cost = min(hits, read), None
    if price := settings.price:
        cached_price = price.input if price.cached is None else price.cached
        cost = ((read - cached) * price.input + cached * cached_price + written * price.output) / 1_000_000
    return Usage(settings.model, read, cached, written, cost)


def _count(value: Any, *keys: str) -> int:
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
