"""The proxy for one command: it opens before the command starts, and is gone when the command has ended."""

import asyncio
import socket
import sys
import threading
from collections.abc import Awaitable, Callable, Sequence
from contextlib import closing, suppress
from importlib import resources

import h11

from dropline.proxy import tunnel
from dropline.proxy.caller import Caller

_PORT_MARK = "@DROPLINE_PORT@"  # the port is chosen in the sandbox, and put into the command's words and variables
ADDRESS = f"http://127.0.0.1:{_PORT_MARK}"
_MOST_CONNECTIONS = 128
_INSIDE = resources.files(__package__).joinpath("inside.py").read_text()

ModelCalls = Callable[[Caller, h11.Request], Awaitable[None]]


class Doorway:
    def __init__(self, hosts: Sequence[str], refused: Callable[[str], None], model_calls: ModelCalls | None) -> None:
        self._hosts = hosts
        self._refused = refused
        self._model_calls = model_calls
        self._ours, self._theirs = socket.socketpair()
        self._ours.setblocking(False)
        self.descriptor = self._theirs.fileno()  # the command must inherit it
        self._loop = asyncio.new_event_loop()
        self._serving = self._loop.create_task(self._serve())
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def wrap(self, argv: Sequence[str]) -> list[str]:
        return [sys.executable, "-I", "-S", "-c", _INSIDE, str(self.descriptor), _PORT_MARK, *argv]

    def environment(self) -> dict[str, str]:
        if not self._hosts:
            return {}
        values = {"http_proxy": ADDRESS, "https_proxy": ADDRESS, "no_proxy": "localhost,127.0.0.1,::1"}
        return values | {name.upper(): value for name, value in values.items()} | {"NODE_USE_ENV_PROXY": "1"}

    def close(self) -> None:
        """Returns once the calls that were in flight are cut and metered."""
        self._loop.call_soon_threadsafe(self._serving.cancel)
        self._thread.join()
        for opened in (self._loop, self._ours, self._theirs):
            opened.close()

    def _run(self) -> None:
        with suppress(asyncio.CancelledError):
            self._loop.run_until_complete(self._serving)
        self._loop.run_until_complete(self._loop.shutdown_asyncgens())

    async def _serve(self) -> None:
        handed_over = asyncio.Event()
        self._loop.add_reader(self._ours, handed_over.set)
        await handed_over.wait()
        self._loop.remove_reader(self._ours)
        room = asyncio.Semaphore(_MOST_CONNECTIONS)
        with socket.socket(fileno=socket.recv_fds(self._ours, 1, 1)[1][0]) as listener:
            listener.setblocking(False)
            async with asyncio.TaskGroup() as connections:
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
