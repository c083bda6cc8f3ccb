"""A worker: it takes calls from Temporal, dials the home for each, and gives it a far side.

It has no home and no configuration, and so nothing to push or send with. What it tells Temporal is in this file.
"""

import asyncio
import logging
import os
import signal
import ssl
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import timedelta

import msgspec
from temporalio import activity
from temporalio.client import Client
from temporalio.exceptions import ApplicationError
from temporalio.service import RPCError
from temporalio.worker import (
    CustomSlotSupplier,
    FixedSizeSlotSupplier,
    PollerBehaviorSimpleMaximum,
    SlotMarkUsedContext,
    SlotPermit,
    SlotReleaseContext,
    SlotReserveContext,
    Worker,
    WorkerTuner,
)

from dropline import git
from dropline.config.features import Address
from dropline.fleet import temporal
from dropline.fleet.calls import ACTIVITY, DISMISSED, GO, LENGTH_BYTES, Call, WorkerHello, queue_of, served_by, version
from dropline.fleet.credentials import Login
from dropline.fleet.tls import HOME_NAME, Identity
from dropline.machines.protocol import CHUNK
from dropline.sandbox.selection import open_sandbox
from dropline.util.errors import DroplineError, Transient

_ERRANDS = 8  # probes and checks of merges, of which a home has about one at a time
_EXIT_SECONDS = 20  # for a far side to end its processes
_RECONNECT_SECONDS = 2


class Capacity:
    """One limit for all the queues that a worker polls.

    A poll cannot be taken back, and a slot that is held for one queue's poll would starve the others. So every queue is
    polled while there is room, and a call that arrives after the last slot was taken is handed back to Temporal.
    """

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.taken: Counter[str] = Counter()  # by queue
        self.freed = asyncio.Event()

    @property
    def is_full(self) -> bool:
        return self.taken.total() >= self.limit

    @contextmanager
    def occupy(self, queue: str) -> Iterator[None]:
        self.taken[queue] += 1
        try:
            yield
        finally:
            self.taken[queue] -= 1
            self.freed.set()

    def tuner(self, queue: str) -> WorkerTuner:
        unused = FixedSizeSlotSupplier(2)
        return WorkerTuner.create_composite(
            activity_supplier=_Slots(self, queue),
            workflow_supplier=unused,
            local_activity_supplier=unused,
            nexus_supplier=unused,
        )


class _Slots(CustomSlotSupplier):
    def __init__(self, shared: Capacity, queue: str) -> None:
        self._capacity, self._queue, self._loop = shared, queue, asyncio.get_running_loop()
        self._held = 0  # for this queue's poll, and for its calls

    async def reserve_slot(self, ctx: SlotReserveContext) -> SlotPermit:
        shared = self._capacity
        while self._held + shared.taken.total() - shared.taken[self._queue] >= shared.limit:
            shared.freed.clear()
            await shared.freed.wait()
        self._held += 1
        return SlotPermit()

    def try_reserve_slot(self, ctx: SlotReserveContext) -> SlotPermit | None:
        return None

    def mark_slot_used(self, ctx: SlotMarkUsedContext) -> None:
        pass

    def release_slot(self, ctx: SlotReleaseContext) -> None:
        with suppress(RuntimeError):  # the loop has closed; this is another thread
            self._loop.call_soon_threadsafe(self._release)

    def _release(self) -> None:
        self._held -= 1
        self._capacity.freed.set()


