"""The patrol of everything but the runs.

First the line's own processes: the scheduler, the ledger's lock and the scripts. Then the disk, the queues, the
providers, the channels and the outbox, where a fault is reported until it clears.
"""

import fcntl
import os
import subprocess
import time
from collections.abc import Callable, Mapping
from pathlib import Path

import psutil

from dropline.channels import intake
from dropline.channels.base import fetched_channels
from dropline.home import APPROVED, GATED, INBOX, ROUTED, WORKING, Folder, Home
from dropline.llm.breaker import CREDIT_RETURNS
from dropline.patrol import incidents, service_units
from dropline.patrol.incidents import IncidentLog
from dropline.patrol.runs import is_suspended, open_connections
from dropline.scheduler import liveness
from dropline.scheduler.liveness import HEARTBEAT_SLACK, Heartbeat, SchedulerStatus, ScriptState, scheduler_status
from dropline.store import journal
from dropline.store.index import FolderListing, ListingEntry
from dropline.store.outbox import Outbox
from dropline.store.store import Store
from dropline.util import clock, fs
from dropline.util.errors import DroplineError
from dropline.util.limits import KIB, MIB
from dropline.util.text import one_line, readable

PROCESS_KINDS = ("lock", "scheduler", "script")
_LOCK_SECONDS = 1
_START_SECONDS = 30
_RESCAN_SECONDS = 10  # for the scheduler to act on a touched folder
_RESERVE_BYTES = 256 * KIB
_JOURNAL_BYTES = 512 * KIB
_PROVIDER_ADVICE = {
    "outage": "",
    "credit": f"The tickets go on by themselves {CREDIT_RETURNS}",
    "unreachable": "Correct the model's `base_url` or start its server, and the tickets go on by themselves.",
    "login": "Log in again, and the tickets go on by themselves.",
    "refused": "Fix what the model's server says, and the tickets go on by themselves.",
}


