"""Run a program under a deadline and its limits, so that none of its processes outlives the caller.

Memory and processes are counted from the host, since the kernel's own limits cannot do this job. A cap on address space
breaks node, Go and the JVM, which reserve far more than they touch. A cap on processes does not bind root. Control
groups are seldom an ordinary user's to make.
"""

import os
import select
import selectors
import signal
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import IO, Literal, NamedTuple

from dropline.config.limits import Limits
from dropline.util import limits
from dropline.util.errors import Killed
from dropline.util.limits import KIB, MIB
from dropline.util.text import readable

_PAGE = os.sysconf("SC_PAGE_SIZE")
_DYING_SECONDS = 10
# From outside, as by the kernel when memory runs out. A shell reports that as 137.
KILLED_CODES = (-signal.SIGKILL, 128 + signal.SIGKILL)
# Run as `sh -c GUARD sh FD PROGRAM...`. The guard waits on a pipe that only the caller can write to, so it
# sees the end of it even when the caller dies by `kill -9`, and then ends the whole process group.
GUARD = '( { read -r _ </dev/fd/"$1"; kill -s KILL 0; } >/dev/null 2>&1 & ); shift; exec "$@"'
_GRACE_SECONDS = 2
# This one first ends the program alone, unless a line on the pipe says that it has exited by itself.
_PATIENT_GUARD = (
    f'( {{ read -r _ </dev/fd/"$1" || {{ kill -s KILL $$; sleep {_GRACE_SECONDS}; }}; kill -s KILL 0; }} '
    '>/dev/null 2>&1 & ); shift; exec "$@"'
)

# A shorter command is never counted, so the limits cost it nothing.
_COUNT_SECONDS = 0.2
_BUSY_TICKS = 5  # in a second; polling and keep-alives take less

Sink = Callable[[bytes], object]
Cut = Literal["timeout", "silence", "output", "memory", "processes", "stopped"]

# A descriptor. Once it can be read, whatever the thread that set it is running is ended.
stop_signal: ContextVar[int | None] = ContextVar("stop_signal", default=None)


class Process(NamedTuple):
    pid: int
    parent: int
    group: int
    threads: int
    resident: int  # bytes, with shared pages counted in full
    ticks: int | None = None  # of processor time, with that of the children that it has waited for


def family_of(leader: int) -> list[Process]:
    """The leader's process group and all that descends from it, parents first."""
    everyone = list(_from_proc() if sys.platform == "linux" else _from_ps())
    family = [each for each in everyone if each.group == leader]
    children = defaultdict(list)
    for each in everyone:
        if each.group != leader:
            children[each.parent].append(each)
    for member in family:
        family.extend(children.pop(member.pid, ()))
    return family


def ticks_below(parent: int) -> int:
    """The processor time of all that descends from a process. Where that cannot be read, their memory stands in."""
    everyone = list(_from_proc() if sys.platform == "linux" else _from_ps())
    below = [each for each in everyone if each.parent == parent]
    for member in below:
        below.extend(each for each in everyone if each.parent == member.pid)
    return sum(each.resident if each.ticks is None else each.ticks for each in below)


def _from_proc() -> Iterator[Process]:
    for name in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb", buffering=0) as file:
            fields = file.read(4096).rpartition(b")")[2].split()
            resident, ticks = int(fields[21]) * _PAGE, sum(map(int, fields[11:15]))
            yield Process(int(name), int(fields[1]), int(fields[2]), int(fields[17]), resident, ticks)


def _from_ps() -> Iterator[Process]:
    argv = ["/bin/ps", "-A", "-o", "pid=", "-o", "ppid=", "-o", "pgid=", "-o", "rss="]
    for row in subprocess.run(argv, capture_output=True, check=False).stdout.splitlines():
        pid, parent, group, kilobytes = map(int, row.split())
        yield Process(pid, parent, group, 1, kilobytes * KIB)