@dataclass
class FleetWorker:
    name: str
    identity: Identity
    login: Login
    labels: Sequence[str]
    capacity: int
    drain: float
    env: Mapping[str, str]  # for the far side
    secret_files: Sequence[str]
    say: Callable[[str], None]
    _tested: set[str] = field(default_factory=set)
    _complaint: str = ""

    def run(self) -> None:
        """Until SIGTERM or SIGINT."""
        logging.getLogger("temporalio.activity").setLevel(logging.ERROR)  # it warns of each call that is handed back
        self._version = version()
        with suppress(asyncio.CancelledError):
            asyncio.run(self._run())

    async def _run(self) -> None:
        main, loop = asyncio.current_task(), asyncio.get_running_loop()
        assert main
        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, main.cancel)
        self._capacity = Capacity(self.capacity)
        client = await self._connect()
        workers = [
            self._poller(client, some, is_errand) for some in served_by(self.labels) for is_errand in (False, True)
        ]
        running = [asyncio.create_task(worker.run()) for worker in workers]
        labels = ", ".join(sorted(set(self.labels)))
        try:
            await self._wait_until_listed(client)
            self.say(f"{self.name} serves the fleet {self.identity.fleet}: labels {labels}; capacity {self.capacity}.")
            ended, _ = await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)
            fault = ended.pop().exception() or RuntimeError()
            raise temporal.explain(self.login, fault.__cause__ or fault)
        finally:
            for number in (signal.SIGTERM, signal.SIGINT):  # a second one ends it at once, and its far sides follow
                loop.remove_signal_handler(number)
                signal.signal(number, signal.SIG_DFL)
            leaving = [asyncio.create_task(worker.shutdown()) for worker in workers]
            await asyncio.wait(leaving, timeout=self.drain + _EXIT_SECONDS)

    async def _connect(self) -> Client:
        while True:
            try:
                return await temporal.connect(self.login, self.name)
            except Transient as error:
                self._complain(f"{error} Waiting for it.")
            await asyncio.sleep(_RECONNECT_SECONDS)

    async def _wait_until_listed(self, client: Client) -> None:
        """So that a home which starts as soon as the worker reports ready can find it."""
        with suppress(RPCError, TimeoutError):
            async with asyncio.timeout(temporal.RPC_SECONDS):
                for some in served_by(self.labels):
                    while not await temporal.is_polled(client, queue_of(self.identity.fleet, some, is_errand=True)):
                        await asyncio.sleep(0.05)

    def _complain(self, text: str) -> None:
        if text != self._complaint:
            self.say(text)
        self._complaint = text

    def _poller(self, client: Client, labels: Sequence[str], is_errand: bool) -> Worker:
        queue = queue_of(self.identity.fleet, labels, is_errand=is_errand)
        return Worker(
            client,
            task_queue=queue,
            activities=[self.run_errand if is_errand else self.run_round],
            tuner=None if is_errand else self._capacity.tuner(queue),
            max_concurrent_activities=_ERRANDS if is_errand else None,
            activity_task_poller_behavior=PollerBehaviorSimpleMaximum(1),
            max_heartbeat_throttle_interval=timedelta(seconds=temporal.BEAT_SECONDS),
            graceful_shutdown_timeout=timedelta(seconds=self.drain),
        )

    @activity.defn(name=ACTIVITY)
    async def run_round(self, call: Call) -> None:
        if self._capacity.is_full:
            raise ApplicationError(f"the worker {self.name} is full.", next_retry_delay=timedelta(milliseconds=10))
        with self._capacity.occupy(call.queue):
            self.say(f"{call.booking}: taken, as attempt {activity.info().attempt}.")
            try:
                await self.run_errand(call)
            except (ApplicationError, asyncio.CancelledError):
                self.say(f"{call.booking}: ended early.")
                raise
            self.say(f"{call.booking}: done.")

    @activity.defn(name=ACTIVITY)
    async def run_errand(self, call: Call) -> None:
        beating = asyncio.create_task(_send_heartbeats())
        try:
            await self._check_fitness(call)
            await self._serve(call)
            self._complaint = ""
        except DroplineError as error:
            why = f"the worker {self.name} {error}"
            self._complain(why)
            raise ApplicationError(why, non_retryable=not isinstance(error, Transient)) from None
        finally:
            beating.cancel()

    async def _check_fitness(self, call: Call) -> None:
        """Before it dials, so that Temporal can give the call to a worker that is fit."""
        if call.version != self._version:
            versions = f"{self._version} there, {call.version} at home"
            raise Transient(f"has another version of Dropline ({versions}). Install the home's there, and restart it.")
        if call.sandbox not in self._tested:
            try:
                git.program()
                await asyncio.to_thread(open_sandbox, call.sandbox)
            except DroplineError as error:
                why = str(error).replace("in dropline.yaml", "on its machine in dropline.yaml")
                raise Transient(f"is not ready: {why}") from None
            self._tested.add(call.sandbox)

    async def _serve(self, call: Call) -> None:
        reader, writer = await self._dial(call)
        try:
            writer.write(msgspec.json.encode(WorkerHello(call.booking, activity.info().attempt, self.name)) + b"\n")
            # After a cut, the home holds this call until the ticket is back.
            answer = await asyncio.wait_for(reader.readexactly(1), 2 * temporal.silence_of(call))
            if answer == GO:
                await self._run_far_side(reader, writer)
            elif answer != DISMISSED:
                raise DroplineError("was turned away, as the home no longer waits for this attempt.")
        except (OSError, EOFError):
            raise Transient("lost its connection to the home.") from None
        finally:
            writer.transport.abort()

    async def _dial(self, call: Call) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        home = Address(call.host, call.port)
        try:
            async with asyncio.timeout(max(call.silence / 4, 2)):  # soon enough for the home to learn why it failed
                return await asyncio.open_connection(*home, ssl=self.identity.context, server_hostname=HOME_NAME)
        except ssl.SSLError:
            raise Transient(f"found something else than its home at {home}. Check fleet.advertise.") from None
        except (OSError, ValueError):
            fix = "Check fleet.listen, fleet.advertise and the firewall."
            raise Transient(f"cannot reach the home at {home}. {fix}") from None

    async def _run_far_side(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """Returns when the home says that it is done."""
        pipe, argv = asyncio.subprocess.PIPE, [sys.executable, "-I", "-m", "dropline.machines.far", *self.secret_files]
        far = await asyncio.create_subprocess_exec(
            *argv, stdin=pipe, stdout=pipe, env=self.env, cwd=os.sep, start_new_session=True
        )
        assert far.stdin
        assert far.stdout
        answering = asyncio.create_task(_send_home(far.stdout, writer))
        try:
            while length := int.from_bytes(await reader.readexactly(LENGTH_BYTES)):
                far.stdin.write(await reader.readexactly(length))
                await far.stdin.drain()
        finally:
            far.stdin.close()  # at which it ends its processes
            try:
                await asyncio.wait_for(far.wait(), _EXIT_SECONDS)
            except TimeoutError:
                far.kill()
            answering.cancel()


async def _send_home(far: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    while data := await far.read(CHUNK):
        with suppress(OSError):  # read on, or the far side could not be waited for
            if not writer.is_closing():
                writer.write(data)
                await writer.drain()
    writer.transport.abort()


async def _send_heartbeats() -> None:
    while True:
        activity.heartbeat()
        await asyncio.sleep(temporal.BEAT_SECONDS / 2)
