"""`python -m dropline.fleet.switchboard SOCKET`: the home's one Temporal client, and its one port for workers.

The first round that needs it starts it, with a listening socket as its standard input. It outlives a round that is
killed, and so can cancel that round's workflow. It keeps nothing, and leaves when it has been idle for a while.
"""

import asyncio
import logging
import os
import resource
import socket
import sys
import time
from collections.abc import Coroutine
from contextlib import closing, suppress
from pathlib import Path

import msgspec
import psutil
from temporalio.service import RPCError

from dropline.config.features import Address
from dropline.fleet import passes, temporal
from dropline.fleet.bookings import Booking, Bookings, Visitor, patience_of
from dropline.fleet.calls import FINISHED, GO, LENGTH_BYTES, REFUSED, Knock, News, Order, Setup
from dropline.machines.link import CHUNK
from dropline.util.errors import ConfigError, DroplineError, Transient
from dropline.util.text import one_line

_IDLE_SECONDS = 60
_KNOCK_SECONDS = 20
_LOOK_SECONDS = 0.2
_MOST_ORDER_BYTES = 8 << 20  # it may hold a bundle of authorities


class Switchboard:
    def __init__(self) -> None:
        self._setup: Setup | None = None
        self._bookings: Bookings
        self._port: asyncio.Server | None = None
        self._opening = asyncio.Lock()
        self._tasks: set[asyncio.Task[None]] = set()
        self._cut: dict[tuple[object, ...], Booking] = {}  # their links broke, and Temporal is retrying them
        self._parents: set[int] = set()
        self._is_outdated = False

    async def run(self, listener: socket.socket, path: Path) -> None:
        listener.setblocking(False)
        asyncio.get_running_loop().add_reader(listener, lambda: self._begin(self._answer(listener.accept()[0])))
        busy_at = time.monotonic()
        while True:
            await asyncio.sleep(_LOOK_SECONDS)
            self._parents = set(filter(psutil.pid_exists, self._parents))
            if self._tasks or (self._setup and self._bookings.open):
                busy_at = time.monotonic()
            elif self._is_outdated or not self._parents or time.monotonic() > busy_at + _IDLE_SECONDS:
                break
        # In this order, so that its successor finds the port free.
        if self._port:
            self._port.close()
        path.unlink(missing_ok=True)

    def _begin(self, work: Coroutine[None, None, None]) -> None:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.remove)

    async def _answer(self, control: socket.socket) -> None:
        """A round sends its end of the link, then its order, and at last `FINISHED` unless it is killed."""
        with closing(control), suppress(OSError, ValueError, msgspec.DecodeError):
            control.setblocking(True)
            (descriptor,) = (await asyncio.to_thread(socket.recv_fds, control, 1, 1))[1]
            link = await asyncio.open_connection(sock=socket.socket(fileno=descriptor))
            heard, told = await asyncio.open_connection(sock=control.dup(), limit=_MOST_ORDER_BYTES)
            with closing(link[1]), closing(told):
                order = msgspec.json.decode(await heard.readline(), type=Order)
                self._parents.add(order.parent)
                try:
                    if await self._is_set_up_for(order.setup):
                        await self._serve(order, heard, told, link)
                except DroplineError as error:
                    _tell(told, News(problem=str(error)))

    async def _is_set_up_for(self, setup: Setup) -> bool:
        """If not, this switchboard is leaving, and the round will start another."""
        async with self._opening:
            if not self._setup:
                identity = passes.of_home(setup.key)
                try:
                    self._port = await asyncio.start_server(
                        self._greet, *setup.listen, ssl=identity.context, ssl_handshake_timeout=_KNOCK_SECONDS
                    )
                except OSError as error:
                    why = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
                    raise ConfigError(f"cannot listen on {setup.listen} ({why}). Set another fleet.listen.") from None
                port = setup.advertise.port or self._port.sockets[0].getsockname()[1]
                self._setup, self._bookings = (
                    setup,
                    Bookings(setup, identity.fleet, Address(setup.advertise.host, port)),
                )
        if setup != self._setup and self._bookings.open:
            raise Transient("the fleet's settings have changed. They apply when the rounds that run now have ended.")
        self._is_outdated = setup != self._setup
        return not self._is_outdated

    async def _greet(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            knock = msgspec.json.decode(await asyncio.wait_for(reader.readline(), _KNOCK_SECONDS), type=Knock)
        except (OSError, ValueError, msgspec.DecodeError):
            writer.transport.abort()
            return
        if not await self._bookings.admits(visitor := Visitor(knock, reader, writer)):
            visitor.send_away(REFUSED)

    async def _serve(
        self,
        order: Order,
        heard: asyncio.StreamReader,
        told: asyncio.StreamWriter,
        link: tuple[asyncio.StreamReader, asyncio.StreamWriter],
    ) -> None:
        again = (order.claim, order.labels, order.sandbox, order.silence)
        booking = self._cut.pop(again, None) or self._bookings.new(order, is_errand=order.is_errand)
        hung_up = asyncio.create_task(_last_word(heard))
        finding = asyncio.create_task(self._worker_for(booking, order, told))
        is_done = is_kept = False
        try:
            await asyncio.wait([hung_up, finding], return_when=asyncio.FIRST_COMPLETED)
            if hung_up.done():
                return
            visitor = finding.result()
            knock = visitor.knock
            who = f"{one_line(knock.worker, 60)} (workflow {booking.call.booking}, attempt {knock.attempt})"
            _tell(told, News(worker=who))
            if await _carry(visitor, *link, hung_up):
                if is_done := await hung_up == FINISHED:
                    visitor.writer.write(bytes(LENGTH_BYTES))
            else:
                visitor.drop()
                link[1].close()
                is_kept = await hung_up == FINISHED and not order.is_errand
        finally:
            finding.cancel()
            hung_up.cancel()
            self._begin(self._keep(booking, again) if is_kept else self._end(booking, is_done=is_done))

    async def _worker_for(self, booking: Booking, order: Order, told: asyncio.StreamWriter) -> Visitor:
        bookings = self._bookings
        try:
            await bookings.connect()
            if order.is_errand:
                return await bookings.run_errand(booking, order)
            if not booking.visitor:
                await bookings.start(booking)
            while not (visitor := await bookings.take(booking, patience_of(order))):
                if not await bookings.pending(booking):
                    raise Transient("its workflow was ended in Temporal. Another will be started.")
                await bookings.call_the_roll(order)
                _tell(told, News())
        except RPCError as error:
            raise temporal.explained(order.setup.login, error) from None
        return visitor

    async def _keep(self, booking: Booking, again: tuple[object, ...]) -> None:
        """The ticket comes back through 3-routed, and then takes the worker that Temporal has found meanwhile."""
        self._cut[again] = booking
        deadline = time.monotonic() + temporal.silence_of(booking.call)
        while self._cut.get(again) is booking and self._parents and time.monotonic() < deadline:
            await asyncio.sleep(_LOOK_SECONDS)
        if self._cut.get(again) is booking:
            await self._end(self._cut.pop(again), is_done=False)

    async def _end(self, booking: Booking, *, is_done: bool) -> None:
        """A worker that is leaving may still have things to say, and must not stall on them."""
        draining = asyncio.create_task(_discard(booking.visitor)) if is_done and booking.visitor else None
        await self._bookings.end(booking, is_done=is_done)
        if draining and booking.visitor:
            draining.cancel()
            booking.visitor.drop()


def _tell(told: asyncio.StreamWriter, news: News) -> None:
    told.write(msgspec.json.encode(news) + b"\n")


async def _last_word(heard: asyncio.StreamReader) -> bytes:
    with suppress(OSError):
        return await heard.read(1)
    return b""


async def _discard(visitor: Visitor) -> None:
    with suppress(OSError):
        while await visitor.reader.read(CHUNK):
            pass


async def _carry(
    visitor: Visitor, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, hung_up: asyncio.Task[bytes]
) -> bool:
    """Until either end leaves. True if the round was the first."""

    async def outward() -> None:
        with suppress(OSError):
            while data := await reader.read(CHUNK):
                visitor.writer.write(len(data).to_bytes(LENGTH_BYTES) + data)
                await visitor.writer.drain()

    async def inward() -> None:
        with suppress(OSError):
            while data := await visitor.reader.read(CHUNK):
                with suppress(OSError):  # the round has left, which is not this end's news
                    if not writer.is_closing():
                        writer.write(data)
                        await writer.drain()

    visitor.writer.write(GO)
    sending, receiving = asyncio.create_task(outward()), asyncio.create_task(inward())
    await asyncio.wait([hung_up, receiving], return_when=asyncio.FIRST_COMPLETED)
    is_cut = receiving.done()
    sending.cancel()
    receiving.cancel()
    await asyncio.wait([sending, receiving])
    return not is_cut


def main() -> None:
    logging.basicConfig(format="%(asctime)s %(message)s")
    with suppress(ValueError, OSError):  # a link takes four descriptors, and the usual allowance is 1,024
        resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    asyncio.new_event_loop().run_until_complete(Switchboard().run(socket.socket(fileno=0), Path(sys.argv[1])))
    os._exit(0)  # every workflow has ended, and the long polls are not worth waiting for


if __name__ == "__main__":
    main()
