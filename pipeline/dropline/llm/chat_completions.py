"""The chat completions API, through the openai SDK. Importing this takes most of a second."""

import json
from typing import Any

import httpx2
import msgspec
import openai
from msgspec import Struct

from dropline.config.models import ModelSettings
from dropline.llm import transport
from dropline.llm.api import CACHE_MARK, NO_KEY, Endpoint, Message, Request, places_to_cache
from dropline.llm.replies import SIGNED, Call, Reply, WrongCap, count_at, load_json, read_usage
from dropline.store.logbook import Usage

# A thinking model needs these back, under the name that its server gave them.
_REASONING = ("reasoning_content", "reasoning", "reasoning_details")


class ChatCompletions:
    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        # The older name comes first, because a server that lacks the newer one ignores it in silence.
        self._cap_name = "max_tokens"

    def call(self, request: Request, deadline: float) -> tuple[Reply, Usage]:
        endpoint = self._endpoint
        body = _request_body(request, endpoint.settings)
        headers = {"authorization": f"Bearer {endpoint.key}"}

        def send(cap_name: str) -> str:
            capped = {**body, cap_name: request.max_output}
            return transport.post(endpoint, self._start, headers, capped, request.seconds, deadline)

        try:
            answer = send(self._cap_name)
        except WrongCap:
            answer = send("max_completion_tokens")
            self._cap_name = "max_completion_tokens"
        try:
            completion = load_json(answer)
            error = _error_in(completion)
            if error:
                raise transport.error_in_success(endpoint, error)
            reply = _read_reply(completion)
        except ValueError:
            raise transport.unreadable(endpoint, "chat completion", answer) from None
        return reply, read_usage(completion.get("usage"), endpoint.settings, body, completion["choices"])

    def _start(self, http: httpx2.AsyncClient, body: dict[str, Any]) -> Any:
        # The extra body takes the place of the arguments, and spares the SDK's slow walk over every message.
        return self._resource(http).create(model="", messages=(), extra_body=body)

    def _resource(self, http: httpx2.AsyncClient) -> Any:
        sdk = openai.AsyncOpenAI(
            base_url=self._endpoint.settings.base_url,
            api_key=NO_KEY,
            max_retries=0,
            timeout=http.timeout,
            http_client=http,
        )
        return sdk.chat.completions.with_streaming_response


def _request_body(request: Request, settings: ModelSettings) -> dict[str, Any]:
    # Claude caches only what is marked, also behind a gateway. Other servers may refuse the mark.
    marked = places_to_cache(request) if "claude" in settings.model.lower() else set()
    messages = [_message(message, is_marked=index in marked) for index, message in enumerate(request.messages)]
    body: dict[str, Any] = {"model": settings.model, "messages": messages}
    if settings.effort:
        body["reasoning_effort"] = settings.effort
    if request.tools:
        body["tools"] = request.tools
    if request.reply_format == "json_schema":
        body["response_format"] = {"type": "json_schema", "json_schema": {"name": "reply", "schema": request.schema}}
    elif request.reply_format == "json_object":
        body["response_format"] = {"type": "json_object"}
    return body


def _message(message: Message, *, is_marked: bool) -> Message:
    sent = {key: value for key, value in message.items() if key not in ("pictures", SIGNED)}
    parts: list[Message] = [{"type": "image_url", "image_url": {"url": url}} for url in message.get("pictures", ())]
    if parts or is_marked:
        text = {"type": "text", "text": message["content"], **(CACHE_MARK if is_marked else {})}
        sent["content"] = [*parts, text]
    return sent


def _error_in(completion: object) -> object:
    """A gateway that has already sent 200 reports a failure in the body."""
    match completion:
        case {"choices": [{"error": error}, *_]} if error:
            return error
        case {"error": error} if error:
            return error
        case {"choices": [{"finish_reason": "error" | "insufficient_system_resource" as reason}, *_]}:
            return f"the reply ended with the reason {reason}"
    return None


class _Function(Struct):
    name: str | None = None
    arguments: Any = None


class _ToolCall(Struct):
    function: _Function
    id: str | None = None
    extra_content: Any = None


class _Part(Struct):
    text: str = ""


class _ReplyMessage(Struct):
    content: str | list[_Part] | None = None
    tool_calls: list[_ToolCall] | None = None


def _read_reply(answer: Any) -> Reply:
    """Raises ValueError unless the answer is a chat completion."""
    try:
        choice = answer["choices"][0]
        message = choice["message"]
        parsed = msgspec.convert(message, _ReplyMessage)
    except (LookupError, TypeError, msgspec.ValidationError):
        raise ValueError("not a chat completion") from None
    text = parsed.content or ""
    if isinstance(text, list):
        text = "".join(part.text for part in text)
    reasoning = {key: message[key] for key in _REASONING if message.get(key) is not None}
    calls = tuple(map(_read_call, parsed.tool_calls or ()))
    cut = choice.get("finish_reason") == "length"
    return Reply(text, calls, reasoning, cut, count_at(answer, "usage", "prompt_tokens"))


def _read_call(call: _ToolCall) -> Call:
    arguments = call.function.arguments or "{}"
    written = arguments if isinstance(arguments, str) else json.dumps(arguments)
    return Call(call.id or "", call.function.name or "", written, call.extra_content)
