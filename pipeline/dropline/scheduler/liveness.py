"""Is the scheduler alive? `scheduler_status` is the one answer, and this module writes all that it reads.

state/locks/scheduler.lock   A scheduler runs on this host. `scheduler.who` names it.
state/lease.json             A scheduler runs on another host.
state/locks/scheduler.pulse  Its heartbeat. A clean stop renames it to `scheduler.stopped`.
state/locks/work.alone       Cron runs the scripts in place of a scheduler.
state/paused                 A person wants no new work to start.
"""

import os
import socket
import sys
import time
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import msgspec
from filelock import FileLock, Timeout

from dropline.home import Home
from dropline.store import journal
from dropline.util import clock, fs
from dropline.util.errors import DroplineError
from dropline.util.text import one_line

UNIT_VARIABLE = "DROPLINE_UNIT"  # set by the units that `dropline service` writes
HEARTBEAT_SLACK = 8  # seconds by which a healthy scheduler may be late, as when it waits for a script to end

_LOCK = "scheduler.lock"
_HOLDER = "scheduler.who"
_HEARTBEAT = "scheduler.pulse"
_STOPPED = "scheduler.stopped"
_CRON_MARK = "work.alone"
_LEASE = "lease.json"

_LONGEST_CRON_GAP = 15 * 60
_LEASE_SECONDS = 7  # three of the holder's renewals
_LEASE_CONTEST_SECONDS = 1  # for two hosts that both found the lease free


class ProcessId(msgspec.Struct, frozen=True):
    """Names a process so that neither a later one with its pid, nor one on another host, is taken for it."""

    pid: int
    host: str
    birth: str

    @classmethod
    def of(cls, pid: int) -> "ProcessId":
        return cls(pid, socket.gethostname(), _birth(pid))

    @property
    def is_local(self) -> bool:
        return self.host == socket.gethostname()

    @property
    def is_alive(self) -> bool:
        return bool(self.birth) and self == ProcessId.of(self.pid)

    @property
    def is_suspended(self) -> bool:
        import psutil  # here, since every process would carry it for nothing

        try:
            return bool(psutil.Process(self.pid).status() == psutil.STATUS_STOPPED)
        except psutil.Error:
            return False


def _birth(pid: int) -> str:
    """When the process started, or nothing if it has ended. On Linux, setting the clock does not change it."""
    if sys.platform == "linux":
        try:
            fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].decode().split()
            boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        except OSError:
            return ""
        state, start_ticks = fields[0], fields[19]
        return "" if state == "Z" else f"{boot} {start_ticks}"
    import psutil  # here, since every process on Linux would carry it for nothing

    try:
        process = psutil.Process(pid)
        return "" if process.status() == psutil.STATUS_ZOMBIE else str(process.create_time())
    except psutil.Error:
        return ""


class ScriptState(msgspec.Struct, frozen=True):
    name: str
    pid: int
    answered: int  # how many hints it has received
    has_unanswered: bool = msgspec.field(name="owes")


class Heartbeat(msgspec.Struct, frozen=True):
    """Its times are on `time.monotonic()`, which stands still while a laptop sleeps."""

    process: ProcessId
    began: float
    at: float
    runs_forever: bool = msgspec.field(name="stays")  # false with --until-idle
    unit: str  # "systemd NAME" or "launchd NAME", if one owns the scheduler
    path: str  # its PATH, for a restart from cron, whose own would not find the agents
    scripts: tuple[ScriptState, ...]


@dataclass(frozen=True)
class SchedulerStatus:
    holder: str  # who runs the scheduler, here or on another host; empty if nobody does
    heartbeat: Heartbeat | None  # the latest scheduler's, unless a person stopped it
    was_stopped: bool  # by a person, and none has started since
    cron_note: str  # a sentence, if `dropline work` has lately run by itself

    @property
    def is_running(self) -> bool:
        return bool(self.holder)

    @property
    def moves_tasks(self) -> bool:
        """Whether a scheduler or cron will pick up a new file."""
        return self.is_running or bool(self.cron_note)

    @property
    def live_heartbeat(self) -> Heartbeat | None:
        """The heartbeat, if its process still exists on this host. No other process may be signalled."""
        if self.heartbeat and self.heartbeat.process.is_alive:
            return self.heartbeat
        return None

    def hung_for(self, stall: float, slack: float = HEARTBEAT_SLACK) -> float:
        """Seconds since the last heartbeat of a scheduler that is suspended or stuck, and 0 for any other."""
        heartbeat = self.live_heartbeat
        if not heartbeat:
            return 0
        silence = time.monotonic() - heartbeat.at
        return silence if silence >= stall + slack else 0

    def fault(self, stall: float) -> str:
        """A sentence, if it holds its lock and does nothing. A person is told sooner than the patrol steps in."""
        heartbeat = self.live_heartbeat
        if not heartbeat or not self.is_running:
            return ""
        hung_for = self.hung_for(stall / 2)
        if hung_for:
            return f"The scheduler ({self.holder}) has hung for {clock.span(hung_for)}."
        return f"The scheduler ({self.holder}) is suspended." if heartbeat.process.is_suspended else ""

    def __str__(self) -> str:
        if self.is_running:
            return f"The scheduler is running: {self.holder}."
        return self.cron_note or "The scheduler is not running. Start it with `dropline run`."


