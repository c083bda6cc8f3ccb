"""Run one script: alone, until nothing is waiting, or as a process of the scheduler's."""

import os
import signal
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from dropline.errors import DroplineError
from dropline.line import Line
from dropline.running import locks, wire
from dropline.running.blame import Blame
from dropline.running.children import Stop
from dropline.running.runner import Runner
from dropline.running.script import Script
from dropline.running.wire import Hint, Report, Wire


class _Taken(Exception):
    """Another process of the script is running."""


def alone(kind: type[Script], line: Line) -> bool:
    """Do what is waiting. False if another process of this script is already doing it."""
    kind.preflight(line)
    line.home.create()
    stop = Stop(signal.SIGTERM, signal.SIGINT)
    try:
        with _running(kind, line, patience=0.5) as runner:
            runner.rescan()
            while not stop.asked:
                runner.step()
                if runner.fault or not runner.busy:
                    break
                wire.wait([stop.descriptor, *runner.script.descriptors()], runner.next_time)
    except _Taken:
        return False
    if runner.fault:
        raise DroplineError(runner.fault)
    return True


def under_scheduler(kind: type[Script], line: Line, end: socket.socket, blame: Blame) -> None:
    """Serve hints until the scheduler sends SIGTERM."""
    scheduler, hints, last = Wire(end, Hint), 0, None
    with _running(kind, line, patience=None) as runner:
        runner.script.blame = blame
        stop = Stop(signal.SIGTERM)
        while not stop.asked:
            for hint in scheduler.receive():
                hints += 1
                runner.arrive(hint.place, hint.renamed_in) if hint.place else runner.rescan()
            if scheduler.closed and not stop.asked:
                raise BrokenPipeError  # it was killed, and this process is about to be: that is no stop in good order
            if scheduler.closed:
                break
            runner.step()
            report = Report(hints, runner.busy, runner.next_time is not None, runner.fault)
            if report != last:
                scheduler.send([last := report])
            if stop.descriptor in wire.wait(
                [stop.descriptor, end.fileno(), *runner.script.descriptors()], runner.next_time
            ):
                stop.drain()


@contextmanager
def _running(kind: type[Script], line: Line, *, patience: float | None) -> Iterator[Runner]:
    with ExitStack() as stack:
        if kind.exclusive:
            if (lock := locks.take(line.home.locks / f"{kind.__name__.lower()}.lock", patience)) is None:
                raise _Taken
            stack.callback(os.close, lock)
        runner = Runner(script := kind(line))
        yield runner
        script.close()  # not after a crash, which must cost an attempt like any other