def excess(leader: int, limits: Limits, in_memory: Sequence[str]) -> Literal["memory", "processes"] | None:
    """Which limit the command is over. `in_memory` are the sandbox's folders whose files take memory."""
    family = family_of(leader)
    if sum(each.threads for each in family) > limits.processes:
        return "processes"
    room = limits.memory_mb * MIB - _stored(leader, family, in_memory)
    # The first sum is free and too high. The second is exact and makes the kernel walk every page.
    return "memory" if sum(each.resident for each in family) > room and sum(map(_share, family)) > room else None


def _stored(leader: int, family: Sequence[Process], folders: Iterable[str]) -> int:
    # The sandbox's first process has the host's folders for its root until it has started the command.
    parents = {each.parent for each in family}
    first = next((each.pid for each in family if each.parent == leader and each.pid in parents), None)
    stored = 0
    for folder in folders if first else ():
        with suppress(OSError):
            usage = os.statvfs(f"/proc/{first}/root{folder}")
            stored += (usage.f_blocks - usage.f_bfree) * usage.f_frsize
    return stored


def _share(process: Process) -> int:
    """Its part of the memory that the kernel cannot simply drop, so forks and mapped files are not overcharged."""
    try:
        with open(f"/proc/{process.pid}/smaps_rollup") as file:
            sizes = {row[0]: int(row[1]) for row in map(str.split, file) if row[-1] == "kB"}
    except OSError:
        return 0 if sys.platform == "linux" and not _is_alive(process.pid) else process.resident
    return (sizes.get("Pss:", 0) - sizes.get("Pss_File:", 0) + sizes.get("SwapPss:", 0)) * KIB


def _is_alive(pid: int) -> bool:
    with suppress(OSError), open(f"/proc/{pid}/statm") as file:
        return not file.read().startswith("0 ")
    return False


def end_family(leader: int) -> None:
    """Kill them all, and wait until they are gone. A sandbox's first process outlasts all others in it."""
    with ExitStack() as stack:
        ends: list[int] = []
        try:
            for member in family_of(leader):
                with suppress(AttributeError, OSError):
                    if len(ends) < 100:  # parents come first, and descriptors are few
                        ends.append(os.pidfd_open(member.pid))
                        stack.callback(os.close, ends[-1])
                with suppress(OSError):
                    os.kill(member.pid, signal.SIGKILL)
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(leader, signal.SIGKILL)
        deadline = time.monotonic() + _DYING_SECONDS
        for end in ends:
            gone = select.poll()
            gone.register(end, select.POLLIN)
            gone.poll(max(0, deadline - time.monotonic()) * 1000)


class Wrapper(list[str]):
    """The words that put a command in a sandbox, and the limits that hold for it there."""

    def __init__(
        self, words: Iterable[str], limits: Limits, *, preamble: str = "", in_memory: Sequence[str] = ()
    ) -> None:
        super().__init__(words)
        self.limits = limits
        self.preamble = preamble  # for the guard's shell, which spares starting another
        self.in_memory = in_memory  # folders whose files take memory


@dataclass(frozen=True)
class Finished:
    exit_code: int
    stdout: bytes  # holds standard error too, unless that was asked for apart
    stderr: bytes
    cut: Cut | None  # why the program was ended, if it was
    seconds: float
    limits: Limits | None = None  # the settings, if it was one of them that ended it

    @property
    def ok(self) -> bool:
        return self.exit_code == 0 and not self.cut

    @property
    def was_killed(self) -> bool:
        return not self.cut and self.exit_code in KILLED_CODES

    def raise_if_killed(self, what: str) -> None:
        if self.was_killed:
            raise Killed(what)

    @property
    def output(self) -> str:
        return readable(self.stdout + self.stderr)

    @property
    def ending(self) -> str:
        if allowed := self.limits:
            excess_of, key = {
                "memory": (f"using more than {allowed.memory_mb} MiB of memory", "memory_mb"),
                "processes": (f"running more than {allowed.processes} processes and threads", "processes"),
                "output": (f"printing more than the limit of {allowed.output_mb} MiB", "output_mb"),
            }[self.cut or "output"]
            return f"was ended for {excess_of} (to allow more, raise `limits.{key}`)"
        if self.cut == "output":
            return "was ended for printing more than the limit"
        if self.cut == "silence":
            return "got no answer in time"
        if self.cut:
            return "timed out" if self.cut == "timeout" else "was stopped"
        return f"exited with {self.exit_code}" if self.exit_code >= 0 else f"was killed by signal {-self.exit_code}"


