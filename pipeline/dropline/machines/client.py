"""Another machine, as the home uses it: the connection, its workspaces, and the objects that they need."""

import json
import os
import socket
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self, TypeVar

import msgspec

from dropline import git, programs
from dropline.config import Config, tree
from dropline.config.core import MACHINE_NAME
from dropline.git import checkout, pruning
from dropline.home import Home
from dropline.machines import protocol
from dropline.machines.protocol import CHUNK, Channel, Link, LinkBroken, await_input
from dropline.machines.transports import read_greeting, transport_of
from dropline.programs import Ends, Finished, Sink
from dropline.sandbox import bubblewrap
from dropline.sandbox.layers import Made, Retention
from dropline.sandbox.proxy import ModelCalls, Proxy
from dropline.sandbox.proxy_socket import MOST_CONNECTIONS
from dropline.sandbox.selection import Unconfined
from dropline.sandbox.workspace import MachineUnavailable, Needs, Workspace
from dropline.util import fs, limits
from dropline.util.errors import DroplineError, Transient
from dropline.util.text import ends_of, visible

Answer = TypeVar("Answer", bound=protocol.Message)
_STARTING_SECONDS = 30
_HELLO_SECONDS = 120
_CALL_SECONDS = 1800
ACTIVITY = "far-activity"  # in a ticket's log folder; touched whenever its far processes have been busy
_UPLOADS = "carried"
_ENDING_SECONDS = 60  # how long after its time a command's end may be reported
_MOST_REF_BYTES = 1_500_000  # a request must fit into one message


class Session:
    """The home's end of a link. Whatever arrives is checked for its shape, its size and its time.

    Raises `MachineUnavailable` unless the machine is ready for work.
    """

    def __init__(
        self, home: Home, config: Config, name: str, workspace_name: str, on_activity: Callable[[], object]
    ) -> None:
        self.name = name
        settings, transport = config.machines[name], transport_of(config, name)
        self._closing = threading.Lock()
        self._stream = transport.dial(home, config, name, workspace_name)
        version = read_greeting(self._stream, settings.silence + _STARTING_SECONDS)
        if version != protocol.version():
            why = self._stream.close() or "it is offline (it did not answer)."
            if version is not None:
                fix = transport.upgrade_hint.format(name=name)
                why = f"it has another version of Dropline ({version} there, {protocol.version()} here). {fix}"
            raise MachineUnavailable(f"machine {name}: {why}")
        self._link = Link(self._stream.reading, self._stream.writing, float(settings.silence))
        wanted = list(filter(MACHINE_NAME.fullmatch, os.listdir(home.workspaces))) if home.workspaces.exists() else []
        hello = protocol.Hello(
            settings.folder, home_id(home), workspace_name, wanted, settings.sandbox, float(settings.silence)
        )
        try:
            with self._mapping_errors():
                channel = self._link.open()
                protocol.send(channel, hello)
                self.info = self.expect(channel, protocol.MachineInfo, _HELLO_SECONDS)
        except DroplineError as error:
            self.close()
            why = str(error).replace("in dropline.yaml", f"under machines.{name} in dropline.yaml")
            raise MachineUnavailable(why) from None
        threading.Thread(target=_watch_activity, args=(channel, on_activity), daemon=True).start()

    @contextmanager
    def ask(self, request: protocol.Request) -> Iterator[Channel]:
        with self._mapping_errors(), self._link.open() as channel:
            # A command may leave its input unread for as long as it is allowed to run.
            channel.send_timeout = None if isinstance(request, protocol.Run | protocol.Connect) else _CALL_SECONDS
            protocol.send(channel, request)
            yield channel

    def call(self, request: protocol.Request, answer: type[Answer]) -> Answer:
        with self.ask(request) as channel:
            return self.expect(channel, answer)

    def fetch(self, request: protocol.Request, most: int) -> bytes | None:
        data, deadline = bytearray(), time.monotonic() + _CALL_SECONDS
        with self.ask(request) as channel:
            while isinstance(message := self.next(channel, deadline), protocol.Data) and len(data) <= most:
                data += message.data
            if not isinstance(message, protocol.Done) or len(data) > most:
                raise _protocol_error("it sent more than was asked for")
        return bytes(data) if message.yes else None

    def expect(self, channel: Channel, answer: type[Answer], seconds: float = _CALL_SECONDS) -> Answer:
        message = self.next(channel, time.monotonic() + seconds)
        if not isinstance(message, answer):
            raise _protocol_error("it answered out of turn")
        return message

    def next(self, channel: Channel, deadline: float) -> protocol.Message:
        left = deadline - time.monotonic()
        try:
            message = protocol.receive(channel, left) if left > 0 else None
        except TimeoutError:
            message = None
        if message is None:
            raise _protocol_error("it left a request unanswered")
        if isinstance(message, protocol.Fault):
            text = visible(ends_of(message.text, limits.SHOWN_OUTPUT_CHARACTERS))
            if message.is_transient:
                raise Transient(f"machine {self.name}: {text}")
            raise DroplineError(f"machine {self.name}: {text}")
        return message

    def close(self) -> str:
        self._link.end(LinkBroken("the connection was closed"))
        self._link.wait()
        with self._closing:
            return self._stream.close()

    @contextmanager
    def _mapping_errors(self) -> Iterator[None]:
        try:
            yield
        except LinkBroken as error:
            self._link.end(error)
            self.close()
            if error.is_protocol_error:
                raise Transient(f"machine {self.name}: {error}") from None
            raise MachineUnavailable(f"machine {self.name}: {error}.", was_cut=True) from None


