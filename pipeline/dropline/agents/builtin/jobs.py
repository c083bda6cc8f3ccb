"""Commands that go on in the background while the agent thinks, listens or does something else."""

import contextvars
import os
from collections.abc import Callable
from concurrent import futures
from typing import NamedTuple

from dropline.agents.plans import Mistake
from dropline.models.replies import Call
from dropline.workspace import process
from dropline.workspace.process import Finished

FOREGROUND_SECONDS = 5.0
MOST_AT_ONCE = 8


class _Running(NamedTuple):
    call: Call
    result: futures.Future[Finished]
    stop_signal: int
    stopper: int  # closing it gives the signal


class Jobs:
    """Leaving the `with` block ends every job, and returns only when their processes are gone."""

    def __init__(self) -> None:
        self.open: dict[int, _Running] = {}  # until the result has been taken
        self._last = 0
        # A sandbox dies with the thread that started it, so each command keeps one thread from start to end.
        self._threads = futures.ThreadPoolExecutor(MOST_AT_ONCE)

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        for number in list(self.open):
            self._close(number)
        self._threads.shutdown()

    def start(self, call: Call, command: Callable[[], Finished]) -> Finished | int:
        """The result if it comes soon, and otherwise the job's number."""
        if len(self.open) >= MOST_AT_ONCE:
            raise Mistake("too_many_jobs", most=MOST_AT_ONCE)
        stop_signal, stopper = os.pipe()
        context = contextvars.copy_context()
        context.run(process.stop_signal.set, stop_signal)
        number, result = self._last + 1, self._threads.submit(context.run, command)
        self.open[number] = _Running(call, result, stop_signal, stopper)
        if futures.wait([result], FOREGROUND_SECONDS).done:
            return self.stop(number)
        self._last = number
        return number

    def wait(self, seconds: float) -> bool:
        """Whether a job has ended."""
        return bool(futures.wait([job.result for job in self.open.values()], seconds, futures.FIRST_COMPLETED).done)

    def take_ended(self) -> list[tuple[int, Call, Finished]]:
        return [(number, job.call, self.stop(number)) for number, job in list(self.open.items()) if job.result.done()]

    def stop(self, number: int) -> Finished:
        if number not in self.open:
            raise Mistake("no_such_job", running=list(self.open))
        return self._close(number).result()

    def _close(self, number: int) -> futures.Future[Finished]:
        job = self.open.pop(number)
        os.close(job.stopper)
        futures.wait([job.result])
        os.close(job.stop_signal)
        return job.result