class ProcessPatrol:
    def __init__(self, store: Store, log: IncidentLog) -> None:
        self.home = store.home
        self.config = store.config
        self.log = log
        self.found_fault = False  # or found the ledger locked, which may yet turn out to be no fault

    def inspect(self) -> None:
        self._check_scheduler()
        self._check_ledger_lock()
        if not self.found_fault:
            self._check_scripts()

    def _check_scheduler(self) -> None:
        status = scheduler_status(self.home)
        live = status.live_heartbeat
        if live:
            try:
                self._check_live_scheduler(status, live)
            except psutil.NoSuchProcess:
                return  # the next patrol finds it dead
        elif status.is_running:
            self._check_unreachable_scheduler(status)
        elif status.heartbeat and status.heartbeat.runs_forever:
            self._restart(status.heartbeat, f"the scheduler (process {status.heartbeat.process.pid}) died")

    def _check_live_scheduler(self, status: SchedulerStatus, heartbeat: Heartbeat) -> None:
        process = psutil.Process(heartbeat.process.pid)
        suspended = is_suspended(process)
        hung_for = status.hung_for(self.config.stall, slack=0 if suspended else HEARTBEAT_SLACK)
        if not hung_for:
            if time.monotonic() - heartbeat.began < self.config.stall:  # one that keeps dying is one incident
                self.log.keep("scheduler")
            return
        if self.log.find("disk") and not suspended:
            self.log.keep("scheduler")  # it may be unable to write its heartbeat
            return
        fault = f"the scheduler (process {process.pid}) has hung for {clock.span(hung_for)}"
        if suspended or not heartbeat.runs_forever:
            self._wake_or_kill("scheduler", "", fault, process)
        else:
            self._restart(heartbeat, fault, hung=process)

    def _check_unreachable_scheduler(self, status: SchedulerStatus) -> None:
        """It is starting or ending, or it runs in another container."""
        self.log.keep("scheduler")
        last_beat = status.heartbeat and status.heartbeat.at
        if self.log.lasted("heartbeat", (status.holder, last_beat)) >= self.config.stall + HEARTBEAT_SLACK:
            ask = "The patrol cannot reach that process. End it, and start `dropline run`."
            self._report("scheduler", "", f"the scheduler ({status.holder}) gives no sign of life", ask=ask)

    def _restart(self, last: Heartbeat, fault: str, hung: psutil.Process | None = None) -> None:
        most = self.config.patrol.restarts
        if not last.process.is_local:
            self._report("scheduler", "", f"{fault} on {last.process.host}", ask="Start it again there.")
            return
        if not self.log.may_restart("scheduler", most):
            ask = "Find the cause with `dropline logs`, and start it again."
            self._report("scheduler", "", f"{fault}, and its {most} restarts an hour are used up", ask=ask)
            return
        try:
            if hung:
                hung.kill()
            self._report("scheduler", "", fault, remedy=_restart_scheduler(self.home, last))
        except (DroplineError, OSError, psutil.Error) as error:
            remedy = f"it could not be restarted: {error}".rstrip(".")
            self._report("scheduler", "", fault, remedy=remedy, ask="Fix that, and start it again.")

    def _check_ledger_lock(self) -> None:
        if _can_lock_ledger(self.home):
            return
        self.found_fault = True
        holder = _flock_holder(self.home.state)
        try:
            written = self.home.intent.stat().st_mtime_ns  # a busy line may never let go for long, but it writes
        except OSError:
            written = 0
        lasted = self.log.lasted("lock", (holder, written))
        if lasted < self.config.stall:
            self.log.keep("lock")
            return
        fault = f"the ledger's lock has been held for {clock.span(lasted)}, so no file can move"
        ours = _processes_under(scheduler_status(self.home).live_heartbeat).get(holder)
        if ours:
            try:
                self._wake_or_kill("lock", "", f"{fault}: {ours.name()} (process {holder}) has it", ours)
                return
            except psutil.Error:
                pass  # a person must end it
        ask = f"Process {holder} has it, and is not the scheduler's. End it." if holder else "End its holder."
        self._report("lock", "", fault, ask=ask)

    def _check_scripts(self) -> None:
        heartbeat = scheduler_status(self.home).live_heartbeat
        if not heartbeat:
            return
        processes = _processes_under(heartbeat)
        for script in heartbeat.scripts:
            try:
                if script.pid in processes:
                    self._check_script(script, processes[script.pid])
            except psutil.Error:
                continue

    def _check_script(self, script: ScriptState, process: psutil.Process) -> None:
        suspended = is_suspended(process)
        if not script.has_unanswered and not suspended:
            return
        calls = open_connections(process)
        commands = [] if script.name == "work" else [each.pid for each in process.children()]
        state = (script.pid, script.answered, suspended, calls, commands, int(process.cpu_times().user))
        limit: float = self.config.stall
        if not suspended:
            limit += HEARTBEAT_SLACK
            if calls or commands:  # a model call, a push or a check has a deadline of its own
                limit += self.config.timeout
        lasted = self.log.lasted(f"script {script.name}", state)
        if lasted >= limit:
            self._wake_or_kill("script", script.name, f"`{script.name}` has hung for {clock.span(lasted)}", process)

    def _wake_or_kill(self, kind: str, about: str, fault: str, process: psutil.Process) -> None:
        """Waking loses nothing. Killing is safe, and whatever started the process starts another."""
        if is_suspended(process):
            process.resume()
            self._report(kind, about, fault, remedy="it was suspended, and is woken")
        elif self.log.may_restart(f"{kind} {about}", self.config.patrol.restarts):
            process.kill()
            self._report(kind, about, fault, remedy="it is ended" if kind == "scheduler" else "it is restarted")
        else:
            self._report(kind, about, fault, ask=f"Restarts have not helped. Look at process {process.pid}.")

    def _report(self, kind: str, about: str, fault: str, *, remedy: str = "", ask: str = "") -> None:
        self.found_fault = True
        self.log.report(kind, about, fault, remedy=remedy, ask=ask)


def _processes_under(live: Heartbeat | None) -> dict[int, psutil.Process]:
    """The only processes that may be signalled: those under a scheduler that is proved to be this home's."""
    if not live:
        return {}
    try:
        return {each.pid: each for each in psutil.Process(live.process.pid).children(recursive=True)}
    except psutil.Error:
        return {}


def _can_lock_ledger(home: Home) -> bool:
    """The ledger's lock is on a folder, which filelock cannot open."""
    descriptor = os.open(home.state, os.O_RDONLY)
    deadline = time.monotonic() + _LOCK_SECONDS
    try:
        while time.monotonic() < deadline:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
                return True
            except BlockingIOError:
                time.sleep(0.002)
        return False
    finally:
        os.close(descriptor)


def _flock_holder(path: Path) -> int:
    """A pid, or 0 where the system does not tell."""
    try:
        inode = path.stat().st_ino
        rows = [row.split() for row in Path("/proc/locks").read_text().splitlines()]
    except OSError:
        return 0
    for _, kind, _, _, pid, file, *_ in rows:
        # The device is not compared: on overlayfs and Btrfs it is not the one that `stat` gives.
        if kind == "FLOCK" and file.endswith(f":{inode}") and _has_open(pid, path):
            return int(pid)
    return 0


