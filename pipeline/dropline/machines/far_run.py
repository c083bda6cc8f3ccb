"""Commands on the far side. Their input, their output and their connections to the proxy go over the link."""

import itertools
import os
import socket
import threading
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from pathlib import Path

from msgspec import structs

from dropline import programs
from dropline.machines import messages as m
from dropline.machines.link import Broken, Channel, Link, await_input
from dropline.sandbox.base import Sandbox
from dropline.sandbox.proxy_socket import MOST_CONNECTIONS, ProxySocket
from dropline.sandbox.workspace import Workspace

_ACTIVITY_SECONDS = 1.0
_LOOK_SECONDS = 15
_MOST_LOOKED_AT = 200_000  # files


class Commands:
    def __init__(self, hidden: Sequence[str]) -> None:
        self._hidden = hidden
        self._knocking: dict[int, tuple[socket.socket, threading.Semaphore]] = {}
        self._numbers = itertools.count()

    def run(self, channel: Channel, request: m.Run, sandbox: Sandbox, root: Path) -> m.Exit:
        needs = structs.replace(request.needs, hide=(*request.needs.hide, *self._hidden))
        workspace = replace(Workspace.here(sandbox, root, needs), network=request.network, limits=request.limits)
        argv = list(map(os.fsdecode, request.argv))
        env = {name: os.fsdecode(value) for name, value in request.env.items()}
        with ExitStack() as stack:
            stop, stopper = os.pipe()
            stack.callback(os.close, stop)
            channel.when_cancelled(lambda: os.close(stopper))
            programs.stop_signal.set(stop)
            stdin: bytes | int = b""
            if request.has_input:
                stdin, feeding = os.pipe()
                stack.callback(os.close, stdin)
                threading.Thread(target=_feed, args=(channel, feeding), daemon=True).start()
            if request.has_proxy:
                door = ProxySocket(has_hosts=request.has_hosts)
                threading.Thread(target=self._let_in, args=(channel, door, os.dup(stop)), daemon=True).start()
                argv, env, workspace = (
                    door.wrap(argv),
                    env | door.environment(),
                    replace(workspace, hold=(door.descriptor,)),
                )
            finished = workspace.run(
                argv,
                timeout=request.timeout,
                stdin=stdin,
                writable=request.writable,
                env=env,
                extra_part=request.extra_part,
                apart=request.apart,
                on_stdout=lambda chunk: m.send_data(channel, chunk),
                on_stderr=lambda chunk: m.send_data(channel, chunk, is_error=True),
                most=request.most,
            )
        return m.Exit(finished.exit_code, finished.cut, by_limit=finished.limits is not None)

    def _let_in(self, channel: Channel, door: ProxySocket, stop: int) -> None:
        room, numbers = threading.Semaphore(MOST_CONNECTIONS), []
        with ExitStack() as stack, closing(door), suppress(OSError, IndexError):
            stack.callback(os.close, stop)
            listener = stack.enter_context(door.listener()) if await_input(door.ours.fileno(), stop) else None
            while listener and await_input(listener.fileno(), stop):
                if not room.acquire(timeout=0.1):
                    continue
                try:
                    connection, _ = listener.accept()
                except (BlockingIOError, ConnectionError):
                    room.release()
                    continue
                connection.setblocking(True)
                numbers.append(number := next(self._numbers))
                self._knocking[number] = connection, room
                m.send(channel, m.Knock(number))
        for number in numbers:
            if unanswered := self._knocking.pop(number, None):
                unanswered[0].close()

    def connect(self, channel: Channel, number: int) -> None:
        if waiting := self._knocking.pop(number, None):
            m.splice(channel, waiting[0])
            waiting[1].release()

    def report_activity(self, channel: Channel, root: Path, link: Link) -> None:
        """Until the link ends. The home cannot see these processes, and must tell a quiet build from a hung one."""
        before, busy_at, looked_at = 0, time.time(), time.time()
        while not link.wait(_ACTIVITY_SECONDS):
            is_busy, before = (now := programs.ticks_below(os.getpid())) not in (before, 0), now
            if not is_busy and time.time() > max(busy_at, looked_at) + _LOOK_SECONDS:
                is_busy, looked_at = _has_changed(root, busy_at), time.time()
            if is_busy:
                busy_at = time.time()
                m.send(channel, m.Busy())


def _has_changed(root: Path, since: float) -> bool:
    """A download may take too little processor time to be counted."""
    paths = (f"{folder}/{name}" for folder, _, names in os.walk(root) for name in ("", *names))
    with suppress(OSError, RecursionError):
        return any(os.lstat(path).st_ctime > since for path in itertools.islice(paths, _MOST_LOOKED_AT))
    return False


def _feed(channel: Channel, descriptor: int) -> None:
    with suppress(OSError, Broken):
        m.pour_out(channel, descriptor)
    os.close(descriptor)
