"""One connection from the sandbox, which carries one request."""

import asyncio
import json
from collections.abc import Iterable

import h11

from dropline import limits

_BODY_BYTES = 32 * limits.MIB


class Caller:
    """Its methods raise `h11.ProtocolError` or `OSError` when the other side talks nonsense or has left."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.reader = reader
        self.writer = writer
        self._http = h11.Connection(h11.SERVER)

    async def request(self) -> h11.Request:
        if not isinstance(event := await self._next(), h11.Request):
            raise ConnectionError("no request came")
        return event

    async def body(self) -> bytes:
        if self._http.they_are_waiting_for_100_continue:
            await self._send(h11.InformationalResponse(status_code=100, headers=[]))
        body = bytearray()
        while isinstance(event := await self._next(), h11.Data):
            body += event.data
            if len(body) > _BODY_BYTES:
                raise ConnectionError("the request is too large")
        return bytes(body)

    def unread(self) -> bytes:
        """What came after the request's head."""
        return self._http.trailing_data[0]

    async def begin(self, status: int, headers: Iterable[tuple[str, str]]) -> None:
        await self._send(h11.Response(status_code=status, headers=[*headers, ("connection", "close")]))

    async def write(self, data: bytes) -> None:
        await self._send(h11.Data(data))

    async def end(self) -> None:
        """Without this, the client sees an answer that was cut."""
        await self._send(h11.EndOfMessage())

    async def refuse(self, status: int, message: str) -> None:
        """In a form that the clients of all three model APIs show."""
        error = {"type": "error", "error": {"type": "invalid_request_error", "message": f"Dropline: {message}"}}
        await self.begin(status, [("content-type", "application/json")])
        await self.write(json.dumps(error).encode())
        await self.end()

    async def _next(self) -> object:
        while (event := self._http.next_event()) is h11.NEED_DATA:
            self._http.receive_data(await self.reader.read(65536))
        return event

    async def _send(self, event: h11.Event) -> None:
        self.writer.write(self._http.send(event) or b"")
        await self.writer.drain()