def _protocol_error(why: str) -> LinkBroken:
    return LinkBroken(why, is_protocol_error=True)


def _watch_activity(channel: Channel, on_activity: Callable[[], object]) -> None:
    with suppress(LinkBroken):
        while protocol.receive(channel):
            on_activity()


def home_id(home: Home) -> str:
    """It keeps apart the homes that share a machine, and stays the same when a home is moved."""
    path = home.state / "machines" / "home-id"
    if not path.exists():
        draft = path.with_name(f".{os.urandom(6).hex()}")
        fs.write(draft, os.urandom(8).hex().encode())
        with suppress(FileExistsError):
            os.link(draft, path)
        draft.unlink()
    return path.read_bytes()[:8].hex() or "0"


class Remote:
    def __init__(self, home: Home, config: Config, name: str, workspace_name: str = "") -> None:
        """`workspace_name` is the folder under state/workspaces that it will use."""
        self.home, self.config, self.name, self.workspace_name = home, config, name, workspace_name
        self._session: Session | None = None
        self._refusal: MachineUnavailable | None = None
        self._connecting = threading.Lock()

    @property
    def session(self) -> Session:
        with self._connecting:
            if self._refusal:
                raise self._refusal
            try:
                self._session = self._session or Session(
                    self.home, self.config, self.name, self.workspace_name, self._note_activity
                )
            except MachineUnavailable as error:
                self._refusal = error  # so that tidying up does not wait for it all over again
                raise
            return self._session

    def workspace(self, root: Path, needs: Needs) -> Workspace:
        settings = self.config.machines[self.name]
        hide = (*needs.hide, *map(_far_path, needs.hide), f"{settings.folder}/homes")
        needs = Needs(
            needs.commands, (*map(_far_path, needs.read), *settings.read), tuple(dict.fromkeys(hide)), needs.env
        )
        return RemoteWorkspace(Unconfined(), root, machine=self, needs=needs)

    def is_private(self, path: Path) -> bool:
        secrets = [Path(each).resolve() for each in tree.secret_files(self.config)]
        return path.resolve() in secrets or path.resolve().is_relative_to(self.home.state)

    def close(self) -> None:
        if self._session:
            self._session.close()

    def _note_activity(self) -> None:
        with suppress(OSError):
            fs.write(self.home.logs / self.workspace_name.partition(".")[0] / ACTIVITY, b".")


