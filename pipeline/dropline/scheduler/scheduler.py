"""`dropline run`: wake the scripts when files change. It moves no file itself, and may be killed at any time."""

import os
import signal
import socket
import time
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import NamedTuple

from dropline.home import Folder, Home
from dropline.scheduler import process, runner
from dropline.scheduler.liveness import SchedulerLock, ScriptState
from dropline.scheduler.process import Connection, Hint, Report, StopSignal
from dropline.scheduler.runner import CrashTracker, Script
from dropline.scheduler.watcher import Watcher
from dropline.store import journal
from dropline.store.journal import Event
from dropline.store.store import Store
from dropline.util import clock
from dropline.util.errors import DroplineError

RESCAN_SECONDS = 300  # between two looks at every file
_CHECK_SECONDS = 2  # between two looks at the folders' own times, which find lost events and deleted folders
_BEATS_IN_A_STALL = 10
_MOST_FAILURES = 4  # in a row, after which `--until-idle` gives up
_IDLE_SECONDS = 20  # before an idle script is ended; a fork is cheap, but a model's client takes a second to import
_DEBOUNCE_SECONDS = 0.3

Display = Callable[[Sequence[Event]], float | None]  # shows new events, and returns when to be called again


class _FolderStat(NamedTuple):
    inode: int
    modified: int


