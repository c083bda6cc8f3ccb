"""The far side: `python -m dropline.machines.far` serves one home on its standard input and output.

It holds no key, no configuration and no state that the home cannot send again, and it needs only msgspec.
When the stream ends or falls silent, it ends every process that it started, and exits.
"""

import fcntl
import itertools
import json
import os
import platform
import signal
import socket
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from msgspec import convert, structs

from dropline import git, programs
from dropline.git import checkout, pruning
from dropline.machines import protocol
from dropline.machines.protocol import Channel, Link, LinkBroken, await_input
from dropline.sandbox.base import Sandbox
from dropline.sandbox.layers import Made
from dropline.sandbox.namespaces import Namespaces
from dropline.sandbox.proxy_socket import MOST_CONNECTIONS, ProxySocket
from dropline.sandbox.selection import open_sandbox
from dropline.sandbox.workspace import Workspace
from dropline.util import fs
from dropline.util.errors import ConfigError, DroplineError, Transient

_HANDOVER_SECONDS = 30
_UNUSED_SECONDS = 30 * 86400
_MOST_PACKS = 50
_MOST_OFFERED = 1000
_ACTIVITY_SECONDS = 1.0
_SCAN_SECONDS = 15
_MOST_SCANNED = 200_000  # files
_FIRST_SILENCE = 60
_POLL_SECONDS = 0.25
_EXIT_SECONDS = 15
_STAMP = "stamp"


class Cache:
    """The objects of one mirror. `whole` lists those that are here with all that they refer to.

    `lent` lists those that were pruned, after each checkout that needs them was given a copy.
    """

    def __init__(self, state: Path, name: str) -> None:
        self.path = state / "caches" / name
        self.objects = self.path / "objects"
        self._workspaces = state / "workspaces"

    def ids(self, listing: str = "whole") -> list[str]:
        try:
            return list(filter(git.OBJECT_ID.fullmatch, (self.path / listing).read_text().split()))
        except (OSError, ValueError):
            return []

    def update(self, channel: Channel, request: protocol.Objects) -> None:
        with _locked(self.path.with_suffix(".lock")):
            if not self.ids() or (request.verify and self._is_damaged(request.wanted[:1])):
                self._make(is_sha256=len(request.wanted[0]) == 64)
            known = self.ids()
            lacking = set(request.wanted).difference(known)
            protocol.send(channel, protocol.Ids(list({*known[-_MOST_OFFERED:], *request.wanted} - lacking)))
            if lacking:
                self._take_pack(channel)
                fs.append_lines(self.path / "whole", "".join(f"{name}\n" for name in lacking).encode())
            for name in request.files.keys() - {pruning.STAMP}:
                fs.replace(self.path / name, request.files[name], durable=False)
            self._prune_like_home(request)
            if len(list(self.objects.glob("pack/*.pack"))) > _MOST_PACKS:
                git.local(self.path, "repack", "-q", "-a", "-d", "--keep-unreachable", "--no-write-bitmap-index")
            os.utime(self.path)

    def _prune_like_home(self, request: protocol.Objects) -> None:
        stamp, wanted = self.path / pruning.STAMP, request.files.get(pruning.STAMP, b"")
        if stamp.exists() and stamp.read_bytes() == wanted:
            return
        fs.replace(self.path / "packed-refs", request.files[checkout.REFS], durable=False)
        whole = self.ids()
        if removed := pruning.removed_with(self, [*whole, *self.ids("lent")]):
            for root in pruning.borrowers(self, self._workspaces, removed):
                pruning.lend(self, removed, root / checkout.OWN)
            gone = set(removed)
            fs.append_lines(self.path / "lent", git.lines([name for name in whole if name in gone]))
            fs.replace(self.path / "whole", git.lines([name for name in whole if name not in gone]))
            pruning.prune(self, removed)
        fs.replace(stamp, wanted, durable=False)

    def _is_damaged(self, wanted: Sequence[str]) -> bool:
        """Other tickets may be using it, so it is not thrown away on a guess."""
        return not git.local(self.path, "fsck", "--no-dangling", *wanted, check=False).ok

    def _make(self, *, is_sha256: bool) -> None:
        fs.remove_tree(self.path)
        self.path.mkdir()
        git.local(self.path, "init", "-q", "--bare", "--template=", f"--object-format=sha{256 if is_sha256 else 1}")

    def _take_pack(self, channel: Channel) -> None:
        with tempfile.TemporaryFile(dir=self.path) as pack:
            if not protocol.receive_file(channel, pack.fileno()):
                raise Transient("the pack was cut short")
            os.lseek(pack.fileno(), 0, os.SEEK_SET)
            env = {**git.ISOLATED, "GIT_DIR": str(self.path)}
            argv = [git.program(), "index-pack", "--stdin"]
            indexed = programs.run(argv, env=env, cwd="/", stdin=pack.fileno(), timeout=1800, apart=True)
            if not indexed.ok:
                raise git.failure("git index-pack", indexed)


