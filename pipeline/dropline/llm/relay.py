"""Model calls from the sandbox: validate each, check the budget, add the real key, stream the answer back, meter it."""

import asyncio
import hmac
import json
import secrets
from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager, suppress
from typing import Any

import h11
import httpx2
from msgspec.structs import replace

from dropline.config.models import ModelSettings, is_loopback
from dropline.llm.allowlist import validated_request
from dropline.llm.api import ANTHROPIC_VERSION, NO_KEY, ApiName, read_key
from dropline.llm.replies import (
    Blocked,
    Denied,
    LoggedOut,
    OutOfCredit,
    RefusesAll,
    Unavailable,
    Unreachable,
    WrongCap,
    error_for,
    load_json,
    read_usage,
    reset_time,
    status_in,
)
from dropline.sandbox.proxy import ClientConnection
from dropline.sandbox.proxy_socket import ADDRESS
from dropline.store.logbook import Usage
from dropline.util import limits
from dropline.util.errors import DroplineError
from dropline.util.text import one_line

_PATHS: dict[ApiName, str] = {"chat": "chat/completions", "responses": "responses", "anthropic": "messages"}
_PROBE_TOKENS = 1024  # a reasoning model may refuse a call that leaves it no room to think

_PASSED_ON = ("accept", "user-agent", "anthropic-version", "anthropic-beta", "openai-beta")
# A maker tells its own program by these, and routes its calls to the cache.
_PASSED_ON_WITH_LOGIN = (
    "x-app",
    "x-stainless-",
    "x-claude-",
    "x-codex-",
    "x-openai-",
    "originator",
    "session",
    "thread",
)
_PASSED_BACK = ("content-type", "retry-after", "x-should-retry", "anthropic-ratelimit-", "x-codex-")
_CONNECT_SECONDS = 10
_ERROR_BYTES = 65536
_PROBE_BYTES = limits.MIB
# A shorter key is a local server's stand-in, often a plain word that replies may rightly hold.
_SECRET_LENGTH = 8

_ANSWER_BYTES = 64 * limits.MIB
_MOST_CALLS = 16  # at once. Each is held in the worker's memory, which the sandbox's limits do not cover.


def api_of(method: str, target: str) -> ApiName | None:
    path = target.partition("?")[0]
    return next((api for api, end in _PATHS.items() if method == "POST" and path == f"/v1/{end}"), None)


def url_of(api: ApiName, base_url: str) -> str:
    """Anthropic's API, and those that copy it, are published without the /v1."""
    base = base_url.rstrip("/")
    return f"{base.removesuffix('/v1')}/v1/messages" if api == "anthropic" else f"{base}/{_PATHS[api]}"


class AnswerTracker:
    """Follows one answer, event by event."""

    def __init__(self) -> None:
        self.is_whole = False
        self.error: object = None  # one that came in place of an answer, after status 200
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
                self.error = part["error"]
        match event:
            case {"type": "error"}:
                self.error = event
            case {"choices": [{"error": error}, *_]} if error:
                self.error = error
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
        if not self.is_whole:
            counts.pop("output_tokens", None)  # Anthropic's first event has a count that is not final
        return read_usage(counts, settings, sent, self._pieces)


def _error_in(answer: bytes) -> object:
    """The error in the whole body of an answer with status 200, streamed or not, or None."""
    tracker = AnswerTracker()
    tracker.add(answer, streamed=False)
    for line in answer.splitlines():
        if line.startswith(b"data:"):
            tracker.add(line[5:], streamed=True)
    return tracker.error


def _missing_start(data: bytes, started: set[str]) -> bytes:
    """The events that must go before this one. Some gateways end a Responses message that they never began.

    OpenCode fails on that. `started` holds the ids of the messages that have begun.
    """
    if b'"response.output_item.' not in data:
        return b""
    try:
        event = load_json(data.decode(errors="replace"))
    except ValueError:
        return b""
    match event:
        case {"type": "response.output_item.added", "item": {"id": str(name)}}:
            started.add(name)
        case {"item": {"type": "message", "id": str(name), "content": [{"text": str(text)}]}} if name not in started:
            added = event | {"type": "response.output_item.added", "item": event["item"] | {"content": []}}
            delta = {"type": "response.output_text.delta", "item_id": name, "delta": text}
            events = "".join(f"event: {each['type']}\ndata: {json.dumps(each)}\n\n" for each in (added, delta))
            return f"{events}event: {event.get('type')}\n".encode()
    return b""


