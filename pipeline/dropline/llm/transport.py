"""One HTTP call through a maker's SDK, with a deadline on the whole of it, and with no header but our own."""

import asyncio
import functools
import json
import re
import ssl
import time
from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager
from typing import Any

import httpx2

from dropline.config.models import is_loopback
from dropline.llm.api import Endpoint
from dropline.llm.replies import NoSuchApi, Unreachable, error_for, load_json, status_in
from dropline.util import limits
from dropline.util.clock import span
from dropline.util.errors import DroplineError, Transient
from dropline.util.text import one_line

_ANSWER_BYTES = 64 * limits.MIB
_CONNECT_SECONDS = 10
_SENT_HEADERS = ("host", "accept", "accept-encoding", "content-type", "content-length", "user-agent")
_SDK_HEADER = "x-stainless-raw-response"  # the SDK reads this back from the request that it sent
_EVENT_DATA = re.compile(r"^data:(.*)$", re.MULTILINE)

# Starts the SDK's call, given the HTTP client to use and the request's body.
SdkCall = Callable[[httpx2.AsyncClient, dict[str, Any]], AbstractAsyncContextManager[Any]]


def post(
    endpoint: Endpoint, call: SdkCall, headers: Mapping[str, str], body: dict[str, Any], seconds: float, deadline: float
) -> str:
    """The body of a successful answer, without the key. Raises the errors of `replies`."""
    seconds = min(seconds, deadline - time.monotonic())
    # The SDK's time-out starts again with every byte, so the call is made where it can be cancelled.
    # `asyncio.run` would not do: it waits for a name lookup that hangs.
    loop = asyncio.new_event_loop()
    try:
        return loop.run_until_complete(asyncio.wait_for(_exchange(endpoint, call, headers, body), seconds))
    except TimeoutError:
        raise Transient(f"models.{endpoint.name}: the call timed out after {span(seconds)}.") from None
    finally:
        loop.run_until_complete(loop.shutdown_asyncgens())
        loop.close()


def events_in(answer: str) -> list[dict[str, Any]]:
    """The events of a stream, or the one object of a plain answer. Raises ValueError if it is neither."""
    parts = [answer] if answer.lstrip().startswith("{") else _EVENT_DATA.findall(answer)
    events = [load_json(part) for part in parts if part.strip() != "[DONE]"]
    if not events or not all(isinstance(event, dict) for event in events):
        raise ValueError("no events")
    return events


def error_in_success(endpoint: Endpoint, error: object) -> DroplineError:
    """For an error that came after status 200."""
    text = endpoint.redact_error(json.dumps(error, ensure_ascii=False))
    return error_for(endpoint.name, endpoint.settings, status_in(error), text)


def unreadable(endpoint: Endpoint, wanted: str, answer: str) -> DroplineError:
    shown = one_line(endpoint.redact_error(answer), 200) or "an empty answer"
    problem = f"models.{endpoint.name}: {endpoint.settings.host} sent no {wanted} ({shown})."
    if wanted != "chat completion" and '"choices"' in answer:
        return NoSuchApi(f"{problem} Set `api: chat`.")
    return Unreachable(f"{problem} If this lasts, check `base_url`, which for most servers ends in /v1.")


@functools.cache
def _tls(trust_env: bool) -> ssl.SSLContext:
    """Reading the certificates takes ten times as long as the rest of a call."""
    return httpx2.create_ssl_context(trust_env=trust_env)


async def _exchange(endpoint: Endpoint, call: SdkCall, headers: Mapping[str, str], body: dict[str, Any]) -> str:
    refusals: list[httpx2.Response] = []

    async def sign(outgoing: httpx2.Request) -> None:
        # The SDKs make headers of OPENAI_* and ANTHROPIC_* variables, which are not meant for this server.
        for header in [header for header in outgoing.headers if header not in (*_SENT_HEADERS, _SDK_HEADER)]:
            del outgoing.headers[header]
        outgoing.headers.update(headers)

    async def note(response: httpx2.Response) -> None:
        if not response.is_success:
            await response.aread()
            refusals.append(response)

    # A byte of a file name that was not UTF-8 must not make the request unsendable.
    body = json.loads(json.dumps(body, ensure_ascii=False).encode(errors="replace"))
    is_remote = not is_loopback(endpoint.settings.base_url)
    try:
        async with (
            httpx2.AsyncClient(
                follow_redirects=False,
                trust_env=is_remote,
                verify=_tls(is_remote),
                timeout=httpx2.Timeout(None, connect=_CONNECT_SECONDS),
                event_hooks={"request": [sign], "response": [note]},
            ) as http,
            call(http, body) as response,
        ):
            answer = bytearray()
            async for chunk in response.iter_bytes():
                answer += chunk
                if len(answer) > _ANSWER_BYTES:
                    raise ConnectionError(f"the answer is over {_ANSWER_BYTES} bytes")
            return endpoint.redact_reply(answer.decode(errors="replace"))
    except Exception as error:  # each SDK has its own errors, and lets those of its HTTP library through too
        if refusals:
            refusal = refusals[-1]
            text = endpoint.redact_error(refusal.text)
            raise error_for(endpoint.name, endpoint.settings, refusal.status_code, text, refusal.headers) from None
        cause = error.__cause__ or error
        words = one_line(endpoint.redact_error(str(cause) or type(cause).__name__))
        raise Unreachable(
            f"models.{endpoint.name}: no answer from {endpoint.settings.host} ({words}). "
            "Check `base_url`, and that the server is running."
        ) from None
