"""What can go wrong in a model call, and which of those a server's refusal means."""

import re

from dropline.errors import DroplineError, Transient
from dropline.models.settings import ModelSettings
from dropline.text import one_line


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


_SPENT = re.compile(r"insufficient[_ ](quota|balance|credits)|credit balance|arrearage|billing_hard_limit", re.I)
_BAD_KEY = re.compile(r"invalid[_ ]api[_ ]key|api key not valid", re.I)
_TOO_LONG = re.compile(
    r"context[_ ](length|size|window)|(prompt|input) is too long|range of input length|input token count", re.I
)
# Some servers report a feature that they lack with 404 or 500.
_UNSUPPORTED = re.compile(r"--jinja|support tool|tools? (is|are) not supported|response_format", re.I)
_NO_MODEL = re.compile(r"model_not_found|(unknown|invalid) model|model\b[^,]{0,80}\bnot (exist|found)", re.I)


def fault_for(name: str, settings: ModelSettings, status: int, body: str, retry_after: str = "") -> DroplineError:
    """Servers agree on little but the status, so the body's wording decides where that is ambiguous."""
    body = body[:4000]
    said = f"models.{name}: the server answered {status} ({one_line(body) or 'no message'})."
    if status == 402 or _SPENT.search(body):
        return OutOfCredit(f"{said} The account's quota or balance is spent. Add credit.")
    if status in (401, 403) or _BAD_KEY.search(body):
        if source := settings.api_key_env or settings.api_key_file:
            return DroplineError(f"{said} Check that the key in {source} is valid and may use {settings.model}.")
        return DroplineError(f"{said} No key is configured. Name one with `api_key_env` or `api_key_file`.")
    if status != 429 and (status == 413 or _TOO_LONG.search(body)):
        return TooLong(f"{said} Set `context` to what the server allows, or use a model with a larger one.")
    refusal = f"{said} Check that `model`, `max_output` and `tools` suit this server."
    if _UNSUPPORTED.search(body):
        return Refused(refusal)
    if status in (408, 409, 425, 429) or status >= 500:
        return Unavailable(said, float(retry_after) if re.fullmatch(r"\d{1,9}(\.\d+)?", retry_after) else None)
    if status < 400 or status in (404, 405) or _NO_MODEL.search(body):
        return DroplineError(
            f'{said} Check `model` ("{settings.model}") and `base_url`, which for most servers ends in /v1. '
            "Codex needs a server that speaks the Responses API, and Claude Code one that speaks Anthropic's."
        )
    return WrongCap(refusal) if "max_completion_tokens" in body else Refused(refusal)
