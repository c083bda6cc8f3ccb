"""What comes back from a model call, whatever the API: a reply, its usage, or an error."""

import json
import re
import time
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from dropline.config.models import ModelSettings
from dropline.llm import catalog
from dropline.store.logbook import Usage
from dropline.util.errors import DroplineError, Transient
from dropline.util.text import one_line

_FENCED = re.compile(r"^```(?:json)?[ \t]*\r?\n(.*?)\n```", re.DOTALL | re.MULTILINE | re.IGNORECASE)

# Under this key a reply keeps reasoning that only the model which signed it can take back, exactly as it came.
SIGNED = "signed"

_SPENT = re.compile(
    r"insufficient[_ ](quota|balance|credits|funds)|credit balance|arrearage|billing_(hard_limit|error)"
    r"|(usage|spend|spending|key|credit|budget)[_ ](limit|cap)|out of (\w+ )?(credits|usage)|budget[_ ]exceeded"
    r"|hit your .{0,20}limit",
    re.I,
)
# These words come with a limit for a minute too, so the rest of the answer decides.
_QUOTA = re.compile(r"exceeded your current quota|quota exceeded", re.I)
_ANY_LIMIT = re.compile(r"quota|limit", re.I)
_LASTING = re.compile(r"per[-_ ]?(day|week|month)|\b(daily|weekly|monthly)\b|\blimit: 0\b", re.I)
_BRIEF = re.compile(r"per[-_ ]?(min|sec)", re.I)
_BRIEF_SECONDS = 120
_DELAY = re.compile(r"(?:retryDelay\W+|(?:retry|try again) in )((?:\d{1,9}(?:\.\d+)?(?:ms|[hms]))+)\b", re.I)
_DELAY_PART = re.compile(r"([\d.]+)(ms|[hms])")
_UNIT_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
_MESSAGE = re.compile(r'"message":\s*("(?:[^"\\]|\\.)*")')
_RESET_FIELD = re.compile(r'"(?:resets_?at|x-ratelimit-reset)": ?"?(\d{10})', re.I)
_RESET_WORDS = re.compile(r"(?:regain access|resets?) (?:on|at) (\d{4}-\d\d-\d\d)(?: at |[T ])(\d\d:\d\d)")
_PICTURE = re.compile(r"data:image/\w+;base64,[A-Za-z0-9+/=]+")
_PICTURE_TOKENS = 1600
# The types that Anthropic and OpenAI give an error in a stream, where no status can be sent any more.
_STATUS_OF_TYPE = {
    "invalid_request_error": 400,
    "invalid_prompt": 400,
    "context_length_exceeded": 400,
    "authentication_error": 401,
    "permission_error": 403,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
}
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

    @property
    def is_empty(self) -> bool:
        return not self.calls and not _without_thoughts(self.text).strip()


def signed_by(message: Mapping[str, Any], signer: str) -> bool:
    return SIGNED in message and message[SIGNED]["by"] == signer


def read_usage(counts: object, settings: ModelSettings, sent: object, received: object) -> Usage:
    """From the counts of any of the APIs. Missing ones are estimated, so that a call never looks free."""
    # Anthropic counts the cache's tokens beside the input, and the others within it.
    cached, cache_write = count_at(counts, "cache_read_input_tokens"), count_at(counts, "cache_creation_input_tokens")
    counted = count_at(counts, "prompt_tokens") or count_at(counts, "input_tokens") + cached + cache_write
    cached = cached or count_at(counts, "prompt_cache_hit_tokens")
    for details in ("prompt_tokens_details", "input_tokens_details"):
        cached = cached or count_at(counts, details, "cached_tokens")
        cache_write = cache_write or count_at(counts, details, "cache_write_tokens")
    written = count_at(counts, "completion_tokens") or count_at(counts, "output_tokens")
    if counted:
        written = max(written, count_at(counts, "total_tokens") - counted)  # Gemini's thinking shows only there
    read = counted or estimate_tokens(sent)
    cached = min(cached, read)
    cache_write = min(cache_write, read - cached)
    usage = Usage(settings.model, read, cached, written or estimate_tokens(received), cache_write=cache_write)
    for_an_hour = min(count_at(counts, "cache_creation", "ephemeral_1h_input_tokens"), cache_write)
    return replace(usage, cost=catalog.cost_of(settings, usage, for_an_hour))


