"""Another machine, as the home uses it: the connection, its workspaces, and the objects that they need."""

import os
import socket
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Self

import msgspec

from dropline import git, programs
from dropline.config import Config, tree
from dropline.git import checkout
from dropline.home import Home
from dropline.machines import messages as m
from dropline.machines.kinds import kind_of
from dropline.machines.link import CHUNK, Channel, await_input
from dropline.machines.session import Session, nonsense
from dropline.programs import Ends, Finished, Sink
from dropline.sandbox import bubblewrap
from dropline.sandbox.proxy_socket import MOST_CONNECTIONS
from dropline.sandbox.selection import Unconfined
from dropline.sandbox.workspace import MachineUnavailable, Needs, Workspace
from dropline.util import fs, limits
from dropline.util.errors import DroplineError, Transient
from dropline.util.text import visible

if TYPE_CHECKING:
    from dropline.sandbox.proxy import ModelCalls, Proxy

ACTIVITY = "far-activity"  # in a ticket's log folder; touched whenever its far processes have been busy
_CARRIED = "carried"
_ENDING_SECONDS = 60  # how long after its time a command's end may be reported
_MOST_REF_BYTES = 1_500_000  # a request must fit into one message


class Remote:
    def __init__(self, home: Home, config: Config, name: str, claim: str = "") -> None:
        """`claim` is the name of the workspace under state/workspaces that it will use."""
        self.home, self.config, self.name, self._claim = home, config, name, claim
        self._session: Session | None = None
        self._refusal: MachineUnavailable | None = None
        self._connecting = threading.Lock()

    @property
    def session(self) -> Session:
        with self._connecting:
            if self._refusal:
                raise self._refusal
            try:
                self._session = self._session or Session(self.home, self.config, self.name, self._claim, self._on_life)
            except MachineUnavailable as away:
                self._refusal = away  # so that tidying up does not wait for it all over again
                raise
            return self._session

    def workspace(self, root: Path, needs: Needs) -> Workspace:
        settings = self.config.machines[self.name]
        hide = (*needs.hide, *map(_there, needs.hide), f"{settings.folder}/homes")
        needs = Needs(needs.commands, (*map(_there, needs.read), *settings.read), tuple(dict.fromkeys(hide)), needs.env)
        return RemoteWorkspace(Unconfined(), root, machine=self, needs=needs)

    def is_private(self, path: Path) -> bool:
        secrets = [Path(each).resolve() for each in tree.secret_files(self.config)]
        return path.resolve() in secrets or path.resolve().is_relative_to(self.home.state)

    def close(self) -> None:
        if self._session:
            self._session.close()

    def _on_life(self) -> None:
        with suppress(OSError):
            fs.write(self.home.logs / self._claim.partition(".")[0] / ACTIVITY, b".")


def _there(path: str) -> str:
    """What lies in this user's home folder is looked for in the far user's."""
    return f"~/{Path(path).relative_to(Path.home())}" if Path(path).is_relative_to(Path.home()) else str(path)


def probe(home: Home, config: Config, name: str) -> str:
    """What the machine is, in a few words. Raises `MachineUnavailable`."""
    if own_way := getattr(kind_of(config, name), "probe", None):
        return str(own_way(home, config, name))
    session = Session(home, config, name, "", lambda: None)
    session.close()
    return visible(f"{session.facts.system[:60]}, sandbox {session.facts.sandbox[:20]}")