def _has_open(pid: str, path: Path) -> bool:
    try:
        return any(os.path.realpath(descriptor) == str(path) for descriptor in Path(f"/proc/{pid}/fd").iterdir())
    except OSError:
        return False


def _restart_scheduler(home: Home, dead: Heartbeat) -> str:
    """Start it in the way that it was started. Returns what was done, or raises `DroplineError` with the reason."""
    _wait_until(lambda: not scheduler_status(home).is_running or _successor(home, dead))
    manager, _, unit = dead.unit.partition(" ")
    if _successor(home, dead):
        return f"{manager or 'someone else'} restarted it"
    if manager:
        for command in service_units.restart_commands(manager, unit):
            _run_service_manager(command)
        if not _wait_until(lambda: _successor(home, dead)):
            raise DroplineError(f"{manager} took the order, but {unit} did not come up. See its log")
        return f"restarted through {manager}"
    log = incidents.folder_of(home) / "scheduler.log"
    env = dict(os.environ)
    if dead.path:
        env["PATH"] = dead.path
    with log.open("wb") as output:
        child = subprocess.Popen(
            service_units.command(home, "run"),
            cwd=home.root,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,  # it would only repeat the journal
            stderr=output,
            start_new_session=True,
        )
    _wait_until(lambda: _successor(home, dead) or child.poll() is not None)
    successor = _successor(home, dead)
    if not successor:
        last_line = readable(log.read_bytes()[-2000:]).strip().rpartition("\n")[2].removeprefix("dropline: ")
        raise DroplineError(one_line(last_line) or "it did not come up")
    return f"restarted as process {successor.process.pid}"


def _run_service_manager(command: list[str]) -> None:
    # Cron does not say where the user's systemd listens.
    env = {"XDG_RUNTIME_DIR": f"/run/user/{os.getuid()}", **os.environ}
    try:
        done = subprocess.run(command, env=env, stdin=subprocess.DEVNULL, capture_output=True, timeout=_START_SECONDS)
    except subprocess.TimeoutExpired:
        raise DroplineError(f"`{' '.join(command)}` did not answer") from None
    if done.returncode:
        raise DroplineError(f"`{' '.join(command)}` said: {one_line(readable(done.stderr or done.stdout))}")


def _successor(home: Home, dead: Heartbeat) -> Heartbeat | None:
    live = scheduler_status(home).live_heartbeat
    return live if live and live.process != dead.process else None


def _wait_until(condition: Callable[[], object]) -> bool:
    deadline = time.monotonic() + _START_SECONDS
    while not condition():
        if time.monotonic() >= deadline:
            return False
        time.sleep(0.05)
    return True


def check_disk(store: Store, log: IncidentLog) -> None:
    """A reserve is deleted when the disk fills, so that there is room to record that and to tell the operator."""
    status = os.statvfs(store.home.root)
    reserve = incidents.folder_of(store.home) / "reserve"
    free = status.f_bavail * status.f_frsize // MIB
    least: float = store.config.patrol.disk_mb
    if log.find("disk"):  # or a disk that hovers at the limit would be a new incident each minute
        least *= 1.25
    lacks_inodes = status.f_files > 0 and status.f_favail < 100
    if lacks_inodes or free < least:
        reserve.unlink(missing_ok=True)
        left = f"room for {status.f_favail} more files" if lacks_inodes else f"{free} MiB left"
        ask = "Make room: `dropline archive` frees what ended tickets hold."
        log.report("disk", "", f"the disk of {store.home.root} is nearly full, with {left}", ask=ask)
    elif not reserve.exists():
        try:
            fs.write(reserve, os.urandom(_RESERVE_BYTES))
        except OSError:
            return  # the next patrol tries again


def due_in(
    folder: Folder, listings: Mapping[Folder, Mapping[str, ListingEntry]], now: float, *, is_paused: bool
) -> list[str]:
    """The files that have no reason to lie where they do."""

    def has_reason(entry: ListingEntry) -> bool:
        return entry.not_before > now if entry.not_before else bool(entry.waiting)

    if folder is ROUTED and (is_paused or listings[WORKING]):
        return []
    if folder is GATED and any(map(has_reason, listings[GATED].values())):  # the rest may be follow-ups to that one
        return []
    return sorted(name for name, entry in listings[folder].items() if not has_reason(entry))