class Lease:
    """One link at a time has a workspace. The newest wins, as the home has given up on any older one."""

    def __init__(self, state: Path, name: str) -> None:
        self._path, self._token = state / "leases" / name, os.urandom(8).hex().encode()
        fs.write(self._path, self._token)
        self._held = os.open(self._path, os.O_RDONLY)  # until this process ends
        deadline = time.monotonic() + _HANDOVER_SECONDS
        while not _try_lock(self._held):
            if time.monotonic() > deadline:
                raise Transient("the processes of an earlier attempt have not ended yet")
            time.sleep(0.02)

    def is_wanted_by_another(self) -> bool:
        return os.pread(self._held, 64, 0) != self._token


def sweep(state: Path, wanted: Sequence[str]) -> None:
    """Remove the workspaces that the home has let go of, and what no home has used for a month."""
    os.utime(state)
    for name in {path.name for kind in ("workspaces", "leases") for path in state.glob(f"{kind}/*")} - set(wanted):
        lease = state / "leases" / name
        lease.parent.mkdir(exist_ok=True)
        with suppress(OSError), lease.open("ab") as held:
            if _try_lock(held.fileno()):
                fs.remove_tree(state / "workspaces" / name)
                if _is_unused(lease, 3600):  # a link that is just taking it has written to it
                    lease.unlink()
    for path in (*state.glob("caches/*.git"), *state.parent.iterdir()):
        if _is_unused(path, _UNUSED_SECONDS):
            fs.remove_tree(path)


def _is_unused(path: Path, seconds: float) -> bool:
    try:
        return path.stat().st_mtime < time.time() - seconds
    except OSError:
        return False


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    except BlockingIOError:
        return False


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


