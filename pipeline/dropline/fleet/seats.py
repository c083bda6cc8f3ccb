"""One capacity for all the queues that a worker polls.

A poll cannot be taken back, and a slot that is held for one queue's poll would starve the others. So every queue is
polled while there is room, and a call that arrives after the last seat was taken is handed back to Temporal.
"""

import asyncio
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from temporalio.worker import (
    CustomSlotSupplier,
    FixedSizeSlotSupplier,
    SlotMarkUsedContext,
    SlotPermit,
    SlotReleaseContext,
    SlotReserveContext,
    WorkerTuner,
)


class Seats:
    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.taken: Counter[str] = Counter()  # by queue
        self.freed = asyncio.Event()

    @property
    def is_full(self) -> bool:
        return self.taken.total() >= self.capacity

    @contextmanager
    def one(self, queue: str) -> Iterator[None]:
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
    def __init__(self, seats: Seats, queue: str) -> None:
        self._seats, self._queue, self._loop = seats, queue, asyncio.get_running_loop()
        self._held = 0  # for this queue's poll, and for its calls

    async def reserve_slot(self, ctx: SlotReserveContext) -> SlotPermit:
        seats = self._seats
        while self._held + seats.taken.total() - seats.taken[self._queue] >= seats.capacity:
            seats.freed.clear()
            await seats.freed.wait()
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
        self._seats.freed.set()
