"""A machine that is whichever of the fleet's workers has the right labels. The home's hub finds one."""

import fcntl
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import msgspec

from dropline.config import Config
from dropline.config.features import Address, require_fleet_extra
from dropline.fleet import credentials
from dropline.fleet.calls import FINISHED, Order, Progress, Setup, version
from dropline.home import Home
from dropline.machines.client import ACTIVITY, home_id
from dropline.machines.transports import Stream, Transport
from dropline.sandbox.workspace import MachineUnavailable
from dropline.store.logbook import Logbook
from dropline.util import fs
from dropline.util.errors import DroplineError, Transient

_SOCKET = "fleet.sock"
_TRIES = 5  # a hub may be just leaving
_STARTING_SECONDS = 90


class _Call:
    """If this process is killed, the hub finds the call closed and cancels its workflow."""

    def __init__(self, control: socket.socket) -> None:
        self._control = control
        self._link, self._other_end = socket.socketpair()
        self.reading = self.writing = self._link.fileno()

    def submit(self, order: Order) -> Iterator[Progress]:
        self._control.settimeout(_STARTING_SECONDS + order.silence)
        with suppress(ConnectionError), self._control.makefile("rb") as lines:
            with self._other_end:
                socket.send_fds(self._control, [b"."], [self._other_end.fileno()])
            self._control.sendall(msgspec.json.encode(order) + b"\n")
            yield from (msgspec.json.decode(line, type=Progress) for line in lines)

    def close(self) -> str:
        with suppress(OSError):
            self._control.sendall(FINISHED)
        self._control.close()
        self._link.close()
        return "its worker left before it was ready. See that worker's output."


def dial(home: Home, config: Config, name: str, workspace_name: str) -> Stream:
    machine = config.machines[name]
    try:
        order = Order(
            _setup(home, config), machine.fleet, workspace_name, machine.sandbox, float(machine.silence), os.getppid()
        )
        for tries in range(_TRIES):
            time.sleep(tries / 5)
            call = _request_worker(home, order)
            if call:
                return call
        raise Transient(f"the hub ended. See {home.state / 'machines' / 'fleet.log'}.")
    except DroplineError as error:
        raise MachineUnavailable(f"machine {name}: {error}") from None
    except OSError as error:
        raise MachineUnavailable(f"machine {name}: the hub cannot be reached ({error.strerror or error}).") from None


TRANSPORT = Transport(dial, "Install this version on every worker, and restart them.")


def _setup(home: Home, config: Config) -> Setup:
    require_fleet_extra()
    fleet, listen = config.fleet, Address.of(config.fleet.listen)
    advertise = Address.of(fleet.advertise) if fleet.advertise else listen
    login, key = credentials.login_of(fleet.temporal), credentials.key_of(home, fleet)
    return Setup(home_id(home), login, listen, advertise, key, version())


def _request_worker(home: Home, order: Order) -> _Call | None:
    """Waits for as long as every fit worker is busy. None if the hub hung up."""
    call = _Call(_connect_to_hub(home))
    book = None if order.is_errand else Logbook(home, order.workspace_name)
    try:
        for count, progress in enumerate(call.submit(order)):
            if progress.problem:
                raise Transient(progress.problem)
            if progress.worker:
                if book:
                    book.log(f"== on the worker {progress.worker}\n")
                return call
            if book:
                if count == 0:
                    book.log("== waiting for a free worker\n")
                fs.write(book.folder / ACTIVITY, b".")  # or the patrol would take the wait for a hang
    except BaseException:
        call.close()
        raise
    call.close()
    return None


def _connect_to_hub(home: Home) -> socket.socket:
    with (home.locks / "fleet").open("ab") as lock, _short_path(home) as path:
        fcntl.flock(lock, fcntl.LOCK_EX)
        with suppress(FileNotFoundError, ConnectionRefusedError):
            return _connected(path)
        (home.locks / _SOCKET).unlink(missing_ok=True)
        with socket.socket(socket.AF_UNIX) as listener, (home.state / "machines" / "fleet.log").open("wb") as log:
            listener.bind(path)
            os.chmod(path, 0o600)
            listener.listen(socket.SOMAXCONN)
            control = _connected(path)
            # The shell leaves at once, so that no process here has a child to wait for.
            argv = [sys.executable, "-P", "-m", "dropline.fleet.hub", str(home.locks / _SOCKET)]
            detached = ["/bin/sh", "-c", 'exec 3<&0; "$@" <&3 3<&- &', "sh", *argv]
            subprocess.run(detached, stdin=listener.fileno(), stdout=log, stderr=log, cwd="/", start_new_session=True)
            return control


def _connected(path: str) -> socket.socket:
    with socket.socket(socket.AF_UNIX) as control:
        control.connect(path)
        return control.dup()


@contextmanager
def _short_path(home: Home) -> Iterator[str]:
    """A socket's path has room for about 100 bytes, and a home may lie deeper."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        os.symlink(home.locks, f"{folder}/locks")
        yield f"{folder}/locks/{_SOCKET}"
