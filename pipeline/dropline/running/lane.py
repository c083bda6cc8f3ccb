"""The scheduler's handle on one script's process, which is started when needed and let go when long idle."""

import os
import signal
import socket
import time
from collections.abc import Callable, Iterable, Sequence
from functools import partial

from dropline.line import Line
from dropline.running import children, serve
from dropline.running.blame import Blame
from dropline.running.pulse import ScriptPulse
from dropline.running.script import Script
from dropline.running.wire import Hint, Report, Wire

_KEPT_WARM = 20  # seconds; a new process is only a fork away, but a model's client takes a second to import
_UNHURRIED = 0.3
_FOREWARNING_LASTS = 0.5
_LONGEST_PAUSE = 30


class Lane:
    def __init__(self, kind: type[Script], line: Line, inherited: Callable[[], Iterable[int]]) -> None:
        self.kind = kind
        self.wire: Wire[Report] | None = None
        self.pid = 0
        self.fault = ""
        self.failures = 0  # deaths since it last finished its work
        self._line = line
        self._inherited = inherited
        self._blame = Blame()
        self._pending: list[Hint] = []
        self._send_at = 0.0
        self._sent = 0
        self._report = Report(0, False, False, "")
        self._active = self._forewarned = 0.0

    @property
    def idle(self) -> bool:
        return not self._pending and (not self.wire or (self._report.hints == self._sent and not self._report.busy))

    @property
    def pulse(self) -> ScriptPulse:
        return ScriptPulse(self.kind.__name__.lower(), self.pid, self._report.hints, self._report.hints < self._sent)

    @property
    def next_time(self) -> float | None:
        if self._pending:
            return self._send_at
        return self._active + _KEPT_WARM if self._may_rest else None

    @property
    def _may_rest(self) -> bool:
        return bool(self.wire) and self.idle and not self.kind.resident and not self._report.has_timers

    def tell(self, hints: Sequence[Hint], *, now: bool = False) -> None:
        kind = self.kind
        wanted = [hint for hint in hints if not hint.place or hint.place.folder in kind.folders]
        if not wanted and kind.upstream and time.monotonic() > self._forewarned + _FOREWARNING_LASTS:
            wanted = [hint for hint in hints if hint.place and hint.place.folder in kind.upstream][:1]
            self._forewarned = time.monotonic() if wanted else self._forewarned
        if not wanted or not kind.is_needed(self._line.config):
            return
        if kind.unhurried and not self._pending and not now:
            self._send_at = max(self._send_at, time.time() + _UNHURRIED)
        self._pending += wanted

    def hurry(self) -> None:
        if not self.failures:
            self._send_at = 0

    def advance(self, readable: set[int]) -> str:
        """Pass on hints and take reports. Returns a remark if the process died."""
        remark = self._listen() if self.wire and self.wire.fileno() in readable else ""
        now = time.time()
        if self._pending and now >= self._send_at:
            (self.wire or self._start()).send(self._pending)
            self._sent += len(self._pending)
            self._pending, self._active = [], now
        elif self.wire and self._may_rest and now >= self._active + _KEPT_WARM:
            self.close()
            self.reap()
        elif self.wire and self.wire.unsent:
            self.wire.send()
        return remark

    def close(self) -> None:
        if self.wire:
            children.kill(self.pid, signal.SIGTERM)  # a closed socket alone would mean that the scheduler was killed
            self.wire.socket.close()
            self.wire = None

    def reap(self, patience: float = 5) -> int:
        """The exit code. A process that does not end by itself is killed, which is always safe."""
        deadline, pid, self.pid = time.monotonic() + patience, self.pid, 0
        while pid:
            if time.monotonic() > deadline:
                children.kill(pid)
            if (ended := os.waitpid(pid, os.WNOHANG))[0]:
                return os.waitstatus_to_exitcode(ended[1])
            time.sleep(0.002)
        return 0

    def _listen(self) -> str:
        assert self.wire
        for report in self.wire.receive():
            self._report, self._active, self.fault = report, time.time(), report.fault
            if self.idle:
                self.failures = 0
        if not self.wire.closed:
            return ""
        self.close()
        code = self.reap()
        self._blame.note_death(code)
        # A kill from outside is answered at once. A script that fails by itself is given longer and longer.
        by_itself = code not in (0, -signal.SIGKILL, -signal.SIGTERM)
        self.failures += by_itself
        self._pending.append(Hint(None))
        self._send_at = time.time() + (min(0.1 * 2 ** min(self.failures, 10), _LONGEST_PAUSE) if by_itself else 0.05)
        return f"{self.kind.name} {f'exited with {code}' if code >= 0 else f'was killed by signal {-code}'}; restarting"

    def _start(self) -> Wire[Report]:
        ours, theirs = socket.socketpair()
        line = Line(self._line.home, self.kind.name, self._line.live)
        main = partial(serve.under_scheduler, self.kind, line, theirs, self._blame)
        self.pid = children.fork(self.kind.name, main, [ours.fileno(), *self._inherited()])
        theirs.close()
        self.wire, self._sent, self._report = Wire(ours, Report), 0, Report(0, False, False, "")
        return self.wire