def count_at(value: Any, *keys: str) -> int:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return int(value) if isinstance(value, int | float) and 0 < value < 1e12 else 0


def estimate_tokens(value: object) -> int:
    """Three bytes a token is about right for code and for Chinese, and on the safe side for English."""
    text, pictures = _PICTURE.subn("", json.dumps(value, ensure_ascii=False))
    return len(text.encode(errors="replace")) // 3 + pictures * _PICTURE_TOKENS


def load_json(text: str) -> Any:
    """Raises ValueError, also for NaN and half characters, which could be neither saved nor sent back."""
    try:
        value = json.loads(text, strict=False)
        json.dumps(value, ensure_ascii=False, allow_nan=False).encode()
    except RecursionError:
        raise ValueError("nested too deeply") from None
    return value


def _without_thoughts(text: str) -> str:
    return text.partition("</think>")[2] if text.lstrip().startswith("<think>") else text


def find_json(text: str) -> Any:
    """The JSON in a reply, which an unconstrained model may put after its thoughts or in a code block."""
    text = _without_thoughts(text)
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


class Outage(Unavailable):
    """An agent's program has tried by itself and given up, so nothing is gained by waiting for more failures."""


class Blocked(DroplineError):
    """No ticket can use the model until a person acts, or until `resets_at` if that is known."""

    def __init__(self, message: str, resets_at: float = 0) -> None:
        super().__init__(message)
        self.resets_at = resets_at


class OutOfCredit(Blocked):
    """The account's quota, cap or balance is spent."""


class LoggedOut(Blocked):
    """The subscription's login has expired, and could not be renewed."""


class BadKey(Blocked):
    """Status 401. The key is wrong, revoked or spent, and no ticket's words cause that."""


class RefusesAll(Blocked):
    """Different requests fail in the same words, so the fault is not theirs."""


class Rejected(DroplineError):
    """The fault may be this request's, or any request may meet it, as with a limit in words that are not known here."""

    def __init__(self, message: str, said: str = "") -> None:
        super().__init__(message)
        self.said = said or message  # the server's own words, which are the same in every API, streamed or not


class Denied(Rejected):
    """The server seems not to take the key or the model's name. A plainer form would not help."""


class NoSuchApi(Denied):
    """The server does not speak this API."""


class TooLong(DroplineError):
    """The messages do not fit the model's context."""


class Refused(Rejected):
    """The server does not take the request in this form. A plainer one may pass."""


class WrongCap(Refused):
    """The server wants the cap on output under its newer name."""


class WantsResponses(Refused):
    """The model takes this request only through the Responses API."""


class WrongEffort(Refused):
    """The model does not take this `effort`, so a plainer form of reply would not help."""


def status_in(error: object) -> int:
    """The status that an error would have had, if it had not come after a 200."""
    if not isinstance(error, dict):
        return 502
    if isinstance(error.get("error"), dict):
        return status_in(error["error"])
    code = error.get("code")
    if isinstance(code, int) and 400 <= code < 600:
        return code
    return _STATUS_OF_TYPE.get(str(code)) or _STATUS_OF_TYPE.get(str(error.get("type")), 502)


def is_about_a_limit(text: str) -> bool:
    """Whether the words alone tell of a limit that is spent, and not of one that ends with the minute."""
    return bool(_SPENT.search(text)) or _is_quota_spent(text, {})


def _is_quota_spent(body: str, headers: Mapping[str, str]) -> bool:
    # Google names a delay of seconds even when the day's quota is spent.
    if _ANY_LIMIT.search(body) and _LASTING.search(body):
        return True
    is_brief = bool(_BRIEF.search(body)) or 0 < (_retry_after(body, headers) or 0) <= _BRIEF_SECONDS
    return bool(_QUOTA.search(body)) and not is_brief


