"""Another machine, as the home uses it. It connects when it is first needed."""

import os
import select
import socket
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from dropline import fs, limits
from dropline.config import Config
from dropline.errors import DroplineError, Transient
from dropline.home import Home
from dropline.machines import messages as m
from dropline.machines import packs
from dropline.machines.link import CHUNK, Channel
from dropline.machines.session import Session, nonsense
from dropline.proxy.threshold import MOST_CONNECTIONS
from dropline.workspace import bubblewrap, checkout, local, process
from dropline.workspace.cell import Cell
from dropline.workspace.machine import Needs
from dropline.workspace.mirror import Mirror
from dropline.workspace.process import Ends, Finished, Sink
from dropline.workspace.sandbox import Unconfined

if TYPE_CHECKING:
    from dropline.proxy.doorway import Doorway, ModelCalls

ACTIVITY = "far-activity"  # in a ticket's log folder; touched whenever its far processes have been busy
_ENDING_SECONDS = 60  # how long after its time a command's end may be reported


class Remote:
    def __init__(self, home: Home, config: Config, name: str, claim: str = "") -> None:
        """`claim` is the name of the workspace under state/workspaces that it will use."""
        self.home, self.config, self.name, self._claim = home, config, name, claim
        self._session: Session | None = None
        self._connecting = threading.Lock()

    @property
    def session(self) -> Session:
        with self._connecting:
            self._session = self._session or Session(self.home, self.config, self.name, self._claim, self._note_life)
            return self._session

    def name_of(self, root: Path) -> str:
        return str(root.relative_to(self.home.state))

    def cell(self, root: Path, mirror: Mirror, needs: Needs) -> Cell:
        # What the config anchored in this user's home folder is looked for in the far user's.
        read = [Path(path) for path in needs.read]
        there = [f"~/{p.relative_to(Path.home())}" if p.is_relative_to(Path.home()) else str(p) for p in read]
        needs = Needs(needs.commands, (*there, *self.config.machines[self.name].read), needs.env)
        return RemoteCell(Unconfined(), root, machine=self, cache=mirror.path.name, needs=needs)

    def fill(self, root: Path, mirror: Mirror, head: str, *, tree: str = "", for_agent: bool = False) -> None:
        stamp = os.urandom(8).hex()
        if for_agent:
            checkout.note_elsewhere(root, stamp)
        request = m.Fill(self.name_of(root), mirror.path.name, head, tree, for_agent, stamp)
        packs.supply(self.session, mirror, [head, tree or head], afresh=False)
        try:
            self.session.call(request, m.Done)
        except Transient:  # its cache may be damaged
            packs.supply(self.session, mirror, [head, tree or head], afresh=True)
            self.session.call(request, m.Done)

    def is_whole(self, root: Path) -> bool:
        stamp = checkout.stamp_elsewhere(root)
        return bool(stamp) and self.session.call(m.IsWhole(self.name_of(root), stamp), m.Done).yes

    def clear(self, root: Path, *, keep_home: bool = False) -> None:
        local.clear(root, keep_home=keep_home)
        self.session.call(m.Clear(self.name_of(root), keep_home), m.Done)

    def put(self, root: Path, path: str, source: Path) -> None:
        with source.open("rb") as file:
            mode = 0o755 if os.access(source, os.X_OK) else 0o644
            with self.session.ask(m.Put(self.name_of(root), os.fsencode(path), mode)) as channel:
                m.pour_in(channel, file.fileno())
                self.session.expect(channel, m.Done)

    def history_of(self, checkout: str) -> list[str]:
        return self.session.call(m.History(checkout), m.Ids).ids

    def copy_of(self, checkout: str, since: str) -> bytes:
        return self.session.fetch(m.Copy(checkout, since), limits.CHANGE_BYTES + limits.KIB) or b""

    def close(self) -> None:
        if self._session:
            self._session.close()

    def _note_life(self) -> None:
        with suppress(OSError):
            fs.write(self.home.logs / self._claim.partition(".")[0] / ACTIVITY, b".")


@dataclass(frozen=True, kw_only=True)
class RemoteCell(Cell):
    """Its `root` at home holds only what the host writes. The walls are the machine's, so `sandbox` is unused."""

    machine: Remote
    cache: str
    needs: Needs = field(default_factory=Needs)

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
            *(self.machine.name_of(self.root), self.cache, self.needs, self.limits, self.network),
            argv=list(map(os.fsencode, argv)),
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
                from dropline.proxy.doorway import Doorway

                doorway = stack.enter_context(closing(Doorway(hosts, self.on_refusal, model_calls)))
                connections = _Connections(session, doorway)
            channel = stack.enter_context(session.ask(request))
            stack.enter_context(_attended(channel, stdin))
            while not isinstance(message := session.next(channel, deadline), m.Exit):
                if isinstance(message, m.Knock) and connections:
                    connections.answer(message.number)
                    continue
                if not isinstance(message, m.Data) or (room := room - len(message.data)) < 0:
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

    def __init__(self, session: Session, doorway: "Doorway") -> None:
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

    def comes(descriptor: int) -> bool:
        poll = select.poll()
        for each in (descriptor, over):
            poll.register(each, select.POLLIN)
        return over not in dict(poll.poll())

    def feed() -> None:
        if isinstance(stdin, bytes):
            m.send_data(channel, stdin)
        else:
            while comes(stdin) and (data := os.read(stdin, CHUNK)) and m.send_data(channel, data):
                pass
        m.send(channel, m.Data(b""))

    jobs: list[Callable[[], object]] = [feed] if stdin != b"" else []
    if (stop := process.stop_signal.get()) is not None:
        jobs.append(lambda: channel.cancel() if comes(stop) else None)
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
