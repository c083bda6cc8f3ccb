"""The far side: `python -m dropline.machines.far` serves one home on its standard input and output.

It holds no key, no configuration and no state that the home cannot send again, and it needs only msgspec.
When the stream ends or falls silent, it ends every process that it started, and exits.
"""

import os
import platform
import signal
import sys
import threading
import time
import traceback
from contextlib import suppress
from pathlib import Path

from dropline import git
from dropline.git import checkout
from dropline.machines import messages as m
from dropline.machines.far_folder import Cache, Lease, sweep
from dropline.machines.far_run import Commands
from dropline.machines.link import Broken, Channel, Link
from dropline.sandbox.base import Sandbox
from dropline.sandbox.selection import open_sandbox
from dropline.sandbox.workspace import Workspace
from dropline.util import fs
from dropline.util.errors import ConfigError, DroplineError, Transient

_FIRST_SILENCE = 60
_LOOK_SECONDS = 0.25
_LEAVING_SECONDS = 15
_STAMP = "stamp"


class FarSide:
    state: Path
    sandbox: Sandbox

    def __init__(self, reading: int, writing: int, hidden: list[str]) -> None:
        self._commands = Commands(hidden)
        self._lease: Lease | None = None
        self._threads: list[threading.Thread] = []
        os.write(writing, b"\n" + m.GREETING + m.version().encode() + b"\n")
        self._is_ready = threading.Event()
        self.link = Link(reading, writing, _FIRST_SILENCE, self._accept)
        self._is_ready.set()

    def serve(self) -> None:
        while not self.link.wait(_LOOK_SECONDS):
            if self._lease and self._lease.is_wanted_by_another():
                self.link.end(Broken("a newer link has the workspace"))
        deadline = time.monotonic() + _LEAVING_SECONDS
        for thread in self._threads:
            thread.join(max(0, deadline - time.monotonic()))

    def _accept(self, channel: Channel) -> None:
        thread = threading.Thread(target=self._answer, args=(channel,), daemon=True)
        thread.start()
        self._threads = [*filter(threading.Thread.is_alive, self._threads), thread]

    def _answer(self, channel: Channel) -> None:
        self._is_ready.wait()
        with channel, suppress(Broken):
            try:
                if answer := self._do(channel, m.receive(channel)):
                    m.send(channel, answer)
            except DroplineError as error:
                m.send(channel, _fault(str(error), may_pass=isinstance(error, Transient)))
            except OSError as error:
                m.send(channel, _fault(f"{error.strerror or error}: {error.filename}", may_pass=True))
            except Exception:
                m.send(channel, _fault(f"the far side crashed\n{traceback.format_exc()}", may_pass=False))

    def _do(self, channel: Channel, request: m.Message | None) -> m.Message | None:
        match request:
            case m.Hello():
                m.send(channel, self._settle_in(request))
                sweep(self.state, request.wanted)
                self._commands.report_activity(channel, self.state / "workspaces" / request.claim, self.link)
            case m.Objects():
                Cache(self.state, request.cache).update(channel, request)
            case m.Fill(root, cache, head, tree, for_agent, stamp, base):
                (self.state / root / _STAMP).unlink(missing_ok=True)
                self._workspace(root).fill(Cache(self.state, cache), head, tree=tree, for_agent=for_agent)
                fs.write(self.state / root / _STAMP, f"{stamp} {cache} {base}".encode())
            case m.IsWhole(root, stamp):
                return m.Done(self._is_whole(self.state / root, stamp))
            case m.Clear(root, keep_home):
                self._workspace(root).clear(keep_home=keep_home)
            case m.Put(root, path, mode):
                (place := self.state / root / os.fsdecode(path)).parent.mkdir(parents=True, exist_ok=True)
                place.unlink(missing_ok=True)
                with open(os.open(place, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
                    return m.Done(m.pour_out(channel, file.fileno()))
            case m.Take(root, name, most):
                data = self._workspace(root).take(name, most)
                m.send_data(channel, data or b"")
                return m.Done(data is not None)
            case m.History(path):
                return m.Ids(checkout.history_of(path))
            case m.Copy(path, since):
                m.send_data(channel, checkout.copy_of(path, since))
            case m.Run(root):
                return self._commands.run(channel, request, self.sandbox, self.state / root)
            case m.Connect(number):
                self._commands.connect(channel, number)
                return None
        return m.Done()

    def _workspace(self, root: str) -> Workspace:
        return Workspace(self.sandbox, self.state / root)

    def _settle_in(self, hello: m.Hello) -> m.Facts:
        self.link.silence = hello.silence
        homes = Path(hello.folder).expanduser().resolve() / "homes"
        try:
            homes.mkdir(mode=0o700, parents=True, exist_ok=True)
            (homes / hello.home).mkdir(exist_ok=True)
        except OSError as error:
            raise ConfigError(f"cannot make {homes}: {error.strerror}. Set another `folder` for it.") from None
        self.state = homes / hello.home
        self.sandbox = open_sandbox(hello.sandbox)
        if hello.claim:
            self._lease = Lease(self.state, hello.claim)
        system = f"{platform.system()} {platform.machine()}"
        return m.Facts(str(self.state), sys.executable, git.program(), self.sandbox.name, system)

    def _is_whole(self, root: Path, stamp: str) -> bool:
        with suppress(OSError, ValueError):
            found, cache, *objects = (root / _STAMP).read_text().split()
            return (
                found == stamp
                and set(objects) <= set(Cache(self.state, cache).ids())
                and Workspace(self.sandbox, root).is_whole()
            )
        return False


def _fault(text: str, *, may_pass: bool) -> m.Fault:
    return m.Fault(text.encode(errors="replace").decode(), may_pass)


def main() -> None:
    # Nothing that is printed by mistake may get into the stream.
    reading, writing = os.dup(0), os.dup(1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    side = FarSide(reading, writing, hidden=sys.argv[1:])  # files that no command may read
    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
        signal.signal(number, lambda *_: side.link.end(Broken("it was told to stop")))
    side.serve()


if __name__ == "__main__":
    main()
