"""The worker processes. A slot is taken for as long as its ticket's attempt, or any process of that, lives.

A process that has ended an attempt and left nothing behind is a spare, and takes the next ticket. A new one must first
copy each page that it touches, which costs more than all else before the agent starts.
"""

import os
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Generic, TypeVar

from dropline.home import Place
from dropline.running import children, wire

_STRAGGLER_SECONDS = 2  # without a sandbox, a daemon that left its process group cannot be ended
_SPARE_SECONDS = 10
_SEND_SECONDS = 1  # a spare that has been suspended must not hold up the rest
_MOST_ATTEMPTS = 100  # in one process, so that memory cannot creep

Order = TypeVar("Order")


@dataclass
class Process:
    pid: int
    orders: socket.socket
    is_outdated: bool = False
    spare_until: float = 0

    def give(self, order: object, held: int, patience: float | None) -> bool:
        import pickle  # here, since every process of the line would carry it

        try:
            self.orders.settimeout(patience)
            socket.send_fds(self.orders, [b"."], [held])
            self.orders.sendall(pickle.dumps(order))
        except OSError:
            return False
        finally:
            self.orders.setblocking(False)
        return True

    def end(self) -> None:
        children.kill(self.pid)
        os.waitpid(self.pid, 0)
        self.orders.close()


@dataclass
class Worker:
    task_id: str
    token: str
    place: Place
    process: Process
    presence: int  # a pipe that the attempt and all that it starts hold open
    inode: int = 0
    missing_since: float = 0
    ended_at: float = 0
    may_go_on: bool = False  # its process awaits another order
    killed: bool = False
    in_reply_slot: bool = False
    machine: str = ""


class Pool(Generic[Order]):
    def __init__(self, attempt: Callable[[Order, int], bool]) -> None:
        """A worker calls `attempt` with an order and the pipe to hold. It returns whether the process may go on."""
        self.workers: dict[str, Worker] = {}
        self._attempt = attempt
        self._spares: list[Process] = []

    def descriptors(self) -> list[int]:
        return [worker.presence for worker in self.workers.values()]

    def start(self, task_id: str, token: str, place: Place, order: Order) -> Worker:
        presence, held = os.pipe()
        try:
            process = self._hand_over(order, held, presence)
        except OSError:
            os.close(presence)
            raise
        finally:
            os.close(held)
        os.set_blocking(presence, False)
        worker = self.workers[task_id] = Worker(task_id, token, place, process, presence)
        return worker

    def kill(self, worker: Worker) -> None:
        """Its sandbox dies with it."""
        worker.killed = True
        children.kill(worker.process.pid)

    def ended(self) -> list[Worker]:
        """The workers of which nothing is left. Each stays in the pool until it is passed to `release`."""
        return [worker for worker in self.workers.values() if _has_ended(worker)]

    def release(self, worker: Worker) -> None:
        os.close(self.workers.pop(worker.task_id).presence)
        if worker.may_go_on and not worker.killed and not worker.process.is_outdated:
            self._keep(worker.process)
        else:
            worker.process.end()

    def stand_by(self, rehearse: Callable[[], object]) -> None:
        """A ticket may be on its way to an idle pool. A new spare passes the time with `rehearse`."""
        if not self.workers:
            self._keep(self._spares.pop() if self._spares else self._fork(rehearse))

    def rest(self) -> float | None:
        """End the spares that have waited in vain. Returns when the next will have."""
        while self._spares and self._spares[0].spare_until <= time.monotonic():
            self._spares.pop(0).end()
        return time.time() + self._spares[0].spare_until - time.monotonic() if self._spares else None

    def renew(self) -> None:
        """What the processes were forked with is out of date, so none of them gets another order."""
        for worker in self.workers.values():
            worker.process.is_outdated = True
        while self._spares:
            self._spares.pop().end()

    def end_all(self) -> list[Worker]:
        self.renew()
        for worker in self.workers.values():
            self.kill(worker)
        while len(self.ended()) < len(self.workers):
            wire.wait([], time.time() + 0.01)
        workers = list(self.workers.values())
        for worker in workers:
            self.release(worker)
        return workers

    def _keep(self, process: Process) -> None:
        process.spare_until = time.monotonic() + _SPARE_SECONDS
        self._spares.append(process)

    def _hand_over(self, order: Order, held: int, presence: int) -> Process:
        while self._spares:
            if (spare := self._spares.pop()).give(order, held, _SEND_SECONDS):
                return spare
            spare.end()
        process = self._fork(close=(held, presence))
        process.give(order, held, None)  # if it is dead already, that shows as it would later
        return process

    def _fork(self, rehearse: Callable[[], object] = lambda: None, close: tuple[int, ...] = ()) -> Process:
        ours, theirs = socket.socketpair()
        others = [*self._spares, *(worker.process for worker in self.workers.values())]
        inherited = [*close, ours.fileno(), *self.descriptors(), *(other.orders.fileno() for other in others)]
        with theirs:
            return Process(children.fork("spare", lambda: self._serve(theirs, rehearse), inherited), ours)

    def _serve(self, orders: socket.socket, rehearse: Callable[[], object]) -> None:
        import pickle

        children.leave_stopping_to_parent()  # which then knows not to count the attempt
        at_first = _belongings()
        rehearse()
        for left in reversed(range(_MOST_ATTEMPTS)):
            try:
                if not (pipes := socket.recv_fds(orders, 1, 1)[1]):
                    return
                with orders.makefile("rb") as file:
                    order = pickle.load(file)
            except (ConnectionResetError, EOFError, pickle.UnpicklingError):
                return  # the parent went with our last word unread, or in the middle of its own
            children.rename("worker")
            os.set_inheritable(held := pipes[0], False)
            if not self._attempt(order, held) or not left or _belongings(but_for=1) != at_first:
                return
            children.rename("spare")
            orders.send(b".")  # not through `held`, to which the agent could write
            os.close(held)


def _belongings(but_for: int = 0) -> tuple[int, int, bool]:
    """This process's threads, open files and children. Any that an attempt leaves could act in the next."""
    has_children = True
    try:
        os.waitpid(-1, os.WNOHANG)
    except ChildProcessError:
        has_children = False
    return threading.active_count(), len(os.listdir("/dev/fd")) - but_for, has_children


def _has_ended(worker: Worker) -> bool:
    is_silent = False
    with suppress(BlockingIOError):
        is_silent = not os.read(worker.presence, 1 << 16)
    if not worker.ended_at:
        with suppress(BlockingIOError):
            with suppress(ConnectionError):  # it died with an order unread
                worker.may_go_on = bool(worker.process.orders.recv(1))
            worker.ended_at = time.monotonic()
    return is_silent or 0 < worker.ended_at < time.monotonic() - _STRAGGLER_SECONDS
