"""The request that goes to the model's server, with the real key."""

import asyncio
import json
from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager
from typing import Any

import httpx2

from dropline.errors import DroplineError
from dropline.models.faults import Unavailable, Unreachable, fault_for
from dropline.models.keys import NO_KEY, read_key
from dropline.models.settings import ModelSettings, is_loopback
from dropline.proxy.wires import Wire, url_of
from dropline.text import one_line

_PASSED_ON = ("accept", "user-agent", "anthropic-version", "anthropic-beta", "openai-beta")
_CONNECT_SECONDS = 10
_ERROR_BYTES = 65536
# A shorter key is a local server's stand-in, often a plain word that replies may rightly hold.
_SECRET_LENGTH = 8


class Upstream:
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
        self, client: httpx2.AsyncClient, wire: Wire, request: dict[str, Any], headers: Mapping[str, str]
    ) -> AbstractAsyncContextManager[httpx2.Response]:
        sent = {name: value for name, value in headers.items() if name in _PASSED_ON and value.isascii()}
        if wire == "messages":
            sent = {"anthropic-version": "2023-06-01", **sent, "x-api-key": self._key}
        else:
            sent["authorization"] = f"Bearer {self._key}"
        sent["content-type"] = "application/json"
        # Written anew, so that the server cannot read a doubled "model" differently from the check.
        return client.stream("POST", url_of(wire, self.settings.base_url), content=json.dumps(request), headers=sent)

    async def refusal_in(self, response: httpx2.Response) -> tuple[str, DroplineError]:
        """The body of an answer that is no success, and what it means."""
        body = b""
        async for chunk in response.aiter_bytes():
            if len(body := body + chunk) > _ERROR_BYTES:
                break
        text = self.without_key(body)[:_ERROR_BYTES].decode(errors="replace")
        wait = response.headers.get("retry-after", "")
        return text, fault_for(self.name, self.settings, response.status_code, text, wait)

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

    async def probe(self, wire: Wire, greeting: str, seconds: float) -> None:
        """Raises unless the server speaks this API, takes the key and knows the model."""
        said = [{"role": "user", "content": greeting}]
        request = (
            {"input": said, "max_output_tokens": 16} if wire == "responses" else {"messages": said, "max_tokens": 16}
        )
        try:
            async with (
                asyncio.timeout(seconds),
                self.client() as client,
                self.post(client, wire, {"model": self.settings.model, **request}, {}) as response,
            ):
                if not response.is_success:
                    raise (await self.refusal_in(response))[1]
        except (httpx2.HTTPError, httpx2.InvalidURL, TimeoutError) as error:
            raise self.unreachable(error) from None