class Commands:
    """Runs commands. Their input, their output and their connections to the proxy go over the link."""

    def __init__(self, hidden: Sequence[str], shared: Namespaces) -> None:
        self._shared = shared
        self._hidden = hidden
        self._pending: dict[int, tuple[socket.socket, threading.Semaphore]] = {}
        self._numbers = itertools.count()

    def run(self, channel: Channel, request: protocol.Run, sandbox: Sandbox, root: Path) -> protocol.Exit:
        needs = structs.replace(request.needs, hide=(*request.needs.hide, *self._hidden))
        workspace = replace(
            Workspace.here(sandbox, root, needs),
            network=request.network,
            limits=request.limits,
            loopback=request.loopback,
            is_unprivileged=request.is_unprivileged,
            shared=self._shared,
        )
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
                proxy_socket = ProxySocket()
                threading.Thread(
                    target=self._accept_connections, args=(channel, proxy_socket, os.dup(stop)), daemon=True
                ).start()
                argv = proxy_socket.wrap(argv)
                workspace = replace(workspace, hold=(proxy_socket.descriptor,))
            finished = workspace.run(
                argv,
                timeout=request.timeout,
                stdin=stdin,
                writable=request.writable,
                env=env,
                extra_part=request.extra_part,
                apart=request.apart,
                on_stdout=lambda chunk: protocol.send_data(channel, chunk),
                on_stderr=lambda chunk: protocol.send_data(channel, chunk, is_error=True),
                most=request.most,
            )
        return protocol.Exit(finished.exit_code, finished.cut, by_limit=finished.limits is not None)

    def _accept_connections(self, channel: Channel, proxy_socket: ProxySocket, stop: int) -> None:
        slots, numbers = threading.Semaphore(MOST_CONNECTIONS), []
        with ExitStack() as stack, closing(proxy_socket), suppress(OSError, IndexError):
            stack.callback(os.close, stop)
            listener = (
                stack.enter_context(proxy_socket.listener()) if await_input(proxy_socket.ours.fileno(), stop) else None
            )
            while listener and await_input(listener.fileno(), stop):
                if not slots.acquire(timeout=0.1):
                    continue
                try:
                    connection, _ = listener.accept()
                except (BlockingIOError, ConnectionError):
                    slots.release()
                    continue
                connection.setblocking(True)
                number = next(self._numbers)
                numbers.append(number)
                self._pending[number] = connection, slots
                protocol.send(channel, protocol.Incoming(number))
        for number in numbers:
            unanswered = self._pending.pop(number, None)
            if unanswered:
                unanswered[0].close()

    def connect(self, channel: Channel, number: int) -> None:
        pending = self._pending.pop(number, None)
        if pending:
            connection, slots = pending
            protocol.splice(channel, connection)
            slots.release()

    def report_activity(self, channel: Channel, root: Path, link: Link) -> None:
        """Until the link ends. The home cannot see these processes, and must tell a quiet build from a hung one."""
        before, busy_at, scanned_at = 0, time.time(), time.time()
        while not link.wait(_ACTIVITY_SECONDS):
            ticks = programs.ticks_below(os.getpid())
            is_busy = ticks not in (before, 0)
            before = ticks
            if not is_busy and time.time() > max(busy_at, scanned_at) + _SCAN_SECONDS:
                is_busy, scanned_at = _has_changed(root, busy_at), time.time()
            if is_busy:
                busy_at = time.time()
                protocol.send(channel, protocol.Busy())


def _has_changed(root: Path, since: float) -> bool:
    """A download may take too little processor time to be counted."""
    paths = (f"{folder}/{name}" for folder, _, names in os.walk(root) for name in ("", *names))
    try:
        return any(os.lstat(path).st_ctime > since for path in itertools.islice(paths, _MOST_SCANNED))
    except (OSError, RecursionError):
        return False


def _feed(channel: Channel, descriptor: int) -> None:
    with suppress(OSError, LinkBroken):
        protocol.receive_file(channel, descriptor)
    os.close(descriptor)


