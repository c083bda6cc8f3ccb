"""Model calls from the sandbox: admit each, ask whether it may be made, pass the answer back, and meter it."""

import asyncio
import hmac
import secrets
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import h11
import httpx2
from msgspec.structs import replace

from dropline import limits
from dropline.errors import DroplineError
from dropline.models.faults import OutOfCredit, Unreachable, fault_for
from dropline.models.usage import Usage
from dropline.proxy import wires
from dropline.proxy.caller import Caller
from dropline.proxy.upstream import Upstream
from dropline.proxy.wires import Tally, Wire

_ANSWER_BYTES = 64 * limits.MIB
_MOST_CALLS = 16  # at once. Each is held in the worker's memory, which the sandbox's limits do not cover.


class Relay:
    def __init__(
        self,
        upstream: Upstream,
        permit: Callable[[], None],
        meter: Callable[[Usage], None],
        report: Callable[[DroplineError], None],
        end_agent: Callable[[], None],
    ) -> None:
        self.upstream = upstream
        # Where the sandbox shares the host's network, this is all that keeps other programs from the key.
        self.dummy_key = f"dropline-{secrets.token_hex(16)}"
        self.fault: DroplineError | None = None  # of the last call, if it failed
        self.halt: Exception | None = None  # why the agent was ended
        self._permit = permit
        self._meter = meter
        self._report = report
        self._end_agent = end_agent
        self._room = asyncio.Semaphore(_MOST_CALLS)

    async def answer(self, caller: Caller, request: h11.Request) -> None:
        async with self._room:
            await self._admit(caller, request)

    async def _admit(self, caller: Caller, request: h11.Request) -> None:
        headers = {name.decode(): value.decode("latin-1") for name, value in request.headers}
        offered = (headers.get("x-api-key", ""), headers.get("authorization", "").removeprefix("Bearer "))
        has_key = any(hmac.compare_digest(key.encode(), self.dummy_key.encode()) for key in offered)
        body = await caller.body()
        if not has_key:
            return await caller.refuse(401, "this is not the key that the agent was given.")
        if not (wire := wires.wire_of(request.method.decode(), request.target.decode("latin-1"))):
            return await caller.refuse(404, "only chat completions, Responses and Anthropic messages pass.")
        try:
            call = wires.admitted(wire, body, self.upstream.settings.model)
        except ValueError as error:
            return await caller.refuse(400, f"{error}.")
        if not self.halt:
            self._tell(self._permit)
        if self.halt:
            return await caller.refuse(400, "no more model calls may be made.")
        return await self._call(caller, wire, call, headers)

    async def _call(self, caller: Caller, wire: Wire, call: dict[str, Any], headers: dict[str, str]) -> None:
        tally, is_billed, fault = Tally(), True, None
        try:
            async with self.upstream.client() as client, self.upstream.post(client, wire, call, headers) as response:
                if response.is_success:
                    await self._pass_back(caller, response, tally)
                else:
                    is_billed = False
                    text, fault = await self.upstream.refusal_in(response)
                    # A client would follow a redirect, or puzzle over one that names no place.
                    status = response.status_code if response.is_error else 502
                    await caller.begin(status, self._headers_of(response))
                    await caller.write(text.encode())
            if tally.error:
                fault = fault_for(self.upstream.name, self.upstream.settings, 502, tally.error)
            elif is_billed and not tally.is_whole:
                raise httpx2.ReadError("it ended early")
        except (httpx2.HTTPError, httpx2.InvalidURL) as error:
            fault = self.upstream.unreachable(error)
            is_billed &= not isinstance(fault, Unreachable)
            with suppress(h11.LocalProtocolError):  # an answer that has begun is left cut
                await caller.refuse(502, str(fault))
            return
        finally:
            # Also when the agent has hung up or been ended. Nothing is awaited here, so nothing can cancel it.
            if is_billed:
                usage = replace(tally.usage(self.upstream.settings, call), is_cut=bool(fault) or not tally.is_whole)
                self._tell(lambda: self._meter(usage))
            self._note(fault, is_answered=tally.is_whole)
        await caller.end()

    async def _pass_back(self, caller: Caller, response: httpx2.Response, tally: Tally) -> None:
        """In whole lines, so that a key cannot slip through in two halves."""
        await caller.begin(response.status_code, self._headers_of(response))
        is_stream = "event-stream" in response.headers.get("content-type", "")
        held, size = bytearray(), 0

        async def release(end: int) -> None:
            data = self.upstream.without_key(bytes(held[:end]))
            del held[:end]
            if is_stream:
                for line in data.splitlines():
                    if line.startswith(b"data:"):
                        tally.add(line[5:], streamed=True)
            else:
                tally.add(data, streamed=False)
            await caller.write(data)

        async for chunk in response.aiter_bytes():
            held += chunk
            if (size := size + len(chunk)) > _ANSWER_BYTES:
                raise httpx2.ReadError("it is too large")
            if is_stream and b"\n" in chunk:
                await release(held.rfind(b"\n") + 1)
        await release(len(held))

    def _headers_of(self, response: httpx2.Response) -> list[tuple[str, str]]:
        kept = ((name, response.headers.get(name, "").encode()) for name in ("content-type", "retry-after"))
        return [(name, self.upstream.without_key(value).decode()) for name, value in kept if value and value.isascii()]

    def _note(self, fault: DroplineError | None, *, is_answered: bool) -> None:
        if fault or is_answered:
            self.fault = fault
        if fault:
            self._tell(lambda: self._report(fault))
            # An agent would try a bad key, a wrong model or an empty balance again for minutes.
            if type(fault) in (DroplineError, OutOfCredit):
                self._stop(fault)

    def _tell(self, callback: Callable[[], None]) -> None:
        """Whatever goes wrong on the line's side, such as a spent budget or a full disk, ends the run."""
        try:
            callback()
        except Exception as error:
            self._stop(error)

    def _stop(self, why: Exception) -> None:
        self.halt = self.halt or why
        self._end_agent()
