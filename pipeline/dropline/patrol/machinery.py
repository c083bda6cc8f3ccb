"""The patrol of the line's own processes: the ledger's lock, the scheduler and its scripts."""

import fcntl
import os
import time
from contextlib import suppress
from pathlib import Path

import psutil

from dropline import clock
from dropline.errors import DroplineError
from dropline.line import Line
from dropline.patrol import revival
from dropline.patrol.casebook import Casebook
from dropline.patrol.signs import calls_of, is_stopped
from dropline.running import presence, pulse
from dropline.running.pulse import BETWEEN_BEATS, Pulse, ScriptPulse

KINDS = ("lock", "scheduler", "script")
_LOCK_SECONDS = 1


class Machinery:
    def __init__(self, line: Line, book: Casebook) -> None:
        self.home = line.home
        self.config = line.config
        self.book = book
        self.is_locked = False
        self.was_at_fault = False

    def inspect(self) -> None:
        self._scheduler()
        self._lock()
        if not self.is_locked and not self.was_at_fault:
            for script, process in self._scripts():
                with suppress(psutil.Error):
                    self._script(script, process)

    def _scheduler(self) -> None:
        # In this order, a scheduler that a person stops between the two looks is not taken for dead.
        who, last = presence.holder(self.home), pulse.read(self.home)
        if last and last.process.is_alive:
            with suppress(psutil.NoSuchProcess):
                self._living(last, psutil.Process(last.process.pid))
        elif who:
            self._out_of_reach(who, last)
        elif last and last.stays:
            self._revive(last, f"the scheduler (process {last.process.pid}) died")

    def _living(self, last: Pulse, process: psutil.Process) -> None:
        now, stall = time.monotonic(), self.config.stall
        if now - last.at < stall + (0 if is_stopped(process) else BETWEEN_BEATS):
            if now - last.began < stall:  # one that keeps dying is one incident
                self.book.keep("scheduler")
        elif self.book.find("disk") and not is_stopped(process):
            self.book.keep("scheduler")  # it may be unable to write its pulse
        else:
            fault = f"the scheduler (process {process.pid}) has hung for {clock.span(now - last.at)}"
            if is_stopped(process) or not last.stays:
                self._shake("scheduler", "", fault, process)
            else:
                self._revive(last, fault, hung=process)

    def _out_of_reach(self, who: str, last: Pulse | None) -> None:
        """It is starting or ending, or it runs in another container."""
        self.book.keep("scheduler")
        if self.book.lasted("pulse", (who, last and last.at)) >= self.config.stall + BETWEEN_BEATS:
            ask = "The patrol cannot reach that process. End it, and start `dropline run`."
            self._report("scheduler", "", f"the scheduler ({who}) gives no sign of life", ask=ask)

    def _revive(self, last: Pulse, fault: str, hung: psutil.Process | None = None) -> None:
        most, by_hand = self.config.patrol.restarts, "Find the cause with `dropline logs`, and start it again."
        if not last.process.is_local:
            self._report("scheduler", "", f"{fault} on {last.process.host}", ask="Start it again there.")
        elif not self.book.may_restart("scheduler", most):
            self._report("scheduler", "", f"{fault}, and its {most} restarts an hour are used up", ask=by_hand)
        else:
            try:
                if hung:
                    hung.kill()
                self._report("scheduler", "", fault, remedy=revival.revive(self.home, last))
            except (DroplineError, OSError, psutil.Error) as error:
                ask = "Mend that, and start it again."
                self._report("scheduler", "", fault, remedy=f"it could not be restarted: {error}".rstrip("."), ask=ask)

    def _lock(self) -> None:
        if self._can_lock():
            return
        self.is_locked = True
        holder, written = _holder_of(self.home.state), 0
        with suppress(OSError):
            written = self.home.intent.stat().st_mtime_ns  # a busy line may never let go for long, but it writes
        if (lasted := self.book.lasted("lock", (holder, written))) < self.config.stall:
            self.book.keep("lock")
            return
        fault = f"the ledger's lock has been held for {clock.span(lasted)}, so no file can move"
        with suppress(psutil.Error):
            if ours := next((each for each in self._family() if each.pid == holder), None):
                self._shake("lock", "", f"{fault}: {ours.name()} (process {holder}) has it", ours)
                return
        whose = f"Process {holder} has it, and is not the scheduler's. End it." if holder else "End its holder."
        self._report("lock", "", fault, ask=whose)

    def _can_lock(self) -> bool:
        descriptor, deadline = os.open(self.home.state, os.O_RDONLY), time.monotonic() + _LOCK_SECONDS
        try:
            while time.monotonic() < deadline:
                with suppress(BlockingIOError):
                    fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
                    return True
                time.sleep(0.002)
            return False
        finally:
            os.close(descriptor)

    def _family(self) -> list[psutil.Process]:
        """The only processes that may be signalled: those under a scheduler that is proved to be this home's."""
        with suppress(psutil.Error):
            if (last := pulse.read(self.home)) and last.process.is_alive:
                return psutil.Process(last.process.pid).children(recursive=True)
        return []

    def _scripts(self) -> list[tuple[ScriptPulse, psutil.Process]]:
        last, family = pulse.read(self.home), {each.pid: each for each in self._family()}
        return [(script, family[script.pid]) for script in (last.scripts if last else ()) if script.pid in family]

    def _script(self, script: ScriptPulse, process: psutil.Process) -> None:
        stopped = is_stopped(process)
        if not script.owes and not stopped:
            return
        calls, commands = calls_of(process), [] if script.name == "work" else [each.pid for each in process.children()]
        state = (script.pid, script.answered, stopped, calls, commands, int(process.cpu_times().user))
        # A model call, a push or a check has a deadline of its own.
        allowance = self.config.timeout if (calls or commands) and not stopped else 0
        patience = self.config.stall + allowance + (0 if stopped else BETWEEN_BEATS)
        if (lasted := self.book.lasted(f"script {script.name}", state)) >= patience:
            self._shake("script", script.name, f"`{script.name}` has hung for {clock.span(lasted)}", process)

    def _shake(self, kind: str, about: str, fault: str, process: psutil.Process) -> None:
        """Waking loses nothing. Killing is safe, and whatever started the process starts another."""
        if is_stopped(process):
            process.resume()
            self._report(kind, about, fault, remedy="it was suspended, and is woken")
        elif self.book.may_restart(f"{kind} {about}", self.config.patrol.restarts):
            process.kill()
            self._report(kind, about, fault, remedy="it is ended" if kind == "scheduler" else "it is restarted")
        else:
            self._report(kind, about, fault, ask=f"Restarts have not helped. Look at process {process.pid}.")

    def _report(self, kind: str, about: str, fault: str, *, remedy: str = "", ask: str = "") -> None:
        self.was_at_fault = True
        self.book.report(kind, about, fault, remedy=remedy, ask=ask)


def _holder_of(path: Path) -> int:
    """0 where the system does not tell."""
    with suppress(OSError, ValueError):
        status = path.stat()
        for row in map(str.split, Path("/proc/locks").read_text().splitlines()):
            # The device is not compared: on overlayfs and Btrfs it is not the one that `stat` gives.
            if row[1] == "FLOCK" and row[5].endswith(f":{status.st_ino}"):
                with suppress(OSError):
                    if any(os.path.realpath(fd) == str(path) for fd in Path(f"/proc/{row[4]}/fd").iterdir()):
                        return int(row[4])
    return 0
