"""Model calls from the sandbox: validate each, check the budget, add the real key, stream the answer back, meter it."""

import asyncio
import hmac
import json
import re
import secrets
from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager, suppress
from typing import Any, Literal

import h11
import httpx2
from msgspec.structs import replace

from dropline.config.models import ModelSettings, is_loopback
from dropline.llm.api import NO_KEY, read_key
from dropline.llm.replies import OutOfCredit, Unavailable, Unreachable, error_for, load_json, read_usage
from dropline.sandbox.proxy import ClientConnection
from dropline.sandbox.proxy_socket import ADDRESS
from dropline.store.logbook import Usage
from dropline.util import limits
from dropline.util.errors import DroplineError
from dropline.util.text import one_line

ApiPath = Literal["chat/completions", "responses", "messages"]
API_PATHS: tuple[ApiPath, ...] = ("chat/completions", "responses", "messages")

# The provider would run these itself: a way to the internet, or to a bill that tokens do not show.
_HOSTED_TOOL = re.compile(r"web_|mcp|code_(interpreter|execution)|file_search|image_generation|advisor")
_HOSTED_OPTIONS = ("mcp_servers", "web_search_options", "plugins", "models", "background")

_PASSED_ON = ("accept", "user-agent", "anthropic-version", "anthropic-beta", "openai-beta")
_CONNECT_SECONDS = 10
_ERROR_BYTES = 65536
# A shorter key is a local server's stand-in, often a plain word that replies may rightly hold.
_SECRET_LENGTH = 8

_ANSWER_BYTES = 64 * limits.MIB
_MOST_CALLS = 16  # at once. Each is held in the worker's memory, which the sandbox's limits do not cover.


def api_of(method: str, target: str) -> ApiPath | None:
    path = target.partition("?")[0]
    return next((api for api in API_PATHS if method == "POST" and path == f"/v1/{api}"), None)


def url_of(api: ApiPath, base_url: str) -> str:
    """Anthropic's API, and those that copy it, are published without the /v1."""
    base = base_url.rstrip("/")
    return f"{base.removesuffix('/v1')}/v1/messages" if api == "messages" else f"{base}/{api}"


def validated_request(api: ApiPath, body: bytes, model: str) -> dict[str, Any]:
    """The request to send on. Raises ValueError with the reason if it may not pass."""
    try:
        request = json.loads(body)
    except (ValueError, RecursionError):
        request = None
    if not isinstance(request, dict):
        raise ValueError("the request is not a JSON object")
    if request.get("model") != model:
        raise ValueError(f'only the model "{model}" may be called')
    tools = request["tools"] if isinstance(request.get("tools"), list) else []
    kinds = [str(tool.get("type")) for tool in tools if isinstance(tool, dict)]
    hosted = [*filter(_HOSTED_TOOL.match, kinds), *filter(request.get, _HOSTED_OPTIONS)]
    if hosted:
        raise ValueError(f'"{hosted[0][:60]}" would run at the provider, and only plain model calls pass')
    if api == "chat/completions" and request.get("stream"):
        request["stream_options"] = {"include_usage": True}
    return request


class AnswerTracker:
    """Follows one answer, event by event."""

    def __init__(self) -> None:
        self.is_whole = False
        self.error = ""  # one that came in place of an answer, after status 200
        self._counts: dict[str, Any] = {}
        self._pieces: list[object] = []

    def add(self, data: bytes, *, streamed: bool) -> None:
        """Takes an event's data, or the whole body."""
        try:
            event = load_json(data.decode(errors="replace"))
        except ValueError:
            self.is_whole |= streamed and data.strip() == b"[DONE]"
            return
        if not isinstance(event, dict):
            return
        for part in (event, event.get("response"), event.get("message")):
            if isinstance(part, dict) and isinstance(part.get("usage"), dict):
                self._counts |= {name: count for name, count in part["usage"].items() if count}
            if isinstance(part, dict) and part.get("error"):
                self.error = json.dumps(part["error"])
        match event:
            case {"type": "error"}:
                self.error = json.dumps(event)
            case {"type": "response.completed" | "response.incomplete" | "message_stop"}:
                self.is_whole = True
            case {"choices": [{"delta": delta} as choice, *_]}:
                self._pieces.append(delta)
                self.is_whole |= bool(choice.get("finish_reason"))
            case {"delta": delta}:
                self._pieces.append(delta)
        if not streamed:
            self.is_whole, self._pieces = True, [event]

    def usage(self, settings: ModelSettings, sent: object) -> Usage:
        """What the server did not get to count is estimated, so that a cut call never looks free."""
        counts = dict(self._counts)
        if "prompt_tokens" not in counts:
            # Anthropic counts the cache's tokens beside the input, and OpenAI within it.
            beside = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
            counts["prompt_tokens"] = sum(count for count in map(counts.get, beside) if isinstance(count, int))
            counts["prompt_cache_hit_tokens"] = counts.get("cache_read_input_tokens")
            counts["prompt_tokens_details"] = counts.get("input_tokens_details")
            counts["completion_tokens"] = counts.get("output_tokens") if self.is_whole else 0
        return read_usage({"usage": counts, "choices": self._pieces}, settings, sent)