def _far_path(path: str) -> str:
    """What lies in this user's home folder is looked for in the far user's."""
    return f"~/{Path(path).relative_to(Path.home())}" if Path(path).is_relative_to(Path.home()) else str(path)


def probe(home: Home, config: Config, name: str) -> str:
    """What the machine is, in a few words. Raises `MachineUnavailable`."""
    session = Session(home, config, name, "", lambda: None)
    session.close()
    return visible(f"{session.info.system[:60]}, sandbox {session.info.sandbox[:20]}")


@dataclass(frozen=True, kw_only=True)
class RemoteWorkspace(Workspace):
    """Its `root` at home holds only what the host writes. The machine chooses the sandbox, so `sandbox` is unused."""

    machine: Remote
    needs: Needs = field(default_factory=Needs)
    uploaded: Mapping[str, str] = field(default_factory=dict)  # files of the home, and where they are there

    def fill(self, mirror: checkout.ObjectStore, head: str, *, tree: str = "", for_agent: bool = False) -> None:
        session, stamp = self.machine.session, os.urandom(8).hex()
        if for_agent:
            checkout.note_elsewhere(self.root, stamp)
        session.call(protocol.Clear(f"{self._name}/{checkout.OWN}", False), protocol.Done)
        for path in sorted(self.root.glob(f"{checkout.OWN}/pack/*")):
            self._put(path, str(path.relative_to(self.root)), 0o644)

        def check_out(*, verify: bool) -> None:
            base = _send_objects(session, mirror, verify=verify)
            session.call(protocol.Fill(self._name, mirror.path.name, head, tree, for_agent, stamp, base), protocol.Done)

        try:
            check_out(verify=False)
        except Transient:
            check_out(verify=True)

    def add_externals(self, externals: checkout.Externals) -> None:
        self.machine.session.call(protocol.AddExternals(self._name, externals), protocol.Done)

    def is_whole(self) -> bool:
        stamp = checkout.stamp_elsewhere(self.root)
        return bool(stamp) and self.machine.session.call(protocol.IsWhole(self._name, stamp), protocol.Done).yes

    @property
    def host(self) -> str:
        info = self.machine.session.info
        return f"{self.machine.name} {info.host} {info.state} {self.machine.config.machines[self.machine.name].read}"

    @property
    def has_own_paths(self) -> bool:
        return self.machine.session.info.sandbox == "bubblewrap"

    def seal(self, layer: str, made: Made, retention: Retention) -> int:
        request = protocol.Seal(self._name, layer, json.dumps(msgspec.to_builtins(made)).encode(), retention)
        return self.machine.session.call(request, protocol.Size).size

    def attach(self, layer: str, *, only_downloads: bool = False) -> bool:
        return self.machine.session.call(protocol.Attach(self._name, layer, only_downloads), protocol.Done).yes

    def is_installed(self) -> bool:
        return self.machine.session.call(protocol.IsInstalled(self._name), protocol.Done).yes

    def clear(self, *, keep_home: bool = False) -> None:
        super().clear(keep_home=keep_home)
        self.machine.session.call(protocol.Clear(self._name, keep_home), protocol.Done)

    def with_files(self, files: Sequence[Path]) -> tuple[Self, list[str]]:
        """A script that the operator keeps in the home goes along, and a command that names it finds it."""
        home_root = f"{self.machine.home.root}/"
        named = [Path(word) for argv in self.needs.commands for word in argv if word.startswith(home_root)]
        scripts = [path for path in named if os.path.isfile(path) and not self.machine.is_private(path)]
        uploaded = {}
        for number, source in enumerate([*files, *scripts]):
            path = f"{_UPLOADS}/{number}/{source.name}"
            self._put(source, path, 0o755 if os.access(source, os.X_OK) else 0o644)
            uploaded[str(source)] = f"{self.machine.session.info.state}/{self._name}/{path}"
        needs = msgspec.structs.replace(self.needs, read=(*self.needs.read, *map(os.path.dirname, uploaded.values())))
        return replace(self, needs=needs, uploaded=uploaded), [uploaded[str(file)] for file in files]

    def history_of(self, their_checkout: str) -> list[str]:
        return self.machine.session.call(protocol.History(their_checkout), protocol.Ids).ids

    def copy_of(self, their_checkout: str, since: str) -> bytes:
        return self.machine.session.fetch(protocol.Copy(their_checkout, since), limits.CHANGE_BYTES + limits.KIB) or b""

    def _put(self, source: Path, path: str, mode: int) -> None:
        session = self.machine.session
        with source.open("rb") as file, session.ask(protocol.Put(self._name, os.fsencode(path), mode)) as channel:
            protocol.send_file(channel, file.fileno())
            session.expect(channel, protocol.Done)

    @property
    def _name(self) -> str:
        return str(self.root.relative_to(self.machine.home.state))

    @property
    def python(self) -> str:
        return self.machine.session.info.python

    @property
    def git(self) -> str:
        return self.machine.session.info.git

    @property
    def is_confined(self) -> bool:
        return self.machine.config.machines[self.machine.name].sandbox != "none"

    def inside(self, part: str) -> str:
        info = self.machine.session.info
        place = Path(info.state, self._name, part)
        return bubblewrap.Bubblewrap("").inside(part, place) if info.sandbox == "bubblewrap" else str(place)

    def take(self, name: str, most: int) -> bytes | None:
        return self.machine.session.fetch(protocol.Take(self._name, name, most), most)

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
        model_calls: ModelCalls | None = None,
    ) -> Finished:
        session = self.machine.session
        started = time.monotonic()
        to_proxy = self._proxy_settings(extra_part)
        request = protocol.Run(
            root=self._name,
            needs=self.needs,
            limits=self.limits,
            network=self.network,
            argv=[os.fsencode(self.uploaded.get(word, word)) for word in argv],
            env={name: os.fsencode(value) for name, value in {**self.env, **(env or {}), **to_proxy}.items()},
            timeout=float(timeout),
            writable=writable,
            extra_part=extra_part,
            apart=apart,
            most=most,
            has_input=stdin != b"",
            has_proxy=bool(to_proxy or model_calls),
            loopback=self.loopback,
            is_unprivileged=self.is_unprivileged,
        )
        streams = [(Ends(limits.OUTPUT_KEPT_BYTES), sink) for sink in (on_stdout, on_stderr)]
        # The far side stops reading a little after the limit, as this one would.
        room = (self.limits.output_mb * limits.MIB if most == limits.OUTPUT_BYTES else most) + limits.MIB
        deadline = started + max(timeout, 0) + _ENDING_SECONDS
        with ExitStack() as stack:
            connections = None
            if request.has_proxy:
                proxy = stack.enter_context(closing(self._proxy(model_calls)))
                connections = _Connections(session, proxy)
            channel = stack.enter_context(session.ask(request))
            stack.enter_context(_forwarding_input(channel, stdin))
            while not isinstance(message := session.next(channel, deadline), protocol.Exit):
                if isinstance(message, protocol.Incoming) and connections:
                    connections.answer(message.number)
                    continue
                if not isinstance(message, protocol.Data):
                    raise _protocol_error("it answered out of turn")
                room -= len(message.data)
                if room < 0:
                    raise _protocol_error("it sent more than a command may print")
                ends, sink = streams[message.is_error]
                ends.add(message.data)
                try:
                    if sink:
                        sink(message.data)
                except BaseException:
                    _cancel_and_wait(session, channel)
                    raise
        by_limit = self.limits if message.by_limit and message.cut in ("memory", "processes", "output") else None
        out, err = (ends.value() for ends, _ in streams)
        return Finished(message.code, out, err, message.cut, time.monotonic() - started, by_limit)


