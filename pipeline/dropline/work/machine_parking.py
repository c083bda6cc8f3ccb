"""Tickets in 3-routed whose machine is not known to be ready. They wait here, with no slot and no attempt used.

Each machine is asked by a process of its own, so that no ticket waits behind a machine that does not answer.
"""

import os
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

from dropline.errors import DroplineError
from dropline.line import Line
from dropline.llm.breaker import Pause
from dropline.running import children
from dropline.store import journal
from dropline.store.index import Card
from dropline.store.task import Task
from dropline.text import one_line
from dropline.work.parking import Parking

_TRUSTED_SECONDS = 60  # how long a machine that was ready is taken to be so
_FIRST_WAIT, _LONGEST_WAIT = 1.0, 15.0
_READY = b"+"


@dataclass(frozen=True)
class _Verdict:
    problem: str  # empty if the machine is ready
    until: float
    wait: float = _FIRST_WAIT / 2


class MachineParking(Parking):
    def __init__(self, line: Line) -> None:
        super().__init__(line)
        self._verdicts: dict[str, _Verdict] = {}
        self._probes: dict[str, tuple[int, int]] = {}  # each one's process, and the pipe for its answer

    @property
    def busy(self) -> bool:
        """A machine that is known to be away is not waited for."""
        return any(cards and name not in self._verdicts for name, cards in self._parked.items())

    def descriptors(self) -> list[int]:
        return [pipe for _, pipe in self._probes.values()]

    def admits(self, task: Task, card: Card | None, name: str) -> bool:
        """If not, the ticket is parked."""
        verdict = self._verdicts.get(name)
        if verdict and verdict.problem:
            self.park(task, card, name, Pause("machine", verdict.problem, verdict.until))
        elif verdict and time.time() < verdict.until:
            return True
        else:
            self._verdicts.pop(name, None)
            self._parked.setdefault(name, {})[task.place.name] = card
            self._newly_parked += 1
            self.next_time = time.time()
        return False

    def doubt(self, name: str) -> None:
        self._verdicts.pop(name, None)

    def release(self, in_use: Iterable[str]) -> list[str]:
        """The names of those that may try again, or must give another reason. `in_use` are the machines at work."""
        self.next_time, self._newly_parked, released = None, 0, []
        if (config := self.line.config) is not self._config:
            if config.machines != self._config.machines:
                self.close()
                self._verdicts.clear()
            self._config = config
            released += [name for machine in list(self._parked) for name in self._parked.pop(machine)]
        for name in in_use:
            if (verdict := self._verdicts.get(name)) and not verdict.problem:
                self._verdicts[name] = _Verdict("", time.time() + _TRUSTED_SECONDS)
        for name in list(self._probes):
            if self._has_news(name):
                released += self._parked.pop(name, {})
        for name in [name for name, cards in self._parked.items() if cards and name not in self._probes]:
            if (verdict := self._verdicts.get(name)) and time.time() < verdict.until:
                self.next_time = min(verdict.until, self.next_time or verdict.until)
            else:
                self._ask(name)
        # With no ticket to keep it fresh, the word that a machine is away must not hold up the next one.
        for name, verdict in list(self._verdicts.items()):
            if verdict.until < time.time() and not self._parked.get(name) and not released:
                del self._verdicts[name]
        return released

    def close(self) -> None:
        for name in list(self._probes):
            self._end_probe(name)

    def _ask(self, name: str) -> None:
        # Loaded here, so that local work never pays for it, and no worker that is forked later does.
        from dropline.machines import remote

        answers, answering = os.pipe()

        def probe() -> None:
            try:
                remote.probe(self.line.home, self.line.config, name)
            except (DroplineError, OSError) as error:
                os.write(answering, one_line(str(error), 1000).encode())
            else:
                os.write(answering, _READY)

        try:
            self._probes[name] = children.fork("probe", probe, [answers]), answers
        except OSError:
            os.close(answers)
            raise
        finally:
            os.close(answering)
        os.set_blocking(answers, False)

    def _has_news(self, name: str) -> bool:
        answer = None
        with suppress(BlockingIOError):
            answer = os.read(self._probes[name][1], 4096)
        if answer is None:
            return False
        self._end_probe(name)
        before = self._verdicts.get(name)
        if answer == _READY:
            now = _Verdict("", time.time() + _TRUSTED_SECONDS)
        else:
            wait = min(2 * before.wait, _LONGEST_WAIT) if before else _FIRST_WAIT
            problem = (
                answer.decode(errors="replace") or f"machine {name}: asking it failed. Run `dropline machine check`."
            )
            now = _Verdict(problem, time.time() + wait, wait)
        self._verdicts[name] = now
        if now.problem != (before.problem if before else ""):
            self.line.ledger.echo(journal.remark(self.line.home, "work", now.problem or f"machine {name} is back."))
        return not before or now.problem != before.problem

    def _end_probe(self, name: str) -> None:
        pid, pipe = self._probes.pop(name)
        children.kill(pid)
        os.waitpid(pid, 0)
        os.close(pipe)
