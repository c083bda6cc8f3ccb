"""Connections to listed hosts: CONNECT, and plain HTTP."""

import asyncio
import ipaddress
import re
import socket
from collections.abc import Callable, Sequence
from contextlib import closing, suppress

import h11

from dropline import hosts
from dropline.proxy.caller import Caller

_CONNECT_SECONDS = 30
_PLAIN = re.compile(r"http://([^/?#]*)(.*)", re.IGNORECASE)
_NOT_PASSED_ON = (b"host", b"connection", b"proxy-connection", b"proxy-authorization")


async def carry(caller: Caller, request: h11.Request, listed: Sequence[str], refused: Callable[[str], None]) -> None:
    target = request.target.decode("latin-1")
    plain = None if request.method == b"CONNECT" else _PLAIN.fullmatch(target)
    if not (place := hosts.destination(plain[1], 80) if plain else hosts.destination(target, 443)):
        return await caller.refuse(400, "the proxy takes CONNECT and http:// addresses.")
    wanted = hosts.entry_for(*place)
    try:
        if not (entry := hosts.allowing(listed, *place)):
            raise _NotListed
        reader, writer = await asyncio.wait_for(_connect(*place, by_wildcard=entry[0] == "*"), _CONNECT_SECONDS)
    except _NotListed:
        refused(wanted)
        return await caller.refuse(403, f"{wanted} is not among the hosts that dropline.yaml lists.")
    except OSError as error:
        return await caller.refuse(502, f"{wanted} cannot be reached ({error or 'timed out'}).")
    with closing(writer):
        if plain:
            writer.write(_head(request, plain[1], plain[2]))
        else:
            caller.writer.write(b"HTTP/1.1 200 Connected\r\n\r\n")
        writer.write(caller.unread())
        sending = asyncio.create_task(_copy(caller.reader, writer))
        try:
            await _copy(reader, caller.writer)
        finally:
            sending.cancel()


class _NotListed(Exception):
    pass


async def _connect(host: str, port: int, *, by_wildcard: bool) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    found = await asyncio.get_running_loop().getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM)
    addresses = [str(address[0]) for *_, address in found]
    # Anyone may own a name under a wildcard, and point it at this machine or its neighbours.
    if by_wildcard and not all(ipaddress.ip_address(address).is_global for address in addresses):
        raise _NotListed
    for address in addresses[:-1]:
        with suppress(OSError):
            return await asyncio.open_connection(address, port)
    return await asyncio.open_connection(addresses[-1], port)


def _head(request: h11.Request, authority: str, path: str) -> bytes:
    """The request as its server expects it."""
    headers = [b"%s: %s" % pair for pair in request.headers.raw_items() if pair[0].lower() not in _NOT_PASSED_ON]
    first = f"{request.method.decode()} /{path.removeprefix('/')} HTTP/1.1\r\nHost: {authority}\r\nConnection: close"
    return b"\r\n".join([first.encode("latin-1"), *headers, b"", b""])


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with suppress(OSError):
        while data := await reader.read(262144):
            writer.write(data)
            await writer.drain()
        writer.write_eof()
