"""The proxy for one sandboxed command. It relays model calls, and tunnels connections to the listed hosts.

It starts before the command does, and is gone when the command has ended.
"""

import asyncio
import base64
import ipaddress
import json
import re
import socket
import ssl
import threading
import urllib.request
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from urllib.parse import SplitResult, unquote, urlsplit

import h11

from dropline.config.values import host_entry_for, matching_host_entry, parse_authority
from dropline.sandbox.base import ANY_HOST, is_loopback
from dropline.sandbox.proxy_socket import MOST_CONNECTIONS, ProxySocket
from dropline.util import limits

_BODY_BYTES = 32 * limits.MIB

_CONNECT_SECONDS = 30
_PLAIN = re.compile(r"http://([^/?#]*)(.*)", re.IGNORECASE)
_NOT_PASSED_ON = (b"host", b"connection", b"proxy-connection", b"proxy-authorization")
_FRAMING = (b"content-length", b"transfer-encoding", b"expect")


class ClientConnection:
    """One connection from the sandbox, which carries one request.

    Its methods raise `h11.ProtocolError` or `OSError` when the other side sends nonsense or has left.
    """

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.reader = reader
        self.writer = writer
        self._http = h11.Connection(h11.SERVER)

    async def request(self) -> h11.Request:
        event = await self._next()
        if not isinstance(event, h11.Request):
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


@dataclass(frozen=True)
class Hosts:
    """Where a command may go, and whom to tell where it went."""

    listed: Sequence[str] = ()
    on_refusal: Callable[[str], None] = lambda host: None
    on_connection: Callable[[str], None] = lambda host: None


async def _tunnel(client: ClientConnection, request: h11.Request, hosts: Hosts) -> None:
    target = request.target.decode("latin-1")
    plain = None if request.method == b"CONNECT" else _PLAIN.fullmatch(target)
    place = parse_authority(plain[1], 80) if plain else parse_authority(target, 443)
    if not place:
        return await client.refuse(400, "the proxy takes CONNECT and http:// addresses.")
    wanted = host_entry_for(*place)
    upstream = _upstream_for(*place, "http" if plain else "https")
    try:
        entry = wanted if ANY_HOST in hosts.listed else matching_host_entry(hosts.listed, *place)
        if not entry:
            raise _NotListed
        if upstream:
            connecting = _connect(upstream.hostname or "", upstream.port or 80, by_wildcard=False)
        else:
            connecting = _connect(*place, by_wildcard=entry[0] == "*")
        reader, writer = await asyncio.wait_for(connecting, _CONNECT_SECONDS)
    except _NotListed:
        hosts.on_refusal(wanted)
        return await client.refuse(403, f"{wanted} is not among the hosts that dropline.yaml lists.")
    except OSError as error:
        return await client.refuse(502, f"{wanted} cannot be reached ({error or 'timed out'}).")
    hosts.on_connection(wanted)
    with closing(writer):
        if upstream and upstream.scheme == "https":
            await writer.start_tls(ssl.create_default_context(), server_hostname=upstream.hostname)
        if upstream and plain:
            # The body is read here, since that proxy would take what follows it as a request for any host.
            body = await client.body()
            writer.write(_head(request, plain[1], target, _credentials(upstream), len(body)) + body)
            return await _copy(reader, client.writer)
        if plain:
            writer.write(_head(request, plain[1], f"/{plain[2].removeprefix('/')}"))
        elif upstream and (refusal := await _open_tunnel(reader, writer, "{}:{}".format(*place), upstream)):
            return await client.refuse(502, f"your own proxy answered {refusal} for {wanted}.")
        else:
            client.writer.write(b"HTTP/1.1 200 Connected\r\n\r\n")
        writer.write(client.unread())
        sending = asyncio.create_task(_copy(client.reader, writer))
        try:
            await _copy(reader, client.writer)
        finally:
            sending.cancel()


def _upstream_for(host: str, port: int, scheme: str) -> SplitResult | None:
    """The company's proxy, if Dropline's own environment names one for this host."""
    proxies = urllib.request.getproxies_environment()
    address = proxies.get(scheme)
    if not address or is_loopback(host) or urllib.request.proxy_bypass(f"{host}:{port}"):
        return None
    return urlsplit(address if "://" in address else f"http://{address}")


def _credentials(upstream: SplitResult) -> list[bytes]:
    if upstream.username is None:
        return []
    pair = f"{unquote(upstream.username)}:{unquote(upstream.password or '')}"
    return [b"Proxy-Authorization: Basic " + base64.b64encode(pair.encode())]