def reset_time(body: str, headers: Mapping[str, str]) -> float:
    """When a spent limit ends, or 0 if the answer does not say."""
    header = headers.get("anthropic-ratelimit-unified-reset", "")
    if re.fullmatch(r"[0-9]{10}", header):
        return float(header)
    field = _RESET_FIELD.search(body)
    if field:
        return float(field[1])
    words = _RESET_WORDS.search(body)
    if words:
        try:
            return datetime.fromisoformat(f"{words[1]}T{words[2]}").replace(tzinfo=UTC).timestamp()
        except ValueError:
            return 0
    wait = _retry_after(body, headers) or 0
    if "retry-after" not in headers and wait <= _BRIEF_SECONDS:
        return 0  # that is only until the minute ends
    return time.time() + wait if wait else 0


def _retry_after(body: str, headers: Mapping[str, str]) -> float | None:
    value = headers.get("retry-after", "")
    if re.fullmatch(r"\d{1,9}(\.\d+)?", value):
        return float(value)
    delay = _DELAY.search(body)
    if not delay:
        return None
    return sum(float(number) * _UNIT_SECONDS[unit] for number, unit in _DELAY_PART.findall(delay[1].lower()))


def _message_in(body: str) -> str:
    found = _MESSAGE.search(body)
    try:
        return str(load_json(found[1])) if found else body
    except ValueError:
        return body


def error_for(
    name: str, settings: ModelSettings, status: int, body: str, headers: Mapping[str, str] | None = None
) -> DroplineError:
    """Servers agree on little but the status, so the body's wording decides where that is ambiguous."""
    body, headers = body[:4000], headers or {}
    answered = f"models.{name}: the server answered {status} ({one_line(body) or 'no message'})."
    is_plan_spent = status == 429 and headers.get("anthropic-ratelimit-unified-status") == "rejected"
    is_quota_spent = status == 429 and _is_quota_spent(body, headers)
    said = _message_in(body)
    if status == 402 or is_plan_spent or is_quota_spent or _SPENT.search(body):
        advice = "The account's quota or balance is spent. Add credit, or raise its limit."
        return OutOfCredit(f"{answered} {advice}", reset_time(body, headers))
    if status in (401, 403) or _BAD_KEY.search(body):
        source = settings.api_key_env or settings.api_key_file
        advice = "No key is configured. Name one with `api_key_env` or `api_key_file`."
        if source:
            advice = f"Check that the key in {source} is valid and may use {settings.model}."
        return BadKey(f"{answered} {advice}") if status == 401 else Denied(f"{answered} {advice}", said)
    if status != 429 and (status == 413 or _TOO_LONG.search(body)):
        return TooLong(f"{answered} Set `context` to what the server allows, or use a model with a larger one.")
    if status < 500 and re.search(r"\b(use|in) (the )?/?v1/responses", body):
        return WantsResponses(f"{answered} Set `api: responses`.", said)
    refusal = f"{answered} Check that `model`, `max_output` and `tools` suit this server."
    if _UNSUPPORTED.search(body):
        return Refused(refusal, said)
    if status in (408, 409, 425, 429) or status >= 500:
        resets_at = reset_time(body, {}) if status == 429 else 0
        return Unavailable(answered, max(resets_at - time.time(), 0) if resets_at else _retry_after(body, headers))
    if status < 400 or status in (404, 405) or _NO_MODEL.search(body):
        about_the_model = _NO_MODEL.search(body) or f"model: {settings.model}" in body
        kind_of_fault = Denied if about_the_model else NoSuchApi
        return kind_of_fault(
            f'{answered} Check `model` ("{settings.model}"), `api` and `base_url`, which for most servers ends in /v1. '
            "Codex needs a server that speaks the Responses API, and Claude Code one that speaks Anthropic's.",
            said,
        )
    if "max_completion_tokens" in body:
        return WrongCap(refusal, said)
    if settings.effort and re.search(r"effort|adaptive thinking|thinking\.type|support (thinking|reasoning)", body):
        advice = f'Change `effort` ("{settings.effort}") to one that it takes, or remove it.'
        return WrongEffort(f"{answered} {advice}", said)
    return Refused(refusal, said)