class Upstream:
    """The model's server, with the real key."""

    def __init__(self, name: str, settings: ModelSettings) -> None:
        self.name = name
        self.settings = settings
        self._key = read_key(name, settings)
        self._is_local = is_loopback(settings.base_url)
        self._tls = httpx2.create_ssl_context()

    def client(self) -> httpx2.AsyncClient:
        timeout = httpx2.Timeout(self.settings.timeout, connect=_CONNECT_SECONDS)
        return httpx2.AsyncClient(
            follow_redirects=False, trust_env=not self._is_local, verify=self._tls, timeout=timeout
        )

    def post(
        self, client: httpx2.AsyncClient, api: ApiPath, request: dict[str, Any], headers: Mapping[str, str]
    ) -> AbstractAsyncContextManager[httpx2.Response]:
        sent = {name: value for name, value in headers.items() if name in _PASSED_ON and value.isascii()}
        if api == "messages":
            sent = {"anthropic-version": "2023-06-01", **sent, "x-api-key": self._key}
        else:
            sent["authorization"] = f"Bearer {self._key}"
        sent["content-type"] = "application/json"
        # Written anew, so that the server cannot read a doubled "model" differently from the check.
        return client.stream("POST", url_of(api, self.settings.base_url), content=json.dumps(request), headers=sent)

    async def refusal_in(self, response: httpx2.Response) -> tuple[str, DroplineError]:
        """The body of an answer that is no success, and what it means."""
        body = b""
        async for chunk in response.aiter_bytes():
            body += chunk
            if len(body) > _ERROR_BYTES:
                break
        text = self.without_key(body)[:_ERROR_BYTES].decode(errors="replace")
        wait = response.headers.get("retry-after", "")
        return text, error_for(self.name, self.settings, response.status_code, text, wait)

    def unreachable(self, error: Exception) -> Unavailable:
        cause = one_line(self.without_key(str(error).encode(errors="replace")).decode()) or type(error).__name__
        is_silent = isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.InvalidURL)
        return (Unreachable if is_silent else Unavailable)(
            f"models.{self.name}: no whole answer came from {self.settings.host} ({cause}). "
            "If this lasts, check `base_url` and the server."
        )

    def without_key(self, data: bytes) -> bytes:
        if self._key != NO_KEY and len(self._key) >= _SECRET_LENGTH:
            escaped = json.dumps(self._key)[1:-1]
            for form in (self._key, escaped, escaped.replace("/", "\\/")):
                data = data.replace(form.encode(), b"[key]")
        return data

    async def probe(self, api: ApiPath, greeting: str, seconds: float) -> None:
        """Raises unless the server speaks this API, takes the key and knows the model."""
        messages = [{"role": "user", "content": greeting}]
        request = (
            {"input": messages, "max_output_tokens": 16}
            if api == "responses"
            else {"messages": messages, "max_tokens": 16}
        )
        try:
            async with (
                asyncio.timeout(seconds),
                self.client() as client,
                self.post(client, api, {"model": self.settings.model, **request}, {}) as response,
            ):
                if not response.is_success:
                    raise (await self.refusal_in(response))[1]
        except (httpx2.HTTPError, httpx2.InvalidURL, TimeoutError) as error:
            raise self.unreachable(error) from None


