"""Start a check's other runs early, where cores are free. Where none is, a run begins when its result is needed."""

import contextvars
import os
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Self, TypeVar

from dropline import programs
from dropline.home import WORKING
from dropline.work.codebase import Codebase, Log

T = TypeVar("T")

_MOST_AT_ONCE = 2  # beside the change's own run


def free_cores(codebase: Codebase, room: Path) -> int:
    """Runs may share a machine only where each has a network of its own, since tests bind ports."""
    if codebase.machine or codebase.repo.network is True or not codebase.workspace(room).is_confined:
        return 0
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    busy = max(len(codebase.home.list(WORKING)), 1)
    with suppress(OSError, ValueError, IndexError):  # most tickets are waiting for a model, and use no core
        busy = min(busy, int(Path("/proc/loadavg").read_text().split()[3].partition("/")[0]))
    return min(max(cores - busy, 0), _MOST_AT_ONCE)


class SideBySide:
    """On leaving, whatever still runs is ended."""

    def __init__(self, codebase: Codebase, room: Path, log: Log) -> None:
        self._codebase = codebase
        self._threads: ThreadPoolExecutor | None = None
        self._room = room
        self._log = log
        self._started = 0
        self._stop, self._stopper = os.pipe()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        os.close(self._stopper)
        if self._threads:
            self._threads.shutdown(cancel_futures=True)
        os.close(self._stop)

    def start(self, job: Callable[[Path, Log], T], *, early: bool = True) -> Callable[[], T]:
        """The job is given a folder to work in and a log. The function that is returned gives its result."""
        lines: list[str] = []  # held back, so that two runs' lines do not mix
        future: Future[T] | None = None
        if early and not self._threads and (cores := free_cores(self._codebase, self._room)):
            self._threads = ThreadPoolExecutor(cores)
        if early and self._threads:
            self._started += 1
            context = contextvars.copy_context()
            context.run(programs.stop_signal.set, self._stop)
            room = self._room.with_name(f"{self._room.name}-{self._started}")
            future = self._threads.submit(lambda: context.run(job, room, lines.append))

        @cache
        def result() -> T:
            if not future or future.cancel():
                return job(self._room, self._log)
            try:
                return future.result()
            finally:
                self._log("".join(lines))

        return result