class FarSide:
    state: Path
    sandbox: Sandbox

    def __init__(self, reading: int, writing: int, hidden: list[str]) -> None:
        self._shared = Namespaces()
        self._commands = Commands(hidden, self._shared)
        self._lease: Lease | None = None
        self._threads: list[threading.Thread] = []
        os.write(writing, b"\n" + protocol.GREETING + protocol.version().encode() + b"\n")
        self._is_ready = threading.Event()
        self.link = Link(reading, writing, _FIRST_SILENCE, self._accept)
        self._is_ready.set()

    def serve(self) -> None:
        while not self.link.wait(_POLL_SECONDS):
            if self._lease and self._lease.is_wanted_by_another():
                self.link.end(LinkBroken("a newer link has the workspace"))
        deadline = time.monotonic() + _EXIT_SECONDS
        for thread in self._threads:
            thread.join(max(0, deadline - time.monotonic()))

    def _accept(self, channel: Channel) -> None:
        thread = threading.Thread(target=self._answer, args=(channel,), daemon=True)
        thread.start()
        self._threads = [*filter(threading.Thread.is_alive, self._threads), thread]

    def _answer(self, channel: Channel) -> None:
        self._is_ready.wait()
        with channel, suppress(LinkBroken):
            try:
                answer = self._handle(channel, protocol.receive(channel))
                if answer:
                    protocol.send(channel, answer)
            except DroplineError as error:
                protocol.send(channel, _fault(str(error), is_transient=isinstance(error, Transient)))
            except OSError as error:
                protocol.send(channel, _fault(f"{error.strerror or error}: {error.filename}", is_transient=True))
            except Exception:
                protocol.send(channel, _fault(f"the far side crashed\n{traceback.format_exc()}", is_transient=False))

    def _handle(self, channel: Channel, request: protocol.Message | None) -> protocol.Message | None:
        match request:
            case protocol.Hello():
                protocol.send(channel, self._set_up(request))
                sweep(self.state, request.wanted)
                self._commands.report_activity(channel, self.state / "workspaces" / request.workspace_name, self.link)
            case protocol.Objects():
                Cache(self.state, request.cache).update(channel, request)
            case protocol.Fill(root, cache, head, tree, for_agent, stamp, base):
                (self.state / root / _STAMP).unlink(missing_ok=True)
                self._workspace(root).fill(Cache(self.state, cache), head, tree=tree, for_agent=for_agent)
                fs.write(self.state / root / _STAMP, f"{stamp} {cache} {base}".encode())
            case protocol.AddExternals(root, externals):
                self._workspace(root).add_externals(externals)
            case protocol.IsWhole(root, stamp):
                return protocol.Done(self._is_whole(self.state / root, stamp))
            case protocol.Clear(root, keep_home):
                self._workspace(root).clear(keep_home=keep_home)
            case protocol.Seal(root, layer, made, retention):
                return protocol.Size(self._workspace(root).seal(layer, convert(json.loads(made), Made), retention))
            case protocol.Attach(root, layer, only_downloads):
                return protocol.Done(self._workspace(root).attach(layer, only_downloads=only_downloads))
            case protocol.IsInstalled(root):
                return protocol.Done(self._workspace(root).is_installed())
            case protocol.Put(root, path, mode):
                place = self.state / root / os.fsdecode(path)
                place.parent.mkdir(parents=True, exist_ok=True)
                place.unlink(missing_ok=True)
                with open(os.open(place, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
                    return protocol.Done(protocol.receive_file(channel, file.fileno()))
            case protocol.Take(root, name, most):
                data = self._workspace(root).take(name, most)
                protocol.send_data(channel, data or b"")
                return protocol.Done(data is not None)
            case protocol.History(path):
                return protocol.Ids(checkout.history_of(path))
            case protocol.Copy(path, since):
                protocol.send_data(channel, checkout.copy_of(path, since))
            case protocol.Run(root):
                return self._commands.run(channel, request, self.sandbox, self.state / root)
            case protocol.Connect(number):
                self._commands.connect(channel, number)
                return None
        return protocol.Done()

    def _workspace(self, root: str) -> Workspace:
        return Workspace(self.sandbox, self.state / root, state=self.state, shared=self._shared)

    def _set_up(self, hello: protocol.Hello) -> protocol.MachineInfo:
        self.link.silence = hello.silence
        homes = Path(hello.folder).expanduser().resolve() / "homes"
        try:
            homes.mkdir(mode=0o700, parents=True, exist_ok=True)
            (homes / hello.home).mkdir(exist_ok=True)
        except OSError as error:
            raise ConfigError(f"cannot make {homes}: {error.strerror}. Set another `folder` for it.") from None
        self.state = homes / hello.home
        self.sandbox = open_sandbox(hello.sandbox)
        if hello.workspace_name:
            self._lease = Lease(self.state, hello.workspace_name)
        system = f"{platform.system()} {platform.machine()}"
        host = f"{platform.node()} {self._workspace('').host}"
        return protocol.MachineInfo(str(self.state), sys.executable, git.program(), self.sandbox.name, system, host)

    def _is_whole(self, root: Path, stamp: str) -> bool:
        try:
            found, cache, *objects = (root / _STAMP).read_text().split()
            cached = Cache(self.state, cache)
            has_objects = set(objects) <= {*cached.ids(), *cached.ids("lent")}
            return found == stamp and has_objects and Workspace(self.sandbox, root).is_whole()
        except (OSError, ValueError):
            return False


def _fault(text: str, *, is_transient: bool) -> protocol.Fault:
    return protocol.Fault(text.encode(errors="replace").decode(), is_transient)


def main() -> None:
    # Nothing that is printed by mistake may get into the stream.
    reading, writing = os.dup(0), os.dup(1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    side = FarSide(reading, writing, hidden=sys.argv[1:])  # files that no command may read
    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
        signal.signal(number, lambda *_: side.link.end(LinkBroken("it was told to stop")))
    side.serve()


if __name__ == "__main__":
    main()