def check_queues(store: Store, log: IncidentLog) -> None:
    home, config = store.home, store.config
    listings = {folder: FolderListing(home, folder).refresh() for folder in (INBOX, GATED, ROUTED, WORKING, APPROVED)}
    scheduler = scheduler_status(home)
    if scheduler.was_stopped:  # what waits because a person stopped the line is no fault
        return
    _check_providers(store, log, [*listings[GATED].values(), *listings[ROUTED].values()])
    events = journal.Tail(home, _JOURNAL_BYTES).new_events()
    last_to_leave = {event.source: event for event in events if event.source != event.target}
    for folder, listing in listings.items():
        due = due_in(folder, listings, time.time(), is_paused=bool(liveness.pause_reason(home)))
        if folder is WORKING:
            due = [name for name in due if _is_orphan(home, listing[name].id)]
        if not due:
            continue
        limit = config.stall + config.settle
        if folder in (GATED, APPROVED):  # a model may be judging the first one, or a check running on it
            limit += config.timeout
        lasted = log.lasted(f"queue {folder}", last_to_leave.get(folder))
        if lasted >= limit:
            more = f" and {len(due) - 1} more" if len(due) > 1 else ""
            fault = f"nothing has left {folder} for {clock.span(lasted)}, where {due[0]}{more} should have"
            _report_queue(log, folder, fault, scheduler)


def _report_queue(log: IncidentLog, folder: Folder, fault: str, scheduler: SchedulerStatus) -> None:
    known = log.find("queue", folder)
    if not scheduler.is_running:
        log.report("queue", folder, fault, ask="No scheduler is running. Start `dropline run`.")
    elif not known:
        os.utime(log.home.folders[folder])
        log.report("queue", folder, fault, remedy="the scheduler is told to look again")
    elif time.time() - known.opened > _RESCAN_SECONDS:
        log.report("queue", folder, fault, ask="`dropline logs` and `dropline fsck` may say why.")
    else:
        log.keep("queue", folder)


def _is_orphan(home: Home, task_id: str) -> bool:
    worker = liveness.worker_of(home, task_id)
    return not worker or (worker.process.is_local and not worker.process.is_alive)


def _check_providers(store: Store, log: IncidentLog, entries: list[ListingEntry]) -> None:
    """A budget's pause is the operator's own choice. A provider's is a fault, which the line itself keeps probing."""
    reasons = {entry.waiting: entry.reason for entry in entries if entry.waiting in _PROVIDER_ADVICE}
    for waiting, reason in reasons.items():
        if log.lasted(f"provider {waiting}") >= store.config.stall or log.find("provider", waiting):
            log.report("provider", waiting, f"tickets wait for a model: {reason}", ask=_PROVIDER_ADVICE[waiting])


def check_channels(store: Store, log: IncidentLog) -> None:
    home, config = store.home, store.config
    scheduler = scheduler_status(home)
    if scheduler.was_stopped:
        return
    problems = intake.fetch_problems(home)
    for name in fetched_channels(config):
        fetched = intake.fetched_at(home, name)
        problem = problems.get(name, "")
        if not fetched and not problem and not scheduler.is_running:
            continue  # nobody has tried yet
        limit: float = config.stall
        if not problem:
            limit += 2 * config.channels[name].poll
        if log.lasted(f"channel {name}", fetched) >= limit:
            since = f"since {clock.stamp(fetched)}" if fetched else "yet"
            why = f": {problem}" if problem else ""
            fault = f"the channel {name} has not been fetched {since}{why}"
            log.report("channel", name, fault, ask="`dropline doctor` tries its login.")


def check_outbox(store: Store, log: IncidentLog) -> None:
    outbox = Outbox(store.home)
    waiting = [] if scheduler_status(store.home).was_stopped else outbox.waiting()[0]
    oldest = {message.to.source: message for message in reversed(waiting)}
    for name, message in oldest.items():
        lasted = log.lasted(f"outbox {name}", message.key)
        if lasted >= store.config.stall:
            receipt = outbox.receipt(message)
            why = f": {receipt.fault}" if receipt and receipt.fault else ""
            fault = f"a message to {name} about {message.about} has waited for {clock.span(lasted)}{why}"
            log.report("outbox", name, fault, ask="It is kept, and tried again. `dropline doctor` tries the login.")
    if any(outbox.folder.glob("*.trouble")):
        log.report("outbox", "", "a message failed, or may not have arrived", ask="`dropline status` says which.")
