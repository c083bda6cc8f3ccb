"""The worker processes. A slot is taken for as long as any process of its ticket lives."""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from dropline import scope
from dropline.home import Place
from dropline.running import children, wire
from dropline_prompts import Prompts

_STRAGGLER_SECONDS = 2  # without a sandbox, a daemon that left its process group cannot be ended


@dataclass
class Worker:
    task_id: str
    token: str
    place: Place
    pid: int
    presence: int  # a pipe that the worker and all that it starts hold open
    inode: int = 0
    missing_since: float = 0
    exited_at: float = 0
    killed: bool = False
    in_reply_slot: bool = False
    machine: str = ""


class Pool:
    def __init__(self) -> None:
        self.workers: dict[str, Worker] = {}
        _warm_up()

    def descriptors(self) -> list[int]:
        return [worker.presence for worker in self.workers.values()]

    def start(self, task_id: str, token: str, place: Place, main: Callable[[int], None]) -> None:
        presence, held = os.pipe()

        def work() -> None:
            children.leave_stopping_to_parent()  # which then knows not to count the attempt
            main(held)

        try:
            pid = children.fork("worker", work, [presence, *self.descriptors()])
        except OSError:
            os.close(presence)
            raise
        finally:
            os.close(held)
        os.set_blocking(presence, False)
        self.workers[task_id] = Worker(task_id, token, place, pid, presence)

    def kill(self, worker: Worker) -> None:
        """Its sandbox dies with it."""
        worker.killed = True
        if not worker.exited_at:
            children.kill(worker.pid)

    def ended(self) -> list[Worker]:
        """The workers of which nothing is left. Each stays in the pool until it is passed to `release`."""
        return [worker for worker in self.workers.values() if self._has_ended(worker)]

    def release(self, worker: Worker) -> None:
        os.close(self.workers.pop(worker.task_id).presence)

    def end_all(self) -> list[Worker]:
        for worker in self.workers.values():
            self.kill(worker)
        while len(self.ended()) < len(self.workers):
            wire.wait([], time.time() + 0.01)
        return list(self.workers.values())

    def _has_ended(self, worker: Worker) -> bool:
        is_silent = False
        with suppress(BlockingIOError):
            is_silent = not os.read(worker.presence, 1 << 16)
        if not worker.exited_at and os.waitpid(worker.pid, 0 if is_silent else os.WNOHANG)[0]:
            worker.exited_at = time.monotonic()
        return is_silent or 0 < worker.exited_at < time.monotonic() - _STRAGGLER_SECONDS


def _warm_up() -> None:
    """Loaded once before forking, these cost a worker nothing. Each would cost it more than its sandbox's start."""
    for name in ("assignment", "input", "note_interrupted"):
        Prompts().load(name)
    scope.matches("path", ("**",))