class Ends:
    """The start and the end of a stream."""

    def __init__(self, keep: int) -> None:
        self.half = keep // 2
        self.data = bytearray()
        self.dropped = 0

    def add(self, chunk: bytes) -> None:
        self.data += chunk
        if (excess := len(self.data) - 2 * self.half) > 0:
            del self.data[self.half : self.half + excess]
            self.dropped += excess

    def value(self) -> bytes:
        gap = b"\n[... %d bytes left out ...]\n" % self.dropped if self.dropped else b""
        return bytes(self.data[: self.half] + gap + self.data[self.half :])


class _SilenceWatch:
    """Tells a program that waits for a dead peer from one that is busy and has nothing to print."""

    def __init__(self, pid: int, seconds: float) -> None:
        self._pid = pid
        self._seconds = seconds
        self._active_at = self._looked_at = time.monotonic()
        self._received = self._ticks = 0

    def has_run_out(self, received: int) -> bool:
        now = time.monotonic()
        if received != self._received:
            self._received, self._active_at = received, now
        if now - max(self._looked_at, self._active_at) >= 1:
            ticks = sum(each.ticks or 0 for each in family_of(self._pid))
            if abs(ticks - self._ticks) >= _BUSY_TICKS:
                self._active_at = now
            self._ticks, self._looked_at = ticks, now
        return now - self._active_at >= self._seconds


def run(
    argv: Sequence[str],
    *,
    timeout: float,
    env: Mapping[str, str],
    cwd: str | None = None,
    silence: float | None = None,
    stdin: bytes | int = b"",
    wrapper: Sequence[str] = (),
    guarded: bool = True,
    patient: bool = False,
    hold: Sequence[int] = (),
    apart: bool = False,
    on_stdout: Sink | None = None,
    on_stderr: Sink | None = None,
    most: int = limits.OUTPUT_BYTES,
    keep: int = limits.OUTPUT_KEPT_BYTES,
) -> Finished:
    """`wrapper` is the sandbox's command line, and `hold` are descriptors that stay open while anything runs.

    `stdin` is the whole input, or a descriptor to read it from.
    With `silence`, it is ended once it has neither printed nor computed for that long.
    Only a trusted program that ends by itself within moments may go without being `guarded`.
    With `patient`, the children of a program that is killed get a moment to end by themselves.
    A `most` other than the default holds in place of the wrapper's limit on output.
    """
    started = time.monotonic()
    confined = wrapper if isinstance(wrapper, Wrapper) else None
    settings: dict[Cut | None, Limits] = {}
    if confined is not None:
        settings = {"memory": confined.limits, "processes": confined.limits}
        if most == limits.OUTPUT_BYTES:
            most, settings["output"] = confined.limits.output_mb * limits.MIB, confined.limits
    with ExitStack() as stack:
        if guarded:
            lifeline, held_end = os.pipe()
            stack.callback(os.close, lifeline)
            stack.callback(os.close, held_end)
            script = ("" if confined is None else confined.preamble) + (_PATIENT_GUARD if patient else GUARD)
            argv, hold = ["/bin/sh", "-c", script, "sh", str(lifeline), *argv], [lifeline, *hold]
            if wrapper:  # bubblewrap, killed as it starts, leaves a child that waits for it for ever
                wrapper = ["/bin/sh", "-c", GUARD, "sh", str(lifeline), *wrapper]
        child = subprocess.Popen(
            [*wrapper, *argv],
            stdin=stdin if isinstance(stdin, int) else subprocess.PIPE if stdin else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE if apart else subprocess.STDOUT,
            env=env,
            cwd=cwd,
            pass_fds=hold,
            start_new_session=True,
        )
        stack.enter_context(child)
        stack.callback(_end_group, child, patient)
        out, err = Ends(keep), Ends(limits.OUTPUT_KEPT_BYTES)
        streams = {child.stdout: (out, on_stdout), child.stderr: (err, on_stderr)}
        given = b"" if isinstance(stdin, int) else stdin
        pipes = {pipe: to for pipe, to in streams.items() if pipe}
        watch = _SilenceWatch(child.pid, silence) if silence else None
        cut = _pump(child, given, pipes, started + timeout, most, confined, watch)
        if patient and not cut and child.returncode >= 0:
            os.write(held_end, b"\n")
    return Finished(child.returncode, out.value(), err.value(), cut, time.monotonic() - started, settings.get(cut))