async def _open_tunnel(
    reader: asyncio.StreamReader, writer: asyncio.StreamWriter, authority: str, upstream: SplitResult
) -> str:
    """The status with which it refuses, if it does."""
    first = f"CONNECT {authority} HTTP/1.1\r\nHost: {authority}".encode()
    writer.write(b"\r\n".join([first, *_credentials(upstream), b"", b""]))
    status = (await reader.readuntil(b"\r\n\r\n")).split()[1].decode("latin-1")
    return "" if status.startswith("2") else status


class _NotListed(Exception):
    pass


async def _connect(host: str, port: int, *, by_wildcard: bool) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    found = await asyncio.get_running_loop().getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM)
    addresses = [str(address[0]) for *_, address in found]
    # Anyone may own a name under a wildcard, and point it at this machine or its neighbours.
    if by_wildcard and not all(ipaddress.ip_address(address).is_global for address in addresses):
        raise _NotListed
    for address in addresses[:-1]:
        try:
            return await asyncio.open_connection(address, port)
        except OSError:
            continue
    return await asyncio.open_connection(addresses[-1], port)


def _head(
    request: h11.Request, authority: str, target: str, more: Sequence[bytes] = (), length: int | None = None
) -> bytes:
    """The request as its server expects it. With a `length`, its body has been read whole."""
    dropped = _NOT_PASSED_ON if length is None else (*_NOT_PASSED_ON, *_FRAMING)
    headers = [b"%s: %s" % pair for pair in request.headers.raw_items() if pair[0].lower() not in dropped]
    if length:
        headers.append(b"Content-Length: %d" % length)
    first = f"{request.method.decode()} {target} HTTP/1.1\r\nHost: {authority}\r\nConnection: close"
    return b"\r\n".join([first.encode("latin-1"), *headers, *more, b"", b""])


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with suppress(OSError):
        while data := await reader.read(262144):
            writer.write(data)
            await writer.drain()
        writer.write_eof()


ModelCalls = Callable[[ClientConnection, h11.Request], Awaitable[None]]


class Proxy(ProxySocket):
    def __init__(self, hosts: Hosts, model_calls: ModelCalls | None) -> None:
        super().__init__()
        self._hosts = hosts
        self._model_calls = model_calls
        self._adopted: asyncio.Queue[socket.socket] = asyncio.Queue()
        self._loop = asyncio.new_event_loop()
        self._serving = self._loop.create_task(self._serve())
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def adopt(self, connection: socket.socket) -> None:
        """Answer a connection that a command made on another machine."""
        self._loop.call_soon_threadsafe(self._adopted.put_nowait, connection)

    def close(self) -> None:
        """Returns once the calls that were in flight are cut and metered."""
        self._loop.call_soon_threadsafe(self._serving.cancel)
        self._thread.join()
        self._loop.close()
        while not self._adopted.empty():
            self._adopted.get_nowait().close()
        super().close()

    def _run(self) -> None:
        with suppress(asyncio.CancelledError):
            self._loop.run_until_complete(self._serving)
        self._loop.run_until_complete(self._loop.shutdown_asyncgens())

    async def _serve(self) -> None:
        async with asyncio.TaskGroup() as connections:
            connections.create_task(self._listen(connections))
            while True:
                connections.create_task(self._answer(await self._adopted.get()))

    async def _listen(self, connections: asyncio.TaskGroup) -> None:
        handed_over = asyncio.Event()
        self._loop.add_reader(self.ours, handed_over.set)
        await handed_over.wait()
        self._loop.remove_reader(self.ours)
        room = asyncio.Semaphore(MOST_CONNECTIONS)
        with self.listener() as listener:
            while await room.acquire():
                try:
                    connection, _ = await self._loop.sock_accept(listener)
                except ConnectionError:
                    room.release()
                else:
                    connections.create_task(self._answer(connection)).add_done_callback(lambda _: room.release())

    async def _answer(self, connection: socket.socket) -> None:
        try:
            client = ClientConnection(*await asyncio.open_connection(sock=connection))
            with closing(client.writer):
                request = await client.request()
                if not request.target.startswith(b"/"):
                    await _tunnel(client, request, self._hosts)
                elif self._model_calls:
                    await self._model_calls(client, request)
                else:
                    await client.refuse(404, "this command has no model.")
        except (OSError, EOFError, h11.ProtocolError, ValueError, LookupError, RecursionError):
            return  # a request that makes no sense costs only its own connection
