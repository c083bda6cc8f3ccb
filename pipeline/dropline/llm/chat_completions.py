"""The chat completions API, through the openai SDK. Importing this takes most of a second."""

import asyncio
import functools
import json
import ssl
import time
from dataclasses import dataclass
from typing import Any

import anyio
import httpx2
import msgspec
import openai
from msgspec import Struct

from dropline.config.models import is_loopback
from dropline.llm.api import NO_KEY, Endpoint, Request
from dropline.llm.replies import Call, Reply, Unreachable, WrongCap, count_at, error_for, load_json, read_usage
from dropline.store.logbook import Usage
from dropline.util import limits
from dropline.util.clock import span
from dropline.util.errors import DroplineError, Transient
from dropline.util.text import one_line

_ANSWER_BYTES = 16 * limits.MIB
_CONNECT_SECONDS = 10
_SENT_HEADERS = ("host", "accept", "accept-encoding", "content-type", "content-length", "user-agent")
_SDK_HEADER = "x-stainless-raw-response"  # the SDK reads this back from the request that it sent
# A thinking model needs these back, under the name that its server gave them.
_REASONING = ("reasoning_content", "reasoning", "reasoning_details")


@dataclass(frozen=True)
class _Answer:
    status: int
    body: str
    retry_after: str = ""


class ChatCompletions:
    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        # The older name comes first, because a server that lacks the newer one ignores it in silence.
        self._cap_name = "max_tokens"

    def call(self, request: Request, deadline: float) -> tuple[Reply, Usage]:
        endpoint = self._endpoint
        body = _request_body(request, endpoint.settings.model)
        try:
            answer = self._send({**body, self._cap_name: request.max_output}, deadline)
        except WrongCap:
            answer = self._send({**body, "max_completion_tokens": request.max_output}, deadline)
            self._cap_name = "max_completion_tokens"
        try:
            completion = load_json(endpoint.redact_reply(answer.body))
            if isinstance(completion, dict) and completion.get("error") and not completion.get("choices"):
                raise self._error(_Answer(_status_in(completion["error"]), answer.body))
            reply = _read_reply(completion)
        except ValueError:
            raise Unreachable(
                f"models.{endpoint.name}: {endpoint.settings.host} sent no chat completion "
                f"({one_line(endpoint.redact_error(answer.body), 200) or 'an empty answer'}). "
                "If this lasts, check `base_url`, which for most servers ends in /v1."
            ) from None
        return reply, read_usage(completion, endpoint.settings, body)

    @staticmethod
    def warm_up() -> None:
        _tls(False)
        anyio.run(anyio.sleep, 0)
        http = openai.DefaultAsyncHttpxClient(trust_env=False, verify=_tls(False))
        _ = openai.AsyncOpenAI(api_key=NO_KEY, http_client=http).chat.completions.with_streaming_response

    def _send(self, body: dict[str, Any], deadline: float) -> _Answer:
        endpoint = self._endpoint
        seconds = min(endpoint.settings.timeout, deadline - time.monotonic())
        try:
            answer = _post(endpoint.settings.base_url, endpoint.key, body, seconds)
        except TimeoutError:
            raise Transient(f"models.{endpoint.name}: the call timed out after {span(seconds)}.") from None
        except ConnectionError as error:
            cause = one_line(endpoint.redact_error(str(error)))
            raise Unreachable(
                f"models.{endpoint.name}: no answer from {endpoint.settings.host} ({cause}). "
                "Check `base_url`, and that the server is running."
            ) from None
        if answer.status >= 300:
            raise self._error(answer)
        return answer

    def _error(self, answer: _Answer) -> DroplineError:
        endpoint = self._endpoint
        body = endpoint.redact_error(answer.body)
        return error_for(endpoint.name, endpoint.settings, answer.status, body, answer.retry_after)


def _request_body(request: Request, model: str) -> dict[str, Any]:
    body: dict[str, Any] = {"model": model, "messages": request.messages}
    if request.tools:
        body["tools"] = request.tools
    if request.reply_format == "json_schema":
        body["response_format"] = {"type": "json_schema", "json_schema": {"name": "reply", "schema": request.schema}}
    elif request.reply_format == "json_object":
        body["response_format"] = {"type": "json_object"}
    return body


def _status_in(error: object) -> int:
    """A gateway that has already sent 200 puts the real status in the body."""
    code = error.get("code") if isinstance(error, dict) else None
    return code if isinstance(code, int) and 400 <= code < 600 else 502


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


@functools.cache
def _tls(trust_env: bool) -> ssl.SSLContext:
    """Reading the certificates takes ten times as long as the rest of a call."""
    return httpx2.create_ssl_context(trust_env=trust_env)


def _post(base_url: str, key: str, request: dict[str, Any], seconds: float) -> _Answer:
    """Raises TimeoutError, or ConnectionError when no whole answer came."""
    # The SDK's time-out starts again with every byte, so the call is made where it can be cancelled.
    # `asyncio.run` would not do: it waits for a name lookup that hangs.
    loop = asyncio.new_event_loop()
    try:
        return loop.run_until_complete(asyncio.wait_for(_exchange(base_url, key, request), seconds))
    finally:
        loop.run_until_complete(loop.shutdown_asyncgens())
        loop.close()


async def _exchange(base_url: str, key: str, request: dict[str, Any]) -> _Answer:
    async def sign(outgoing: Any) -> None:
        # The SDK makes headers of OPENAI_* variables, which are not meant for this server.
        for header in [header for header in outgoing.headers if header not in (*_SENT_HEADERS, _SDK_HEADER)]:
            del outgoing.headers[header]
        outgoing.headers["authorization"] = f"Bearer {key}"

    # A byte of a file name that was not UTF-8 must not make the request unsendable.
    request = json.loads(json.dumps(request, ensure_ascii=False).encode(errors="replace"))
    try:
        local = is_loopback(base_url)
        http = openai.DefaultAsyncHttpxClient(
            follow_redirects=False, trust_env=not local, verify=_tls(not local), event_hooks={"request": [sign]}
        )
        timeout = openai.Timeout(None, connect=_CONNECT_SECONDS)
        async with (
            openai.AsyncOpenAI(
                base_url=base_url, api_key=NO_KEY, max_retries=0, timeout=timeout, http_client=http
            ) as sdk,
            # The extra body takes the place of the arguments, and spares the SDK's slow walk over every message.
            sdk.chat.completions.with_streaming_response.create(model="", messages=(), extra_body=request) as response,
        ):
            body = bytearray()
            async for chunk in response.iter_bytes():
                body += chunk
                if len(body) > _ANSWER_BYTES:
                    raise ConnectionError(f"the answer is over {_ANSWER_BYTES} bytes")
            return _Answer(response.status_code, body.decode(errors="replace"))
    except openai.APIStatusError as error:
        return _Answer(error.status_code, error.response.text, error.response.headers.get("retry-after", ""))
    except Exception as error:  # while a body is read, the SDK lets its HTTP library's own errors through
        cause = error.__cause__ or error
        raise ConnectionError(str(cause) or type(cause).__name__) from None