class Scheduler:
    def __init__(self, store: Store, scripts: Sequence[type[Script]], display: Display) -> None:
        self.store = store
        self.home = store.home
        self.display = display
        self.scripts = [ScriptProcess(kind, store, self._descriptors) for kind in scripts]
        self._watcher: Watcher | None = None
        self._folders: dict[Folder, _FolderStat] = {}
        self._had_events: set[Folder] = set()  # since the last check
        self._next_check = 0.0
        self._next_rescan = 0.0
        self._folders_when_idle: dict[Folder, _FolderStat] | None = None

    def run(self, *, until_idle: bool) -> None:
        for script in self.scripts:
            script.kind.preflight(self.store)
        self.home.create()
        with SchedulerLock(self.home, runs_forever=not until_idle) as self._lock:
            self._stop = StopSignal(signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
            tail = journal.Tail(self.home)
            try:
                self._beat()
                self._loop(tail, until_idle)
            finally:
                if self._stop.received:
                    self._lock.note_clean_stop()  # first, in case the rest is cut short
                self._end_all()
                self.display(tail.new_events())

    def _loop(self, tail: journal.Tail, until_idle: bool) -> None:
        readable: set[int] = set()
        while not self._stop.received:
            if self._watcher and self._watcher.fileno() in readable:
                self._relay_hints(self._watcher)
            clock_went_back = self._next_check > time.time() + _CHECK_SECONDS
            if time.time() >= self._next_check or clock_went_back:
                self._check()
            if not self._watcher:  # before the scripts rescan, so that no change falls in between
                self._watcher = Watcher(self.home, self.store.config.watch, self._descriptors())
            for script in self.scripts:
                remark = script.advance(readable)
                if remark:
                    self._remark(remark)
            if until_idle and self._is_finished():
                return
            times = [self._next_check, self.display(tail.new_events()), *(script.next_time for script in self.scripts)]
            connections = [script.wire for script in self.scripts if script.wire]
            readable = process.wait(
                [self._stop.descriptor, self._watcher.fileno(), *(each.fileno() for each in connections)],
                min(at for at in times if at is not None),
                writers=[each.fileno() for each in connections if each.unsent],
            )

    def _relay_hints(self, watcher: Watcher) -> None:
        hints = watcher.receive()
        with_place = [hint for hint in hints if hint.place]
        if len(with_place) < len(hints) or watcher.closed:
            self._next_check = self._next_rescan = 0
        self._had_events.update(hint.place.folder for hint in hints if hint.place)
        for script in self.scripts:
            script.tell(with_place)
        if watcher.closed:
            self._end_watcher()
            self._remark("the file watcher stopped; restarting")
            time.sleep(0.1)

    def _check(self) -> None:
        """Find what events do not tell: a deleted folder or lock, a new configuration, a change with no event."""
        now = time.time()
        self._next_check = now + _CHECK_SECONDS
        before, self._folders = self._folders, _stat_folders(self.home)
        if before and (_is_replaced(before, self._folders) or not self._lock.is_intact()):
            self._restore_folders()
        self._reload_config()
        changed = {folder for folder, stat in self._folders.items() if stat != before.get(folder)}
        to_rescan = changed - self._had_events
        self._had_events.clear()
        if now >= self._next_rescan:
            self._next_rescan = now + RESCAN_SECONDS
            to_rescan = set(Folder)
        self._beat()
        for script in self.scripts:
            if to_rescan.intersection(script.kind.folders):
                script.tell([Hint(None)])

    def _reload_config(self) -> None:
        watch_mode = self.store.config.watch
        if not self.store.live.refresh():
            return
        if self.store.config.watch != watch_mode:
            self._end_watcher()
        if self.store.live.problem:
            self._remark(f"{self.store.live.problem} The last good configuration stays in force.")
        else:
            self._remark("configuration reloaded")
        self._next_rescan = 0

    def _beat(self) -> None:
        states = (script.state for script in self.scripts if script.pid)
        self._lock.beat(states, self.store.config.stall / _BEATS_IN_A_STALL)

    def _restore_folders(self) -> None:
        """A deleted folder takes its watch with it, and a deleted state/ takes the locks."""
        try:
            self.home.create()
            remark = "a folder was deleted or replaced; it is back, and watched again"
        except OSError as error:  # the next check tries again
            remark = f"a folder was deleted or replaced, and cannot be created: {error.strerror}"
        if not self._lock.is_intact():
            self._end_all()
            self._lock.acquire()
        self._end_watcher()
        self._remark(remark)
        self._folders = _stat_folders(self.home)
        self._next_rescan = 0

    def _is_finished(self) -> bool:
        """Events arrive late, so the line is idle only once a rescan of everything has changed nothing."""
        for script in self.scripts:
            if script.fault or script.failures >= _MOST_FAILURES:
                raise DroplineError(script.fault or f"{script.kind.name} keeps failing. See the messages above.")
        busy = [script for script in self.scripts if not script.idle]
        if busy:
            if all(script.kind.debounced for script in busy):
                for script in busy:
                    script.skip_debounce()
            return False
        folders = _stat_folders(self.home)
        if folders == self._folders_when_idle:
            return True
        self._folders_when_idle = folders
        for script in self.scripts:
            script.tell([Hint(None)], now=True)
        return False

    def _end_watcher(self) -> None:
        if self._watcher:
            self._watcher.close()
            self._watcher = None

    def _end_all(self) -> None:
        self._end_watcher()
        for script in self.scripts:
            script.close()
        deadline = time.monotonic() + 3
        for script in self.scripts:
            script.reap(max(deadline - time.monotonic(), 0.2))

    def _descriptors(self) -> list[int]:
        """Those that a forked child must close. filelock closes the lock's by itself."""
        connections = (self._watcher, *(script.wire for script in self.scripts))
        return [self._stop.descriptor, self._stop.writer, *(each.fileno() for each in connections if each)]

    def _remark(self, note: str) -> None:
        journal.remark(self.home, "run", note)


def _stat_folders(home: Home) -> dict[Folder, _FolderStat]:
    found = {}
    for folder, path in home.folders.items():
        try:
            status = os.stat(path)
        except OSError:
            continue
        found[folder] = _FolderStat(status.st_ino, status.st_mtime_ns)
    return found


def _is_replaced(before: dict[Folder, _FolderStat], now: dict[Folder, _FolderStat]) -> bool:
    """Whether any folder is missing, or is not the one that it was."""
    return any(each not in before or each not in now or before[each].inode != now[each].inode for each in Folder)


class ScriptProcess:
    """The scheduler's handle on one script, whose process starts when it is needed and ends when it is long idle."""

    def __init__(self, kind: type[Script], store: Store, inherited: Callable[[], Iterable[int]]) -> None:
        self.kind = kind
        self.wire: Connection[Report] | None = None
        self.pid = 0
        self.fault = ""
        self.failures = 0  # deaths since it last finished its work
        self._store = store
        self._inherited = inherited
        self._crashes = CrashTracker()
        self._pending: list[Hint] = []
        self._send_at = 0.0
        self._hints_sent = 0
        self._report = Report()
        self._last_active = 0.0

    @property
    def idle(self) -> bool:
        if self._pending:
            return False
        return not self.wire or (self._report.hints == self._hints_sent and not self._report.busy)

    @property
    def state(self) -> ScriptState:
        answered = self._report.hints
        return ScriptState(self.kind.__name__.lower(), self.pid, answered, has_unanswered=answered < self._hints_sent)

    @property
    def next_time(self) -> float | None:
        if self._pending:
            return self._send_at
        if self._may_end:
            return self._last_active + _IDLE_SECONDS
        return None

    @property
    def _may_end(self) -> bool:
        return bool(self.wire) and self.idle and not self.kind.resident and not self._report.has_timers

    def tell(self, hints: Sequence[Hint], *, now: bool = False) -> None:
        """Queue the hints that concern this script, for `advance` to send."""
        wanted = [hint for hint in hints if not hint.place or hint.place.folder in self.kind.folders]
        if not wanted or not self.kind.is_needed(self._store.config):
            return
        if self.kind.debounced and not self._pending and not now:
            self._send_at = max(self._send_at, time.time() + _DEBOUNCE_SECONDS)
        self._pending += wanted

    def skip_debounce(self) -> None:
        if not self.failures:
            self._send_at = 0

    def advance(self, readable: set[int]) -> str:
        """Send hints and read reports. Returns a remark if the process died."""
        remark = ""
        if self.wire and self.wire.fileno() in readable:
            self._read_reports(self.wire)
            if self.wire.closed:
                remark = self._schedule_restart()
        now = time.time()
        if self._pending and now >= self._send_at:
            connection = self.wire or self._start()
            connection.send(self._pending)
            self._hints_sent += len(self._pending)
            self._pending = []
            self._last_active = now
        elif self._may_end and now >= self._last_active + _IDLE_SECONDS:
            self.close()
            self.reap()
        elif self.wire:
            self.wire.send()
        return remark

    def close(self) -> None:
        if self.wire:
            process.kill(self.pid, signal.SIGTERM)  # a closed socket alone would mean that the scheduler was killed
            self.wire.socket.close()
            self.wire = None

    def reap(self, timeout: float = 5) -> int:
        """The exit code. A process that does not end in time is killed, which is always safe."""
        pid, self.pid = self.pid, 0
        deadline = time.monotonic() + timeout
        while pid:
            if time.monotonic() > deadline:
                process.kill(pid)
            ended, status = os.waitpid(pid, os.WNOHANG)
            if ended:
                return os.waitstatus_to_exitcode(status)
            time.sleep(0.002)
        return 0

    def _read_reports(self, connection: Connection[Report]) -> None:
        for report in connection.receive():
            self._report = report
            self._last_active = time.time()
            self.fault = report.fault
            if self.idle:
                self.failures = 0

    def _schedule_restart(self) -> str:
        self.close()
        code = self.reap()
        self._crashes.note_exit(code)
        if code in (0, -signal.SIGKILL, -signal.SIGTERM):  # a kill from outside is no failure of the script
            delay = 0.05
        else:
            self.failures += 1
            delay = clock.backoff(self.failures, first=0.2, longest=30)
        self._pending.append(Hint(None))
        self._send_at = time.time() + delay
        how = f"exited with {code}" if code >= 0 else f"was killed by signal {-code}"
        return f"{self.kind.name} {how}; restarting"

    def _start(self) -> Connection[Report]:
        ours, theirs = socket.socketpair()
        store = Store(self._store.home, self.kind.name, self._store.live)
        main = partial(runner.run_under_scheduler, self.kind, store, theirs, self._crashes)
        with theirs:
            self.pid = process.fork(self.kind.name, main, [ours.fileno(), *self._inherited()])
        self.wire = Connection(ours, Report)
        self._hints_sent = 0
        self._report = Report()
        return self.wire