class Relay:
    """Answers the model calls of one start of an agent's program."""

    def __init__(
        self,
        upstream: Upstream,
        permit: Callable[[], None],
        meter: Callable[[Usage], None],
        report: Callable[[DroplineError], None],
        end_agent: Callable[[], None],
    ) -> None:
        self.upstream = upstream
        self.origin = ADDRESS  # where the program finds it
        # Where the sandbox shares the host's network, this is all that keeps other programs from the key.
        self.dummy_key = f"dropline-{secrets.token_hex(16)}"
        self.fault: DroplineError | None = None  # of the last call, if it failed
        self.stop_reason: Exception | None = None  # why the agent was ended
        self._permit = permit
        self._meter = meter
        self._report = report
        self._end_agent = end_agent
        self._room = asyncio.Semaphore(_MOST_CALLS)

    async def answer(self, client: ClientConnection, request: h11.Request) -> None:
        async with self._room:
            await self._admit(client, request)

    async def _admit(self, client: ClientConnection, request: h11.Request) -> None:
        headers = {name.decode(): value.decode("latin-1") for name, value in request.headers}
        offered = (headers.get("x-api-key", ""), headers.get("authorization", "").removeprefix("Bearer "))
        has_key = any(hmac.compare_digest(key.encode(), self.dummy_key.encode()) for key in offered)
        body = await client.body()
        if not has_key:
            return await client.refuse(401, "this is not the key that the agent was given.")
        api = api_of(request.method.decode(), request.target.decode("latin-1"))
        if not api:
            return await client.refuse(404, "only chat completions, Responses and Anthropic messages pass.")
        try:
            call = validated_request(api, body, self.upstream.settings.model)
        except ValueError as error:
            return await client.refuse(400, f"{error}.")
        if not self.stop_reason:
            self._call_or_stop(self._permit)
        if self.stop_reason:
            return await client.refuse(400, "no more model calls may be made.")
        return await self._call(client, api, call, headers)

    async def _call(
        self, client: ClientConnection, api: ApiPath, call: dict[str, Any], headers: dict[str, str]
    ) -> None:
        tracker, is_billed, fault = AnswerTracker(), True, None
        try:
            async with self.upstream.client() as http, self.upstream.post(http, api, call, headers) as response:
                if response.is_success:
                    await self._pass_back(client, response, tracker)
                else:
                    is_billed = False
                    text, fault = await self.upstream.refusal_in(response)
                    # A client would follow a redirect, or puzzle over one that names no place.
                    status = response.status_code if response.is_error else 502
                    await client.begin(status, self._headers_of(response))
                    await client.write(text.encode())
            if tracker.error:
                fault = error_for(self.upstream.name, self.upstream.settings, 502, tracker.error)
            elif is_billed and not tracker.is_whole:
                raise httpx2.ReadError("it ended early")
        except (httpx2.HTTPError, httpx2.InvalidURL) as error:
            fault = self.upstream.unreachable(error)
            is_billed &= not isinstance(fault, Unreachable)
            with suppress(h11.LocalProtocolError):  # an answer that has begun is left cut
                await client.refuse(502, str(fault))
            return
        finally:
            # Also when the agent has hung up or been ended. Nothing is awaited here, so nothing can cancel it.
            if is_billed:
                usage = replace(tracker.usage(self.upstream.settings, call), is_cut=bool(fault) or not tracker.is_whole)
                self._call_or_stop(lambda: self._meter(usage))
            self._record_result(fault, is_answered=tracker.is_whole)
        await client.end()

    async def _pass_back(self, client: ClientConnection, response: httpx2.Response, tracker: AnswerTracker) -> None:
        """In whole lines, so that a key cannot slip through in two halves."""
        await client.begin(response.status_code, self._headers_of(response))
        is_stream = "event-stream" in response.headers.get("content-type", "")
        held, size = bytearray(), 0

        async def release(end: int) -> None:
            data = self.upstream.without_key(bytes(held[:end]))
            del held[:end]
            if is_stream:
                for line in data.splitlines():
                    if line.startswith(b"data:"):
                        tracker.add(line[5:], streamed=True)
            else:
                tracker.add(data, streamed=False)
            await client.write(data)

        async for chunk in response.aiter_bytes():
            held += chunk
            size += len(chunk)
            if size > _ANSWER_BYTES:
                raise httpx2.ReadError("it is too large")
            if is_stream and b"\n" in chunk:
                await release(held.rfind(b"\n") + 1)
        await release(len(held))

    def _headers_of(self, response: httpx2.Response) -> list[tuple[str, str]]:
        kept = ((name, response.headers.get(name, "").encode()) for name in ("content-type", "retry-after"))
        return [(name, self.upstream.without_key(value).decode()) for name, value in kept if value and value.isascii()]

    def _record_result(self, fault: DroplineError | None, *, is_answered: bool) -> None:
        if fault or is_answered:
            self.fault = fault
        if fault:
            self._call_or_stop(lambda: self._report(fault))
            # An agent would try a bad key, a wrong model or an empty balance again for minutes.
            if type(fault) in (DroplineError, OutOfCredit):
                self._stop(fault)

    def _call_or_stop(self, callback: Callable[[], None]) -> None:
        """Whatever goes wrong on the line's side, such as a spent budget or a full disk, ends the run."""
        try:
            callback()
        except Exception as error:
            self._stop(error)

    def _stop(self, why: Exception) -> None:
        self.stop_reason = self.stop_reason or why
        self._end_agent()
