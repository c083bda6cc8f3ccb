"""One request through the openai SDK, under a deadline that covers the whole exchange."""

import asyncio
import functools
import json
import ssl
from dataclasses import dataclass
from typing import Any

import anyio
import httpx2
import openai

from dropline import limits
from dropline.models.keys import NO_KEY
from dropline.models.settings import is_loopback

_ANSWER_BYTES = 16 * limits.MIB
_CONNECT_SECONDS = 10
_SENT_HEADERS = ("host", "accept", "accept-encoding", "content-type", "content-length", "user-agent")
_SDK_HEADER = "x-stainless-raw-response"  # the SDK reads this back from the request that it sent


@dataclass(frozen=True)
class Answer:
    status: int
    body: str
    retry_after: str = ""


@functools.cache
def _tls(trust_env: bool) -> ssl.SSLContext:
    """Reading the certificates takes ten times as long as the rest of a call."""
    return httpx2.create_ssl_context(trust_env=trust_env)


def warm_up() -> None:
    """Load what a process's first call would, so that a worker forked afterwards need not."""
    _tls(False)
    anyio.run(anyio.sleep, 0)
    http = openai.DefaultAsyncHttpxClient(trust_env=False, verify=_tls(False))
    _ = openai.AsyncOpenAI(api_key=NO_KEY, http_client=http).chat.completions.with_streaming_response


def post(base_url: str, key: str, request: dict[str, Any], seconds: float) -> Answer:
    """Raises TimeoutError, or ConnectionError when no whole answer came."""
    # The SDK's time-out starts again with every byte, so the call is made where it can be cancelled.
    # `asyncio.run` would not do: it waits for a name lookup that hangs.
    loop = asyncio.new_event_loop()
    try:
        return loop.run_until_complete(asyncio.wait_for(_exchange(base_url, key, request), seconds))
    finally:
        loop.run_until_complete(loop.shutdown_asyncgens())
        loop.close()


async def _exchange(base_url: str, key: str, request: dict[str, Any]) -> Answer:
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
            return Answer(response.status_code, body.decode(errors="replace"))
    except openai.APIStatusError as error:
        return Answer(error.status_code, error.response.text, error.response.headers.get("retry-after", ""))
    except Exception as error:  # while a body is read, the SDK lets its HTTP library's own errors through
        cause = error.__cause__ or error
        raise ConnectionError(str(cause) or type(cause).__name__) from None
