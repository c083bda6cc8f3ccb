"""What a model API must implement. Each API is one module, such as `chat_completions`."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol
from urllib.parse import urlsplit

from dropline.config.models import ModelSettings
from dropline.llm.replies import Reply
from dropline.store.logbook import Usage
from dropline.util.errors import ConfigError

NO_KEY = "no-key"
ANTHROPIC_VERSION = "2023-06-01"
CACHE_MARK = {"cache_control": {"type": "ephemeral"}}
_KEY_FILE_BYTES = 16_384
# A shorter key is a local server's stand-in, often a plain word that replies may rightly hold.
_SECRET_LENGTH = 12

# A message or a tool, in the form of chat completions. The module of another API translates it.
# A user's message may also have "pictures", a list of data URLs.
Message = dict[str, Any]
ReplyFormat = Literal["json_schema", "json_object", "text"]
ApiName = Literal["chat", "responses", "anthropic"]

_OPENAI_HOST = re.compile(r"(.*\.)?(api\.openai\.com|openai\.azure\.com|cognitiveservices\.azure\.com)")
_REASONING_GPT = re.compile(r"gpt-([5-9]|[1-9]\d+\.)|o[1-9]\b|codex")


@dataclass(frozen=True)
class Request:
    messages: Sequence[Message]
    max_output: int
    seconds: float  # for the whole call
    tools: Sequence[Message] = ()
    reply_format: ReplyFormat = "text"
    schema: dict[str, Any] | None = None  # for "json_schema"


def api_for(settings: ModelSettings) -> ApiName:
    """The one that is set, or else the one in which this model can reason, call tools and use the cache."""
    if settings.api != "auto":
        return settings.api
    url = urlsplit(settings.base_url)
    host = url.hostname or ""
    if host == "api.anthropic.com" or "anthropic" in url.path.split("/"):
        return "anthropic"
    if host == "openrouter.ai":
        return "chat"
    if settings.model.startswith("claude-"):
        return "anthropic"
    if _REASONING_GPT.match(settings.model):
        return "responses"
    # At Azure the name is the customer's own, and says nothing about the model.
    if _OPENAI_HOST.fullmatch(host) and not settings.model.startswith(("gpt-3", "gpt-4")):
        return "responses"
    return "chat"


def places_to_cache(request: Request) -> set[int]:
    """The messages to mark, for a provider that caches only up to a mark. It takes at most four.

    They are the system prompt, the end, and where the last request ended, since a provider looks back only so far.
    """
    roles = [message["role"] for message in request.messages]
    places = {0} if roles[0] == "system" else set()
    replies = [index for index, role in enumerate(roles) if role == "assistant"]
    # A question that is asked once would pay for a write that nothing reads.
    if request.tools or replies:
        places.add(len(roles) - 1)
    if replies:
        places.add(replies[-1] - 1)
    return places


class Endpoint:
    """One entry under `models`, with its key."""

    def __init__(self, name: str, settings: ModelSettings) -> None:
        if not settings.host:
            raise ConfigError(
                f"models.{name}: `base_url` is not a web address. Write it like http://127.0.0.1:8080/v1."
            )
        self.name = name
        self.settings = settings
        self.key = read_key(name, settings)

    def redact_reply(self, text: str) -> str:
        return self.redact_error(text) if len(self.key) >= _SECRET_LENGTH else text

    def redact_error(self, text: str) -> str:
        if self.key == NO_KEY:
            return text
        return text.replace(self.key, "[key]").replace(self.key.replace("/", "\\/"), "[key]")


class ModelApi(Protocol):
    """Threads may share one. It keeps nothing of a call but what it has learnt about the server."""

    def __init__(self, endpoint: Endpoint) -> None: ...

    def call(self, request: Request, deadline: float) -> tuple[Reply, Usage]:
        """One try, with a deadline on `time.monotonic()`. Raises the errors of `replies`, with no key in them."""


def read_key(name: str, settings: ModelSettings) -> str:
    """The key, or a placeholder where none is configured."""
    if settings.api_key_env:
        key = os.environ.get(settings.api_key_env, "").strip()
        place = f"models.{name}: the variable {settings.api_key_env}"
        if not key:
            raise ConfigError(f"{place} is not set. Export it with the model's key, or use `api_key_file`.")
    elif settings.api_key_file:
        place = f"models.{name}: the file {settings.api_key_file}"
        try:
            with open(settings.api_key_file, "rb") as file:
                key = file.read(_KEY_FILE_BYTES).decode("utf-8-sig", errors="replace").strip()
        except OSError as error:
            raise ConfigError(
                f"{place} cannot be read ({error.strerror}). Put the key there, or correct `api_key_file`."
            ) from None
        if not key:
            raise ConfigError(f"{place} is empty. Put the model's key in it.")
    else:
        return NO_KEY
    # The HTTP library would quote such a value in its error.
    if not (key.isascii() and key.isprintable()) or " " in key:
        raise ConfigError(f"{place} holds more than a key. Leave only the key, on one line and without spaces.")
    return key
