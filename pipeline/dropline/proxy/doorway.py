"""The proxy for one command: it opens before the command starts, and is gone when the command has ended."""

import asyncio
import socket
import threading
from collections.abc import Awaitable, Callable, Sequence
from contextlib import closing, suppress

import h11

from dropline.proxy import tunnel
from dropline.proxy.caller import Caller
from dropline.proxy.threshold import MOST_CONNECTIONS, Threshold

ModelCalls = Callable[[Caller, h11.Request], Awaitable[None]]


class Doorway(Threshold):
    def __init__(self, hosts: Sequence[str], refused: Callable[[str], None], model_calls: ModelCalls | None) -> None:
        super().__init__(has_hosts=bool(hosts))
        self._hosts = hosts
        self._refused = refused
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
        # A request that makes no sense costs only its own connection.
        with suppress(OSError, h11.ProtocolError, ValueError, RecursionError):
            caller = Caller(*await asyncio.open_connection(sock=connection))
            with closing(caller.writer):
                request = await caller.request()
                if not request.target.startswith(b"/"):
                    await tunnel.carry(caller, request, self._hosts, self._refused)
                elif self._model_calls:
                    await self._model_calls(caller, request)
                else:
                    await caller.refuse(404, "this command has no model.")