def scheduler_status(home: Home) -> SchedulerStatus:
    # In this order, a scheduler that a person stops between the two reads is not taken for dead.
    holder = lock_holder(home)
    heartbeat = read_heartbeat(home)
    was_stopped = not holder and (home.locks / _STOPPED).exists() and not (home.locks / _HEARTBEAT).exists()
    return SchedulerStatus(holder, heartbeat, was_stopped, _cron_note(home))


def lock_holder(home: Home) -> str:
    if not is_locked(home.locks / _LOCK):
        return _lease_holder(home)
    try:
        return (home.locks / _HOLDER).read_text(errors="replace").strip() or "another process"
    except OSError:
        return "another process"


def is_locked(path: Path) -> bool:
    """Asking takes the lock for an instant. The short wait keeps two who ask at once from finding each other."""
    try:
        if path.exists():  # or asking would create it, and state/ too
            with FileLock(path).acquire(timeout=0.01, poll_interval=0.002):
                return False
    except Timeout:
        return True
    except OSError:
        return False
    return False


def read_heartbeat(home: Home) -> Heartbeat | None:
    for _ in range(3):
        try:
            return msgspec.json.decode((home.locks / _HEARTBEAT).read_bytes(), type=Heartbeat)
        except OSError:
            return None
        except (msgspec.MsgspecError, UnicodeDecodeError):  # it is being written
            time.sleep(0.02)
    return None


class SchedulerLock:
    """Held by a home's one scheduler. It is a lock on this host and a lease between hosts, and has the heartbeat."""

    def __init__(self, home: Home, *, runs_forever: bool) -> None:
        self._home = home
        self._runs_forever = runs_forever
        self._lock = FileLock(home.locks / _LOCK)
        self._locked_file: os.stat_result | None = None
        self._lease = _Lease(home)
        self._process = ProcessId.of(os.getpid())
        self._began = time.monotonic()
        self._last_beat: float | None = None

    def __enter__(self) -> Self:
        self.acquire()
        return self

    def __exit__(self, *_: object) -> None:
        self._lease.release()
        self._lock.release()

    def acquire(self) -> None:
        """Call it again after the lock's file has been deleted."""
        home = self._home
        self._lock.release()
        try:
            self._lock.acquire(timeout=0.3, poll_interval=0.02)
        except Timeout:
            holder = lock_holder(home) or "another process"
            raise DroplineError(f"{home.root} already has a scheduler: {holder}. Stop that one first.") from None
        self._locked_file = self._stat_lock_file()
        self._lease.acquire()
        holder = f"process {os.getpid()} on {socket.gethostname()}, since {clock.stamp()}\n"
        _try_write(home.locks / _HOLDER, holder.encode())
        (home.locks / _CRON_MARK).unlink(missing_ok=True)  # or it would hide this scheduler's death

    def is_intact(self) -> bool:
        """False once the lock's file is deleted, when a second scheduler could lock a new one.

        Asking renews the lease, and raises if another host has taken that.
        """
        self._lease.renew()
        current = self._stat_lock_file()
        return bool(current and self._locked_file and os.path.samestat(current, self._locked_file))

    def _stat_lock_file(self) -> os.stat_result | None:
        try:
            return (self._home.locks / _LOCK).stat()
        except OSError:
            return None

    def beat(self, scripts: Iterable[ScriptState], every: float) -> None:
        now = time.monotonic()
        path = self._home.locks / _HEARTBEAT
        if self._last_beat is not None and now < self._last_beat + every and path.exists():
            return
        self._last_beat = now
        unit = os.environ.get(UNIT_VARIABLE, "")
        search_path = os.environ.get("PATH", "")
        heartbeat = Heartbeat(self._process, self._began, now, self._runs_forever, unit, search_path, tuple(scripts))
        try:
            _try_write(path, msgspec.json.encode(heartbeat))
        except UnicodeError:  # PATH is not text
            return

    def note_clean_stop(self) -> None:
        """So that the patrol does not restart a scheduler that a person stopped."""
        locks = self._home.locks
        try:
            (locks / _HEARTBEAT).replace(locks / _STOPPED)
            fs.sync([locks])
        except OSError:
            return


def _try_write(path: Path, data: bytes) -> None:
    """In place, which most file systems allow when they are full. A failure must not stop the line."""
    try:
        fs.write(path, data)
    except OSError:
        return