class Upstream:
    """The model's server, with the real key."""

    def __init__(self, name: str, settings: ModelSettings) -> None:
        self.name = name
        self.settings = settings
        self.only_model: str | None = settings.model
        self._key = read_key(name, settings)
        self._secrets = {self._key} - {NO_KEY}
        self._is_local = is_loopback(settings.base_url)
        self._tls = httpx2.create_ssl_context()

    async def headers_for(self, api: ApiName, theirs: Mapping[str, str]) -> dict[str, str]:
        """Those of the agent's headers that may pass, and the key."""
        sent = {name: value for name, value in theirs.items() if name in _PASSED_ON and value.isascii()}
        if api == "anthropic":
            return {"anthropic-version": ANTHROPIC_VERSION, **sent, "x-api-key": self._key}
        return sent | {"authorization": f"Bearer {self._key}"}

    def usage_of(self, tracker: AnswerTracker, request: dict[str, Any]) -> Usage:
        return tracker.usage(self.settings, request)

    def fault_for(self, status: int, text: str, headers: Mapping[str, str]) -> DroplineError:
        return error_for(self.name, self.settings, status, text, headers)

    def client(self) -> httpx2.AsyncClient:
        timeout = httpx2.Timeout(self.settings.timeout, connect=_CONNECT_SECONDS)
        return httpx2.AsyncClient(
            follow_redirects=False, trust_env=not self._is_local, verify=self._tls, timeout=timeout
        )

    def post(
        self, client: httpx2.AsyncClient, api: ApiName, request: dict[str, Any], headers: Mapping[str, str]
    ) -> AbstractAsyncContextManager[httpx2.Response]:
        sent = {**headers, "content-type": "application/json"}
        # Written anew, so that the server cannot read a doubled "model" differently from the check.
        return client.stream("POST", url_of(api, self.settings.base_url), content=json.dumps(request), headers=sent)

    async def refusal_in(self, response: httpx2.Response) -> tuple[str, DroplineError]:
        """The body of an answer that is no success, and what it means."""
        text = (await self._start_of(response, _ERROR_BYTES)).decode(errors="replace")
        return text, self.fault_for(response.status_code, text, response.headers)

    async def _start_of(self, response: httpx2.Response, most: int) -> bytes:
        body = b""
        async for chunk in response.aiter_bytes():
            body += chunk
            if len(body) > most:
                break
        return self.without_key(body)[:most]

    def fault_after_200(self, error: object) -> DroplineError:
        return self.fault_for(status_in(error), json.dumps(error, ensure_ascii=False), {})

    def unreachable(self, error: Exception) -> Unavailable:
        cause = one_line(self.without_key(str(error).encode(errors="replace")).decode()) or type(error).__name__
        is_silent = isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.InvalidURL)
        return (Unreachable if is_silent else Unavailable)(
            f"models.{self.name}: no whole answer came from {self.settings.host} ({cause}). "
            "If this lasts, check `base_url` and the server."
        )

    def without_key(self, data: bytes) -> bytes:
        for secret in (each for each in self._secrets if len(each) >= _SECRET_LENGTH):
            escaped = json.dumps(secret)[1:-1]
            for form in (secret, escaped, escaped.replace("/", "\\/")):
                data = data.replace(form.encode(), b"[key]")
        return data

    async def probe(self, api: ApiName, greeting: str, seconds: float, effort: str | None = None) -> None:
        """The plainest request. Raises unless the server speaks this API, takes the key and knows the model."""
        messages = [{"role": "user", "content": greeting}]
        if api == "responses":
            reasoning = {"reasoning": {"effort": effort}} if effort else {}
            return await self._try(api, {"input": messages, "max_output_tokens": _PROBE_TOKENS, **reasoning}, seconds)
        if api == "anthropic" and effort not in (None, "none", "minimal"):
            request = {"messages": messages, "max_tokens": _PROBE_TOKENS, "output_config": {"effort": effort}}
            return await self._try(api, request, seconds)
        try:
            return await self._try(api, {"messages": messages, "max_tokens": _PROBE_TOKENS}, seconds)
        except WrongCap:
            return await self._try(api, {"messages": messages, "max_completion_tokens": _PROBE_TOKENS}, seconds)

    async def _try(self, api: ApiName, request: dict[str, Any], seconds: float) -> None:
        request = {"model": self.settings.model.removesuffix("[1m]"), **request}
        if api != "chat":
            request["stream"] = True  # as every agent calls these, and some servers take nothing else
        try:
            async with (
                asyncio.timeout(seconds),
                self.client() as client,
                self.post(client, api, request, await self.headers_for(api, {})) as response,
            ):
                if not response.is_success:
                    raise (await self.refusal_in(response))[1]
                answer = await self._start_of(response, _PROBE_BYTES)
        except (httpx2.HTTPError, httpx2.InvalidURL, TimeoutError) as error:
            raise self.unreachable(error) from None
        failure = _error_in(answer)
        if failure:
            raise self.fault_after_200(failure)