class _Connections:
    """Each connection that the command makes there is given to the proxy here."""

    def __init__(self, session: Session, proxy: Proxy) -> None:
        self._session, self._proxy = session, proxy
        self._slots = threading.Semaphore(2 * MOST_CONNECTIONS)

    def answer(self, number: int) -> None:
        if not self._slots.acquire(timeout=10):
            raise _protocol_error("it opened too many connections")
        ours, theirs = socket.socketpair()
        self._proxy.adopt(theirs)
        threading.Thread(target=self._relay, args=(number, ours), daemon=True).start()

    def _relay(self, number: int, connection: socket.socket) -> None:
        with connection, suppress(DroplineError), self._session.ask(protocol.Connect(number)) as channel:
            protocol.splice(channel, connection)
        self._slots.release()


def _cancel_and_wait(session: Session, channel: Channel) -> None:
    """Return only once the command's processes are gone, as a local run does."""
    channel.cancel()
    deadline = time.monotonic() + _ENDING_SECONDS
    while not isinstance(session.next(channel, deadline), protocol.Exit):
        pass


@contextmanager
def _forwarding_input(channel: Channel, stdin: bytes | int) -> Iterator[None]:
    """Pass on the caller's input and its signal to stop, from threads that are gone before their descriptors are."""
    done_reader, done_writer = os.pipe()

    def feed() -> None:
        if isinstance(stdin, bytes):
            protocol.send_data(channel, stdin)
        else:
            while (
                await_input(stdin, done_reader)
                and (data := os.read(stdin, CHUNK))
                and protocol.send_data(channel, data)
            ):
                pass
        protocol.send(channel, protocol.Data(b""))

    def cancel_on(stop: int) -> None:
        if await_input(stop, done_reader):
            channel.cancel()

    threads = []
    if stdin != b"":
        threads.append(threading.Thread(target=feed, daemon=True))
    stop = programs.stop_signal.get()
    if stop is not None:
        threads.append(threading.Thread(target=cancel_on, args=(stop,), daemon=True))
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        os.close(done_writer)
        channel.close()
        for thread in threads:
            thread.join()
        os.close(done_reader)


