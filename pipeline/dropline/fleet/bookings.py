"""At home: one workflow for each wish for a worker, and the workers that come for it."""

import asyncio
import logging
import os
import socket
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import timedelta

from temporalio.api.workflow.v1 import PendingActivityInfo
from temporalio.client import Client, WorkflowFailureError
from temporalio.service import RPCError
from temporalio.worker import Worker

from dropline.config.features import Address
from dropline.fleet import temporal
from dropline.fleet.calls import DISMISSED, Call, Knock, Order, Setup, queue_of
from dropline.util.errors import Transient
from dropline.util.text import one_line

_RPC = timedelta(seconds=temporal.RPC_SECONDS)
_log = logging.getLogger(__name__)


@dataclass
class Visitor:
    """A worker that has shown its pass."""

    knock: Knock
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter

    def send_away(self, word: bytes) -> None:
        self.writer.write(word)
        self.writer.close()

    def drop(self) -> None:
        self.writer.transport.abort()


@dataclass
class Booking:
    call: Call
    visitor: Visitor | None = None  # of the newest attempt
    has_come: asyncio.Event = field(default_factory=asyncio.Event)  # and has not been taken yet


def patience_of(order: Order) -> float:
    """How long a worker that is there can take to come for an errand."""
    return max(order.silence / 3, 3)


class Bookings:
    """Its methods raise `RPCError` and `DroplineError`."""

    def __init__(self, setup: Setup, fleet: str, address: Address) -> None:
        self.open: dict[str, Booking] = {}
        self._setup, self._fleet, self._address = setup, fleet, address
        self._queue = f"dropline/{fleet}/homes/{setup.home}"
        self._client: Client | None = None
        self._connecting: asyncio.Task[None] | None = None
        self._chores: set[asyncio.Task[None]] = set()
        self._roll_calls: dict[Call, asyncio.Task[None]] = {}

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
        self._chores = {asyncio.create_task(self._run(worker)), asyncio.create_task(self._cancel_leftovers())}

    async def _run(self, worker: Worker) -> None:
        try:
            await worker.run()
        except Exception:
            _log.exception("Temporal ended the home's polling")
            self._client = None

    async def _cancel_leftovers(self) -> None:
        """Those of a switchboard that was killed, here or where the home was before."""
        with suppress(RPCError):
            async for found in self.client.list_workflows(f"TaskQueue='{self._queue}' AND ExecutionStatus='Running'"):
                if found.id not in self.open:
                    await self._cancel(found.id)

    def _call(self, order: Order, booking: str, *, is_errand: bool) -> Call:
        queue, (host, port) = queue_of(self._fleet, order.labels, is_errand=is_errand), self._address
        return Call(booking, queue, host, port or 0, self._setup.version, order.sandbox, order.silence)

    def new(self, order: Order, *, is_errand: bool) -> Booking:
        name = f"dropline-{order.claim or 'probe'}-{os.urandom(6).hex()}"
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
        return None if found.close_time else next(iter(found.raw_description.pending_activities), PendingActivityInfo())

    async def admits(self, visitor: Visitor) -> bool:
        """Only Temporal's newest attempt is let in, and it puts out the one before."""
        if not (booking := self.open.get(visitor.knock.booking)):
            return False
        with suppress(RPCError):  # the order of their numbers must then do
            if not (pending := await self.pending(booking)) or visitor.knock.attempt < pending.attempt:
                return False
        before = booking.visitor
        if visitor.knock.booking not in self.open or (before and visitor.knock.attempt <= before.knock.attempt):
            return False
        if before:
            before.drop()
        booking.visitor = visitor
        booking.has_come.set()
        return True

    async def take(self, booking: Booking, seconds: float) -> Visitor | None:
        with suppress(TimeoutError):
            await asyncio.wait_for(booking.has_come.wait(), seconds)
        if not booking.has_come.is_set():
            return None
        booking.has_come.clear()
        return booking.visitor

    async def run_errand(self, booking: Booking, order: Order) -> Visitor:
        """Errands wait for no slot, so if no worker comes, none is fit for the work."""
        labels = sorted(set(order.labels))
        nobody = (
            f"no worker of the fleet {self._fleet} has the label{'s' * (len(labels) > 1)} {' and '.join(labels)}. "
            f"Start one with `dropline worker --pass FILE --label {' --label '.join(labels)}`."
        )
        if not await temporal.is_polled(self.client, booking.call.queue):
            raise Transient(nobody)
        await self.start(booking)
        if visitor := await self.take(booking, patience_of(order)):
            return visitor
        pending = await self.pending(booking)
        was_declined = pending and pending.last_failure.HasField("application_failure_info")
        raise Transient(one_line(pending.last_failure.message, 800) if pending and was_declined else nobody)

    async def call_the_roll(self, order: Order) -> None:
        """Raises unless a worker is fit for the order, however busy. Rounds that wait together ask together."""
        kind = self._call(order, "", is_errand=True)
        if kind not in self._roll_calls or self._roll_calls[kind].done():
            self._roll_calls[kind] = asyncio.create_task(self._call_the_roll(order))
        await asyncio.shield(self._roll_calls[kind])

    async def _call_the_roll(self, order: Order) -> None:
        booking, visitor = self.new(order, is_errand=True), None
        try:
            visitor = await self.run_errand(booking, order)
            visitor.send_away(DISMISSED)
        finally:
            await self.end(booking, is_done=bool(visitor))

    async def end(self, booking: Booking, *, is_done: bool) -> None:
        """From here on no worker is let in for it, whether or not Temporal can be told."""
        del self.open[booking.call.booking]
        if not (is_done and await self._has_closed(booking.call.booking)):
            if booking.visitor:
                booking.visitor.drop()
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
