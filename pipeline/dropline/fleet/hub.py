"""`python -m dropline.fleet.hub SOCKET`: the home's one Temporal client, and its one port for workers.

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
from dataclasses import dataclass, field
from datetime import timedelta
from pathlib import Path

import msgspec
import psutil
from temporalio.api.workflow.v1 import PendingActivityInfo
from temporalio.client import Client, WorkflowFailureError
from temporalio.service import RPCError
from temporalio.worker import Worker

from dropline.config.features import Address
from dropline.fleet import temporal, tls
from dropline.fleet.calls import (
    DISMISSED,
    FINISHED,
    GO,
    LENGTH_BYTES,
    REFUSED,
    Call,
    Order,
    Progress,
    Setup,
    WorkerHello,
    queue_of,
)
from dropline.machines.protocol import CHUNK
from dropline.util.errors import ConfigError, DroplineError, Transient
from dropline.util.text import one_line

_RPC = timedelta(seconds=temporal.RPC_SECONDS)
_log = logging.getLogger(__name__)
_IDLE_SECONDS = 60
_HELLO_SECONDS = 20
_POLL_SECONDS = 0.2
_MOST_ORDER_BYTES = 8 << 20  # it may hold a bundle of authorities


@dataclass
class WorkerConnection:
    """A worker that has shown its pass."""

    hello: WorkerHello
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter

    def close_with(self, word: bytes) -> None:
        self.writer.write(word)
        self.writer.close()

    def drop(self) -> None:
        self.writer.transport.abort()


@dataclass
class Booking:
    call: Call
    connection: WorkerConnection | None = None  # of the newest attempt
    arrived: asyncio.Event = field(default_factory=asyncio.Event)  # and has not been taken yet


def _errand_timeout(order: Order) -> float:
    """How long a worker that is there can take to come for an errand."""
    return max(order.silence / 3, 3)


class Bookings:
    """One workflow for each request for a worker. Its methods raise `RPCError` and `DroplineError`."""

    def __init__(self, setup: Setup, fleet: str, address: Address) -> None:
        self.open: dict[str, Booking] = {}
        self._setup, self._fleet, self._address = setup, fleet, address
        self._queue = f"dropline/{fleet}/homes/{setup.home}"
        self._client: Client | None = None
        self._connecting: asyncio.Task[None] | None = None
        self._background: set[asyncio.Task[None]] = set()
        self._worker_checks: dict[Call, asyncio.Task[None]] = {}

    @property
    def client(self) -> Client:
        assert self._client
        return self._client

    async def connect(self) -> None:
        if not self._client:
            if not self._connecting or self._connecting.done():
                self._connecting = asyncio.create_task(self._connect())
            await asyncio.shield(self._connecting)

    async def _connect(self) -> None:
        self._client = await temporal.connect(self._setup.login, f"dropline home on {socket.gethostname()}")
        # The workflow's few steps are taken here, so that a stop needs no worker.
        worker = Worker(self._client, task_queue=self._queue, workflows=[temporal.Round], max_cached_workflows=0)
        self._background = {asyncio.create_task(self._run(worker)), asyncio.create_task(self._cancel_leftovers())}

    async def _run(self, worker: Worker) -> None:
        try:
            await worker.run()
        except Exception:
            _log.exception("Temporal ended the home's polling")
            self._client = None

    async def _cancel_leftovers(self) -> None:
        """Those of a hub that was killed, here or where the home was before."""
        with suppress(RPCError):
            async for found in self.client.list_workflows(f"TaskQueue='{self._queue}' AND ExecutionStatus='Running'"):
                if found.id not in self.open:
                    await self._cancel(found.id)

    def _call(self, order: Order, booking: str, *, is_errand: bool) -> Call:
        queue, (host, port) = queue_of(self._fleet, order.labels, is_errand=is_errand), self._address
        return Call(booking, queue, host, port or 0, self._setup.version, order.sandbox, order.silence)

    def new(self, order: Order, *, is_errand: bool) -> Booking:
        name = f"dropline-{order.workspace_name or 'probe'}-{os.urandom(6).hex()}"
        self.open[name] = Booking(self._call(order, name, is_errand=is_errand))
        return self.open[name]

    async def start(self, booking: Booking) -> None:
        await self.client.start_workflow(
            temporal.Round.run,
            booking.call,
            id=booking.call.booking,
            task_queue=self._queue,
            execution_timeout=temporal.LONGEST,
            request_eager_start=True,
            rpc_timeout=_RPC,
        )

    async def pending(self, booking: Booking) -> PendingActivityInfo | None:
        """None once the workflow has ended."""
        found = await self.client.get_workflow_handle(booking.call.booking).describe(rpc_timeout=_RPC)
        if found.close_time:
            return None
        return next(iter(found.raw_description.pending_activities), PendingActivityInfo())

    async def admits(self, connection: WorkerConnection) -> bool:
        """Only Temporal's newest attempt is accepted, and it replaces the one before."""
        booking = self.open.get(connection.hello.booking)
        if not booking:
            return False
        with suppress(RPCError):  # without Temporal, the attempt numbers below decide
            pending = await self.pending(booking)
            if not pending or connection.hello.attempt < pending.attempt:
                return False
        before = booking.connection
        if connection.hello.booking not in self.open or (before and connection.hello.attempt <= before.hello.attempt):
            return False
        if before:
            before.drop()
        booking.connection = connection
        booking.arrived.set()
        return True

    async def take(self, booking: Booking, seconds: float) -> WorkerConnection | None:
        with suppress(TimeoutError):
            await asyncio.wait_for(booking.arrived.wait(), seconds)
        if not booking.arrived.is_set():
            return None
        booking.arrived.clear()
        return booking.connection

    async def run_errand(self, booking: Booking, order: Order) -> WorkerConnection:
        """Errands wait for no slot, so if no worker comes, none is fit for the work."""
        labels = sorted(set(order.labels))
        noun = "labels" if len(labels) > 1 else "label"
        nobody = (
            f"no worker of the fleet {self._fleet} has the {noun} {' and '.join(labels)}. "
            f"Start one with `dropline worker --pass FILE --label {' --label '.join(labels)}`."
        )
        if not await temporal.is_polled(self.client, booking.call.queue):
            raise Transient(nobody)
        await self.start(booking)
        connection = await self.take(booking, _errand_timeout(order))
        if connection:
            return connection
        pending = await self.pending(booking)
        if pending and pending.last_failure.HasField("application_failure_info"):  # a worker declined it
            raise Transient(one_line(pending.last_failure.message, 800))
        raise Transient(nobody)

    async def check_for_worker(self, order: Order) -> None:
        """Raises unless a worker is fit for the order, however busy. Rounds that wait together ask together."""
        kind = self._call(order, "", is_errand=True)
        if kind not in self._worker_checks or self._worker_checks[kind].done():
            self._worker_checks[kind] = asyncio.create_task(self._check_for_worker(order))
        await asyncio.shield(self._worker_checks[kind])

    async def _check_for_worker(self, order: Order) -> None:
        booking, connection = self.new(order, is_errand=True), None
        try:
            connection = await self.run_errand(booking, order)
            connection.close_with(DISMISSED)
        finally:
            await self.end(booking, is_done=bool(connection))

    async def end(self, booking: Booking, *, is_done: bool) -> None:
        """From here on no worker is let in for it, whether or not Temporal can be told."""
        del self.open[booking.call.booking]
        if not (is_done and await self._has_closed(booking.call.booking)):
            if booking.connection:
                booking.connection.drop()
            await self._cancel(booking.call.booking)

    async def _cancel(self, name: str) -> None:
        with suppress(RPCError, TimeoutError):
            if self._client:
                await asyncio.wait_for(self._client.get_workflow_handle(name).cancel(), temporal.RPC_SECONDS)
                await self._has_closed(name)

    async def _has_closed(self, name: str) -> bool:
        try:
            with suppress(WorkflowFailureError):
                await asyncio.wait_for(self.client.get_workflow_handle(name).result(), temporal.RPC_SECONDS)
        except (RPCError, TimeoutError):
            return False
        return True


