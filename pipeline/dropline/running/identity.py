"""Naming a process so that a later one with its number, or one on another machine, is never taken for it."""

import socket
import sys
import time
from contextlib import suppress
from pathlib import Path

import msgspec

from dropline import fs, jsonfiles
from dropline.home import Home


class Identity(msgspec.Struct, frozen=True):
    pid: int
    host: str
    birth: str

    @classmethod
    def of(cls, pid: int) -> "Identity":
        return cls(pid, socket.gethostname(), _birth(pid))

    @property
    def is_local(self) -> bool:
        return self.host == socket.gethostname()

    @property
    def is_alive(self) -> bool:
        return bool(self.birth) and self == Identity.of(self.pid)


def _birth(pid: int) -> str:
    """Nothing for a process that has ended. On Linux it does not depend on the clock, which may be set."""
    if sys.platform == "linux":
        with suppress(OSError):
            fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].decode().split()
            boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
            return "" if fields[0] == "Z" else f"{boot} {fields[19]}"
    else:
        import psutil

        with suppress(psutil.Error):
            process = psutil.Process(pid)
            return "" if process.status() == psutil.STATUS_ZOMBIE else str(process.create_time())
    return ""


class Shift(msgspec.Struct, frozen=True):
    """The process that works on a ticket."""

    token: str  # as in the record's `worker`
    process: Identity
    began: float  # on `time.monotonic()`


def note_shift(home: Home, task_id: str, token: str, pid: int) -> None:
    shift = Shift(token, Identity.of(pid), time.monotonic())
    with suppress(OSError):  # only the patrol would miss it
        fs.write(home.logs / task_id / "worker.json", msgspec.json.encode(shift))


def shift_of(home: Home, task_id: str) -> Shift | None:
    return jsonfiles.load(home.logs / task_id / "worker.json", Shift, ignoring=OSError)