class _LeaseFile(msgspec.Struct, frozen=True):
    host: str = ""
    token: str = ""  # empty once it is released


class _Lease:
    """One scheduler for each home, even between hosts whose file system does not share locks.

    The holder touches the file every few seconds. No two clocks are compared: a newcomer watches whether the file's
    time changes, and a holder that finds another's token in it exits.
    """

    def __init__(self, home: Home) -> None:
        self._home = home
        self._ours = _LeaseFile(socket.gethostname(), os.urandom(8).hex())

    def acquire(self) -> None:
        """Call it with the lock, which already rules out another holder on this host."""
        found, renewed_at = _read_lease(self._home)
        is_foreign = found.host not in ("", self._ours.host)
        deadline = time.monotonic() + _LEASE_SECONDS
        while is_foreign and found.token and time.monotonic() < deadline:
            time.sleep(0.1)
            found, latest = _read_lease(self._home)
            if found.token and latest != renewed_at:
                raise self._held_by(found)
        self._write(self._ours)
        if is_foreign:
            time.sleep(_LEASE_CONTEST_SECONDS)
            self.renew()

    def renew(self) -> None:
        found, _ = _read_lease(self._home)
        if found == self._ours:
            try:
                os.utime(self._home.state / _LEASE)
            except OSError:
                return  # the next renewal tries again
        elif found.token:
            raise self._held_by(found)
        elif self._home.state.exists():  # if not, the scheduler first creates it, with its private mode
            self._write(self._ours)

    def release(self) -> None:
        found, _ = _read_lease(self._home)
        if found == self._ours:
            self._write(_LeaseFile(self._ours.host))

    def _write(self, lease: _LeaseFile) -> None:
        try:
            fs.replace(self._home.state / _LEASE, msgspec.json.encode(lease), durable=False)
        except OSError:
            return  # a full disk must not stop the line

    def _held_by(self, other: _LeaseFile) -> DroplineError:
        return DroplineError(f"{self._home.root} already has a scheduler, on {other.host}. Stop that one first.")


def _read_lease(home: Home) -> tuple[_LeaseFile, float]:
    """With the time of its last renewal. The file is opened, since a shared file system may cache a mere `stat`."""
    try:
        with open(home.state / _LEASE, "rb", buffering=0) as file:
            return msgspec.json.decode(file.read(4096), type=_LeaseFile), os.fstat(file.fileno()).st_mtime
    except (OSError, msgspec.MsgspecError, UnicodeDecodeError):
        return _LeaseFile(), 0


def _lease_holder(home: Home) -> str:
    """Only for showing, since it compares the file's time with this host's clock."""
    lease, renewed_at = _read_lease(home)
    if lease.token and lease.host != socket.gethostname() and time.time() - renewed_at < _LEASE_SECONDS:
        return f"a process on {lease.host}"
    return ""


def note_cron_run(home: Home) -> None:
    """Beside a scheduler, `work` was run by hand, and says nothing of what follows once that one is gone."""
    if not lock_holder(home):
        _try_write(home.locks / _CRON_MARK, f"{clock.stamp()}\n".encode())


def _cron_note(home: Home) -> str:
    try:
        age = abs(time.time() - (home.locks / _CRON_MARK).stat().st_mtime)
    except OSError:
        return ""
    if age >= _LONGEST_CRON_GAP:
        return ""
    return f"The scripts run without a scheduler: `dropline work` last did {clock.span(round(age))} ago."


def pause_reason(home: Home) -> str:
    """Who paused the line, when and why. Nothing if it is not paused."""
    try:
        text = (home.paused).read_text(errors="replace")
    except FileNotFoundError:
        return ""
    return one_line(text, 300) or "paused by hand"


def pause(home: Home, person: str, reason: str) -> None:
    why = f": {reason}" if reason else ""
    fs.replace(home.paused, f"paused by {person} at {clock.stamp()}{why}\n".encode())
    journal.remark(home, person, f"paused the line{why}")


def resume(home: Home, person: str) -> None:
    (home.paused).unlink(missing_ok=True)
    fs.sync([home.state])
    journal.remark(home, person, "resumed the line")


class WorkerInfo(msgspec.Struct, frozen=True):
    """The process that works on a ticket, noted for the patrol."""

    token: str  # as in the record's `worker`
    process: ProcessId
    began: float  # on `time.monotonic()`


def note_worker(home: Home, task_id: str, token: str, pid: int) -> None:
    info = WorkerInfo(token, ProcessId.of(pid), time.monotonic())
    _try_write(home.logs / task_id / "worker.json", msgspec.json.encode(info))


def worker_of(home: Home, task_id: str) -> WorkerInfo | None:
    return fs.load_json(home.logs / task_id / "worker.json", WorkerInfo, ignoring=OSError)