class Hub:
    def __init__(self) -> None:
        self._setup: Setup | None = None
        self._bookings: Bookings
        self._port: asyncio.Server | None = None
        self._opening = asyncio.Lock()
        self._tasks: set[asyncio.Task[None]] = set()
        self._retrying: dict[tuple[object, ...], Booking] = {}  # their links broke, and Temporal is retrying them
        self._parents: set[int] = set()
        self._is_outdated = False

    async def run(self, listener: socket.socket, path: Path) -> None:
        listener.setblocking(False)
        asyncio.get_running_loop().add_reader(listener, lambda: self._begin(self._answer(listener.accept()[0])))
        busy_at = time.monotonic()
        while True:
            await asyncio.sleep(_POLL_SECONDS)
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
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.remove)

    async def _answer(self, control: socket.socket) -> None:
        """A round sends its end of the link, then its order, and at last `FINISHED` unless it is killed."""
        with closing(control), suppress(OSError, ValueError, msgspec.DecodeError):
            control.setblocking(True)
            (descriptor,) = (await asyncio.to_thread(socket.recv_fds, control, 1, 1))[1]
            link = await asyncio.open_connection(sock=socket.socket(fileno=descriptor))
            from_round, to_round = await asyncio.open_connection(sock=control.dup(), limit=_MOST_ORDER_BYTES)
            with closing(link[1]), closing(to_round):
                order = msgspec.json.decode(await from_round.readline(), type=Order)
                self._parents.add(order.parent)
                try:
                    if await self._is_set_up_for(order.setup):
                        await self._serve(order, from_round, to_round, link)
                except DroplineError as error:
                    _tell(to_round, Progress(problem=str(error)))

    async def _is_set_up_for(self, setup: Setup) -> bool:
        """If not, this hub is leaving, and the round will start another."""
        async with self._opening:
            if not self._setup:
                identity = tls.of_home(setup.key)
                try:
                    self._port = await asyncio.start_server(
                        self._greet, *setup.listen, ssl=identity.context, ssl_handshake_timeout=_HELLO_SECONDS
                    )
                except OSError as error:
                    why = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
                    raise ConfigError(f"cannot listen on {setup.listen} ({why}). Set another fleet.listen.") from None
                port = setup.advertise.port or self._port.sockets[0].getsockname()[1]
                self._bookings = Bookings(setup, identity.fleet, Address(setup.advertise.host, port))
                self._setup = setup
        if setup != self._setup and self._bookings.open:
            raise Transient("the fleet's settings have changed. They apply when the rounds that run now have ended.")
        self._is_outdated = setup != self._setup
        return not self._is_outdated

    async def _greet(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            hello = msgspec.json.decode(await asyncio.wait_for(reader.readline(), _HELLO_SECONDS), type=WorkerHello)
        except (OSError, ValueError, msgspec.DecodeError):
            writer.transport.abort()
            return
        connection = WorkerConnection(hello, reader, writer)
        if not await self._bookings.admits(connection):
            connection.close_with(REFUSED)

    async def _serve(
        self,
        order: Order,
        from_round: asyncio.StreamReader,
        to_round: asyncio.StreamWriter,
        link: tuple[asyncio.StreamReader, asyncio.StreamWriter],
    ) -> None:
        key = (order.workspace_name, order.labels, order.sandbox, order.silence)
        booking = self._retrying.pop(key, None) or self._bookings.new(order, is_errand=order.is_errand)
        hung_up = asyncio.create_task(_final_byte(from_round))
        finding = asyncio.create_task(self._worker_for(booking, order, to_round))
        is_done = is_kept = False
        try:
            await asyncio.wait([hung_up, finding], return_when=asyncio.FIRST_COMPLETED)
            if hung_up.done():
                return
            connection = finding.result()
            hello = connection.hello
            who = f"{one_line(hello.worker, 60)} (workflow {booking.call.booking}, attempt {hello.attempt})"
            _tell(to_round, Progress(worker=who))
            if await _relay(connection, *link, hung_up):
                is_done = await hung_up == FINISHED
                if is_done:
                    connection.writer.write(bytes(LENGTH_BYTES))
            else:
                connection.drop()
                link[1].close()
                is_kept = await hung_up == FINISHED and not order.is_errand
        finally:
            finding.cancel()
            hung_up.cancel()
            self._begin(self._keep(booking, key) if is_kept else self._end(booking, is_done=is_done))

    async def _worker_for(self, booking: Booking, order: Order, to_round: asyncio.StreamWriter) -> WorkerConnection:
        bookings = self._bookings
        try:
            await bookings.connect()
            if order.is_errand:
                return await bookings.run_errand(booking, order)
            if not booking.connection:
                await bookings.start(booking)
            while not (connection := await bookings.take(booking, _errand_timeout(order))):
                if not await bookings.pending(booking):
                    raise Transient("its workflow was ended in Temporal. Another will be started.")
                await bookings.check_for_worker(order)
                _tell(to_round, Progress())
        except RPCError as error:
            raise temporal.explain(order.setup.login, error) from None
        return connection

    async def _keep(self, booking: Booking, key: tuple[object, ...]) -> None:
        """The ticket comes back through 3-routed, and then takes the worker that Temporal has found meanwhile."""
        self._retrying[key] = booking
        deadline = time.monotonic() + temporal.silence_of(booking.call)
        while self._retrying.get(key) is booking and self._parents and time.monotonic() < deadline:
            await asyncio.sleep(_POLL_SECONDS)
        if self._retrying.get(key) is booking:
            await self._end(self._retrying.pop(key), is_done=False)

    async def _end(self, booking: Booking, *, is_done: bool) -> None:
        """A worker that is exiting may still write, and must not block because nobody reads."""
        draining = asyncio.create_task(_discard(booking.connection)) if is_done and booking.connection else None
        await self._bookings.end(booking, is_done=is_done)
        if draining and booking.connection:
            draining.cancel()
            booking.connection.drop()


def _tell(to_round: asyncio.StreamWriter, progress: Progress) -> None:
    to_round.write(msgspec.json.encode(progress) + b"\n")


async def _final_byte(from_round: asyncio.StreamReader) -> bytes:
    try:
        return await from_round.read(1)
    except OSError:
        return b""


async def _discard(connection: WorkerConnection) -> None:
    with suppress(OSError):
        while await connection.reader.read(CHUNK):
            pass


async def _relay(
    connection: WorkerConnection,
    reader: asyncio.StreamReader,
    writer: asyncio.StreamWriter,
    hung_up: asyncio.Task[bytes],
) -> bool:
    """Copy bytes both ways until either end leaves. True if the round was the first."""

    async def outward() -> None:
        with suppress(OSError):
            while data := await reader.read(CHUNK):
                connection.writer.write(len(data).to_bytes(LENGTH_BYTES) + data)
                await connection.writer.drain()

    async def inward() -> None:
        with suppress(OSError):
            while data := await connection.reader.read(CHUNK):
                with suppress(OSError):  # the round has left, which does not mean that the worker was lost
                    if not writer.is_closing():
                        writer.write(data)
                        await writer.drain()

    connection.writer.write(GO)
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
    asyncio.new_event_loop().run_until_complete(Hub().run(socket.socket(fileno=0), Path(sys.argv[1])))
    os._exit(0)  # every workflow has ended, and the long polls are not worth waiting for


if __name__ == "__main__":
    main()