def _end_group(child: "subprocess.Popen[bytes]", patient: bool) -> None:
    # Until the child is reaped its number cannot name another group. After that, the guard does this.
    if child.returncode is None:
        if patient:
            os.kill(child.pid, signal.SIGKILL)
            time.sleep(_GRACE_SECONDS)
        end_family(child.pid)


def _pump(
    child: "subprocess.Popen[bytes]",
    stdin: bytes,
    streams: dict[IO[bytes], tuple[Ends, Sink | None]],
    deadline: float,
    most: int,
    confined: Wrapper | None,
    watch: _SilenceWatch | None,
) -> Cut | None:
    """Feed and drain the child until it exits. What it left running in the background is not waited for."""
    unsent, received = memoryview(stdin), 0
    with selectors.PollSelector() as selector, ExitStack() as stack:
        for pipe, target in streams.items():
            selector.register(pipe, selectors.EVENT_READ, target)
        if child.stdin:
            os.set_blocking(child.stdin.fileno(), False)
            selector.register(child.stdin, selectors.EVENT_WRITE)
        if (stop := stop_signal.get()) is not None:
            selector.register(stop, selectors.EVENT_READ)
        pause, count_at = 0.005, time.monotonic() + _COUNT_SECONDS
        with suppress(AttributeError, OSError):  # without a pidfd, the exit is found by polling
            exit_signal = os.pidfd_open(child.pid)
            stack.callback(os.close, exit_signal)
            selector.register(exit_signal, selectors.EVENT_READ)
            pause = 3600 if confined is None and not watch else _COUNT_SECONDS
        while (left := deadline - time.monotonic()) > 0:
            exited, before = child.poll() is not None, received
            for key, _ in selector.select(0 if exited else min(left, pause)):
                if key.fd == stop and not exited:
                    return "stopped"
                if child.stdin and key.fileobj is child.stdin:
                    try:
                        unsent = unsent[os.write(key.fd, unsent[:65536]) :]
                    except BrokenPipeError:
                        unsent = unsent[:0]
                    if not unsent:
                        selector.unregister(child.stdin)
                        child.stdin.close()
                elif key.data and (chunk := os.read(key.fd, 262144)):
                    received += len(chunk)
                    ends, sink = key.data
                    ends.add(chunk)
                    if sink:
                        sink(chunk)
                elif key.data:
                    selector.unregister(key.fileobj)
            if received > most:
                return "output"
            if exited and received == before:
                return None
            if watch and not exited and watch.has_run_out(received):
                return "silence"
            if confined is not None and not exited and time.monotonic() >= count_at:
                if over := excess(child.pid, confined.limits, confined.in_memory):
                    return over
                count_at = time.monotonic() + _COUNT_SECONDS
    return "timeout"