@dataclass(frozen=True, kw_only=True)
class RemoteWorkspace(Workspace):
    """Its `root` at home holds only what the host writes. The walls are the machine's, so `sandbox` is unused."""

    machine: Remote
    needs: Needs = field(default_factory=Needs)
    carried: Mapping[str, str] = field(default_factory=dict)  # files of the home, and where they are there

    def fill(self, mirror: checkout.ObjectStore, head: str, *, tree: str = "", for_agent: bool = False) -> None:
        session, stamp = self.machine.session, os.urandom(8).hex()
        if for_agent:
            checkout.note_elsewhere(self.root, stamp)
        session.call(m.Clear(f"{self._name}/{checkout.OWN}", False), m.Done)
        for path in sorted(self.root.glob(f"{checkout.OWN}/pack/*")):
            self._put(path, str(path.relative_to(self.root)), 0o644)

        def check_out(*, is_doubted: bool) -> None:
            base = _supply(session, mirror, is_doubted=is_doubted)
            session.call(m.Fill(self._name, mirror.path.name, head, tree, for_agent, stamp, base), m.Done)

        try:
            check_out(is_doubted=False)
        except Transient:
            check_out(is_doubted=True)

    def is_whole(self) -> bool:
        stamp = checkout.stamp_elsewhere(self.root)
        return bool(stamp) and self.machine.session.call(m.IsWhole(self._name, stamp), m.Done).yes

    def clear(self, *, keep_home: bool = False) -> None:
        super().clear(keep_home=keep_home)
        self.machine.session.call(m.Clear(self._name, keep_home), m.Done)

    def with_files(self, files: Sequence[Path]) -> tuple[Self, list[str]]:
        """A script that the operator keeps in the home goes along, and a command that names it finds it."""
        home_root = f"{self.machine.home.root}/"
        named = [Path(word) for argv in self.needs.commands for word in argv if word.startswith(home_root)]
        scripts = [path for path in named if os.path.isfile(path) and not self.machine.is_private(path)]
        carried = {}
        for number, source in enumerate([*files, *scripts]):
            path = f"{_CARRIED}/{number}/{source.name}"
            self._put(source, path, 0o755 if os.access(source, os.X_OK) else 0o644)
            carried[str(source)] = f"{self.machine.session.facts.state}/{self._name}/{path}"
        needs = msgspec.structs.replace(self.needs, read=(*self.needs.read, *map(os.path.dirname, carried.values())))
        return replace(self, needs=needs, carried=carried), [carried[str(file)] for file in files]

    def history_of(self, their_checkout: str) -> list[str]:
        return self.machine.session.call(m.History(their_checkout), m.Ids).ids

    def copy_of(self, their_checkout: str, since: str) -> bytes:
        return self.machine.session.fetch(m.Copy(their_checkout, since), limits.CHANGE_BYTES + limits.KIB) or b""

    def _put(self, source: Path, path: str, mode: int) -> None:
        session = self.machine.session
        with source.open("rb") as file, session.ask(m.Put(self._name, os.fsencode(path), mode)) as channel:
            m.pour_in(channel, file.fileno())
            session.expect(channel, m.Done)

    @property
    def _name(self) -> str:
        return str(self.root.relative_to(self.machine.home.state))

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
        place = Path(facts.state, self._name, part)
        return bubblewrap.Bubblewrap("").inside(part, place) if facts.sandbox == "bubblewrap" else str(place)

    def take(self, name: str, most: int) -> bytes | None:
        return self.machine.session.fetch(m.Take(self._name, name, most), most)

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
            *(self._name, self.needs, self.limits, self.network),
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
                from dropline.sandbox.proxy import Proxy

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
    if (stop := programs.stop_signal.get()) is not None:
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


def _supply(session: Session, mirror: checkout.ObjectStore, *, is_doubted: bool) -> str:
    """Only the remote's branches and tags, since every ticket there can read the cache. Returns the base's tip."""
    files = {}
    for name in ("shallow", checkout.REFS):
        with suppress(FileNotFoundError):
            data = (mirror.path / name).read_bytes()
            files[name] = data[: data.rfind(b"\n", 0, _MOST_REF_BYTES) + 1]
    wanted = list(dict.fromkeys(row.partition(b" ")[0].decode() for row in files.get(checkout.REFS, b"").splitlines()))
    if not wanted:
        raise git.GitError("the mirror has gone")
    with session.ask(m.Objects(mirror.path.name, wanted, files, is_doubted)) as channel:
        there = set(session.expect(channel, m.Ids).ids)
        if lacking := [name for name in wanted if name not in there]:
            asked = "".join(f"{name}\n" for name in there).encode()
            rows = git.word(git.local(mirror.path, "cat-file", "--batch-check=%(objectname)", stdin=asked)).split("\n")
            revisions = [*lacking, *(f"^{row}" for row in rows if row in there)]
            # Through a file, so that the time allowed for git does not depend on the speed of the line.
            with tempfile.TemporaryFile(dir=mirror.path) as pack:
                packed = programs.run(
                    [git.program(), "pack-objects", "-q", "--revs", "--delta-base-offset", "--stdout"],
                    env={**git.ISOLATED, "GIT_DIR": str(mirror.path)},
                    cwd="/",
                    stdin="".join(f"{revision}\n" for revision in revisions).encode(),
                    timeout=1800,
                    apart=True,
                    on_stdout=pack.write,
                    most=1 << 60,
                )
                if not packed.ok:
                    raise git.failure("git pack-objects", packed)
                pack.flush()
                os.lseek(pack.fileno(), 0, os.SEEK_SET)
                m.pour_in(channel, pack.fileno())
        session.expect(channel, m.Done)
    return wanted[0]
