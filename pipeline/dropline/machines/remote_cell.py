"""A cell on another machine. Its commands run there, and their output is counted and kept here."""

import os
import socket
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from dropline import limits
from dropline.errors import DroplineError
from dropline.machines import messages as m
from dropline.machines.link import CHUNK, Channel, await_input
from dropline.machines.session import Session, nonsense
from dropline.proxy.proxy_socket import MOST_CONNECTIONS
from dropline.workspace import bubblewrap, process
from dropline.workspace.cell import Cell
from dropline.workspace.machine import Needs
from dropline.workspace.process import Ends, Finished, Sink

if TYPE_CHECKING:
    from dropline.machines.remote import Remote
    from dropline.proxy.proxy import ModelCalls, Proxy

_ENDING_SECONDS = 60  # how long after its time a command's end may be reported


@dataclass(frozen=True, kw_only=True)
class RemoteCell(Cell):
    """Its `root` at home holds only what the host writes. The walls are the machine's, so `sandbox` is unused."""

    machine: "Remote"
    needs: Needs = field(default_factory=Needs)
    carried: Mapping[str, str] = field(default_factory=dict)  # files of the home, and where they are there

    @property
    def python(self) -> str:
        return self.machine.session.facts.python

    @property
    def git(self) -> str:
        return self.machine.session.facts.git

    @property
    def is_confined(self) -> bool:
        return self.machine.config.machines[self.machine.name].sandbox != "none"

    def inside(self, part: str) -> str:
        facts = self.machine.session.facts
        place = Path(facts.state, self.machine.name_of(self.root), part)
        return bubblewrap.Bubblewrap("").inside(part, place) if facts.sandbox == "bubblewrap" else str(place)

    def take(self, name: str, most: int) -> bytes | None:
        return self.machine.session.fetch(m.Take(self.machine.name_of(self.root), name, most), most)

    def run(
        self,
        argv: Sequence[str],
        *,
        timeout: float,
        stdin: bytes | int = b"",
        writable: bool = True,
        env: Mapping[str, str] | None = None,
        extra_part: str | None = None,
        apart: bool = False,
        on_stdout: Sink | None = None,
        on_stderr: Sink | None = None,
        most: int = limits.OUTPUT_BYTES,
        model_calls: "ModelCalls | None" = None,
    ) -> Finished:
        session, started, hosts = self.machine.session, time.monotonic(), self.hosts_for(extra_part)
        request = m.Run(
            *(self.machine.name_of(self.root), self.needs, self.limits, self.network),
            argv=[os.fsencode(self.carried.get(word, word)) for word in argv],
            env={name: os.fsencode(value) for name, value in {**self.env, **(env or {})}.items()},
            timeout=float(timeout),
            writable=writable,
            extra_part=extra_part,
            apart=apart,
            most=most,
            has_input=stdin != b"",
            has_hosts=bool(hosts),
            has_proxy=bool(hosts or model_calls),
        )
        streams = [(Ends(limits.OUTPUT_KEPT_BYTES), sink) for sink in (on_stdout, on_stderr)]
        # The far side stops reading a little after the limit, as this one would.
        room = (self.limits.output_mb * limits.MIB if most == limits.OUTPUT_BYTES else most) + limits.MIB
        deadline = started + max(timeout, 0) + _ENDING_SECONDS
        with ExitStack() as stack:
            connections = None
            if request.has_proxy:
                from dropline.proxy.proxy import Proxy

                doorway = stack.enter_context(closing(Proxy(hosts, self.on_refusal, model_calls)))
                connections = _Connections(session, doorway)
            channel = stack.enter_context(session.ask(request))
            stack.enter_context(_attended(channel, stdin))
            while not isinstance(message := session.next(channel, deadline), m.Exit):
                if isinstance(message, m.Knock) and connections:
                    connections.answer(message.number)
                    continue
                if not isinstance(message, m.Data):
                    raise nonsense("it answered out of turn")
                if (room := room - len(message.data)) < 0:
                    raise nonsense("it sent more than a command may print")
                ends, sink = streams[message.is_error]
                ends.add(message.data)
                try:
                    if sink:
                        sink(message.data)
                except BaseException:
                    _end(session, channel)
                    raise
        by_limit = self.limits if message.by_limit and message.cut in ("memory", "processes", "output") else None
        out, err = (ends.value() for ends, _ in streams)
        return Finished(message.code, out, err, message.cut, time.monotonic() - started, by_limit)


class _Connections:
    """Each connection that the command makes there is given to the proxy here."""

    def __init__(self, session: Session, doorway: "Proxy") -> None:
        self._session, self._doorway = session, doorway
        self._room = threading.Semaphore(2 * MOST_CONNECTIONS)

    def answer(self, number: int) -> None:
        if not self._room.acquire(timeout=10):
            raise nonsense("it opened too many connections")
        ours, theirs = socket.socketpair()
        self._doorway.adopt(theirs)
        threading.Thread(target=self._carry, args=(number, ours), daemon=True).start()

    def _carry(self, number: int, connection: socket.socket) -> None:
        with connection, suppress(DroplineError), self._session.ask(m.Connect(number)) as channel:
            m.splice(channel, connection)
        self._room.release()


def _end(session: Session, channel: Channel) -> None:
    """Return only once the command's processes are gone, as a local run does."""
    channel.cancel()
    deadline = time.monotonic() + _ENDING_SECONDS
    while not isinstance(session.next(channel, deadline), m.Exit):
        pass


@contextmanager
def _attended(channel: Channel, stdin: bytes | int) -> Iterator[None]:
    """Pass on the caller's input and its signal to stop, from threads that are gone before their descriptors are."""
    over, ender = os.pipe()

    def feed() -> None:
        if isinstance(stdin, bytes):
            m.send_data(channel, stdin)
        else:
            while await_input(stdin, over) and (data := os.read(stdin, CHUNK)) and m.send_data(channel, data):
                pass
        m.send(channel, m.Data(b""))

    jobs: list[Callable[[], object]] = [feed] if stdin != b"" else []
    if (stop := process.stop_signal.get()) is not None:
        jobs.append(lambda: channel.cancel() if await_input(stop, over) else None)
    threads = [threading.Thread(target=job, daemon=True) for job in jobs]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        os.close(ender)
        channel.close()
        for thread in threads:
            thread.join()
        os.close(over)