def _send_objects(session: Session, mirror: checkout.ObjectStore, *, verify: bool) -> str:
    """Only the remote's branches and tags, since every ticket there can read the cache. Returns the base's tip."""
    files = {}
    for name in ("shallow", checkout.REFS):
        with suppress(FileNotFoundError):
            data = (mirror.path / name).read_bytes()
            files[name] = data[: data.rfind(b"\n", 0, _MOST_REF_BYTES) + 1]
    with suppress(FileNotFoundError):
        files[pruning.STAMP] = (mirror.path / pruning.STAMP).read_bytes()
    wanted = list(dict.fromkeys(row.partition(b" ")[0].decode() for row in files.get(checkout.REFS, b"").splitlines()))
    if not wanted:
        raise git.GitError("the mirror has gone")
    with session.ask(protocol.Objects(mirror.path.name, wanted, files, verify)) as channel:
        there = set(session.expect(channel, protocol.Ids).ids)
        lacking = [name for name in wanted if name not in there]
        if lacking:
            asked = "".join(f"{name}\n" for name in there).encode()
            rows = git.word(git.local(mirror.path, "cat-file", "--batch-check=%(objectname)", stdin=asked)).split("\n")
            revisions = [*lacking, *(f"^{row}" for row in rows if row in there)]
            # Through a file, so that the time allowed for git does not depend on the speed of the network.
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
                protocol.send_file(channel, pack.fileno())
        session.expect(channel, protocol.Done)
    return wanted[0]