class LoginUpstream(Upstream):
    """The maker's server, with the access token of a subscription. The agent's program chooses the models."""

    def __init__(
        self, name: str, base_url: str, sign_in: Callable[[], tuple[str, dict[str, str]]], how_to_log_in: str
    ) -> None:
        """`sign_in` gives a token that is valid now, and the headers that go with it. It may take a while."""
        super().__init__(name, ModelSettings(base_url, name))
        self.only_model = None
        self._sign_in = sign_in
        self._how_to_log_in = how_to_log_in

    async def headers_for(self, api: ApiName, theirs: Mapping[str, str]) -> dict[str, str]:
        token, more = await asyncio.to_thread(self._sign_in)
        self._secrets.add(token)
        passed = (*_PASSED_ON, *_PASSED_ON_WITH_LOGIN)
        sent = {name: value for name, value in theirs.items() if name.startswith(passed) and value.isascii()}
        return sent | more | {"authorization": f"Bearer {token}"}

    def usage_of(self, tracker: AnswerTracker, request: dict[str, Any]) -> Usage:
        return tracker.usage(ModelSettings("", self.name), request)  # a subscription has no price

    def fault_for(self, status: int, text: str, headers: Mapping[str, str]) -> DroplineError:
        fault = super().fault_for(status, text, headers)
        said = f"{self.settings.host} answered {status} ({one_line(text, 200)})"
        if isinstance(fault, OutOfCredit):
            return OutOfCredit(f"the subscription's quota is spent: {said}.", reset_time(text, headers))
        if status == 401 or (status == 403 and "revoked" in text):
            return LoggedOut(f"the {self.name} login has expired. {self._how_to_log_in}. {said}.")
        if isinstance(fault, Unavailable):
            return Unavailable(f"{said}.", fault.retry_after)
        if status == 403:  # no ticket's words cause that
            return RefusesAll(f"the {self.name} login was refused: {said}.")
        return type(fault)(f"the {self.name} login was refused: {said}.")

    def unreachable(self, error: Exception) -> Unavailable:
        return Unavailable(f"no whole answer came from {self.settings.host} ({type(error).__name__}).")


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
            call = validated_request(body, self.upstream.only_model)
        except ValueError as error:
            return await client.refuse(400, f"{error}.")
        if api == "chat" and call.get("stream"):
            call["stream_options"] = {"include_usage": True}
        if not self.stop_reason:
            self._call_or_stop(self._permit)
        if not self.stop_reason:
            try:
                headers = await self.upstream.headers_for(api, headers)
            except DroplineError as fault:
                self._record_result(fault, is_answered=False)
                self._stop(fault)
        if self.stop_reason:
            return await client.refuse(400, "no more model calls may be made.")
        return await self._call(client, api, call, headers)

    async def _call(
        self, client: ClientConnection, api: ApiName, call: dict[str, Any], headers: dict[str, str]
    ) -> None:
        tracker, is_billed, fault = AnswerTracker(), True, None
        try:
            async with self.upstream.client() as http, self.upstream.post(http, api, call, headers) as response:
                if response.is_success:
                    await self._pass_back(client, response, tracker, bool(call.get("stream")))
                else:
                    is_billed = False
                    text, fault = await self.upstream.refusal_in(response)
                    # A client would follow a redirect, or puzzle over one that names no place.
                    status = response.status_code if response.is_error else 502
                    await client.begin(status, self._headers_of(response))
                    await client.write(text.encode())
            if tracker.error:
                fault = self.upstream.fault_after_200(tracker.error)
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
                usage = replace(self.upstream.usage_of(tracker, call), is_cut=bool(fault) or not tracker.is_whole)
                self._call_or_stop(lambda: self._meter(usage))
            self._record_result(fault, is_answered=tracker.is_whole)
        await client.end()

    async def _pass_back(
        self, client: ClientConnection, response: httpx2.Response, tracker: AnswerTracker, asked_to_stream: bool
    ) -> None:
        """In whole lines, so that a key cannot slip through in two halves."""
        await client.begin(response.status_code, self._headers_of(response))
        content_type = response.headers.get("content-type")
        is_stream = "event-stream" in content_type if content_type else asked_to_stream
        held, size = bytearray(), 0
        started: set[str] = set()

        async def release(end: int) -> None:
            data = self.upstream.without_key(bytes(held[:end]))
            del held[:end]
            if is_stream:
                lines = []
                for line in data.splitlines(keepends=True):
                    if line.startswith(b"data:"):
                        tracker.add(line[5:], streamed=True)
                        lines.append(_missing_start(line[5:], started))
                    lines.append(line)
                data = b"".join(lines)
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
        kept = ((name, value.encode()) for name, value in response.headers.items() if name.startswith(_PASSED_BACK))
        return [(name, self.upstream.without_key(value).decode()) for name, value in kept if value and value.isascii()]

    def _record_result(self, fault: DroplineError | None, *, is_answered: bool) -> None:
        if fault or is_answered:
            self.fault = fault
        if fault:
            self._call_or_stop(lambda: self._report(fault))
            # An agent would try a bad key, a wrong model or an empty balance again for minutes.
            if isinstance(fault, Denied | Blocked):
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
