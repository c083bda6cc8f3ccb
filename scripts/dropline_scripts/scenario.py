"""Go on with unfinished batches of scenarios, and run a scenario again when a fix for it has reached the base.

Each turn is a process of its own, so that this one stays small and can be stopped at any time.

Moves: none. It writes drafts into 0-held, and log lines into their files.
After a crash: a run that has its record is only filed, and any other starts again.
"""

import os
import signal
import time
from collections.abc import Sequence
from contextlib import suppress

import msgspec

from dropline.config import Config
from dropline.home import ARCHIVE, PUSHED, Place
from dropline.scheduler import process
from dropline.scheduler.runner import Script
from dropline.store import journal
from dropline.store.store import Store
from dropline.util.errors import DroplineError
from dropline.util.text import one_line

_TIDYING_SECONDS = 2


class Scenarios(Script):
    name = "scenario"
    folders = (PUSHED, ARCHIVE)
    exclusive = debounced = True

    def __init__(self, store: Store) -> None:
        super().__init__(store)
        self._is_due = False
        self._next_look = 0.0
        self._child = self._answer = 0  # a turn's process, and the pipe on which it says how that went
        self._problem = ""

    @classmethod
    def is_needed(cls, config: Config) -> bool:
        return config.scenarios is not None

    def worth_opening(self, places: Sequence[Place]) -> Sequence[Place]:
        self._is_due = True
        return ()

    def rescanned(self) -> None:
        self._is_due = True

    @property
    def busy(self) -> bool:
        return bool(self._child)

    def descriptors(self) -> list[int]:
        return [self._answer] if self._child else []

    def tick(self) -> float | None:
        if self._child and process.wait([self._answer], time.time()):
            self._read_result()
        settings = self.store.config.scenarios
        if self._child or not settings:
            return None
        if not self._is_due and time.time() < self._next_look:
            return self._next_look
        self._is_due, self._next_look = False, time.time() + settings.poll
        self._answer, theirs = os.pipe()
        try:
            self._child = process.fork(self.name, lambda: self._turn(theirs), [self._answer])
        finally:
            os.close(theirs)
        return None

    def _turn(self, answer: int) -> None:
        # Here, so that the scheduler does not load the agents and filelock.
        from filelock import Timeout

        from dropline.scenarios.run import Loop

        signal.signal(signal.SIGTERM, _interrupt)
        loop, times = Loop(self.store), []

        with suppress(KeyboardInterrupt, Timeout):  # the latter: a command is running scenarios
            try:
                with loop.lock(timeout=0):
                    times = loop.turn()
            except (DroplineError, OSError) as error:
                loop.problem = str(error)
        os.write(answer, msgspec.json.encode([min(times, default=None), one_line(loop.problem, 500)]))

    def _read_result(self) -> None:
        said = os.read(self._answer, 1 << 16)
        self._end()
        at, problem = msgspec.json.decode(said) if said else (time.time() + self.store.config.backoff, "a run died")
        self._next_look = min(self._next_look, at or self._next_look)
        if problem not in ("", self._problem):
            self.store.ledger.echo(journal.remark(self.store.home, self.name, problem))
        self._problem = problem

    def close(self) -> None:
        if self._child:
            process.kill(self._child, signal.SIGTERM)
            process.wait([self._answer], time.time() + _TIDYING_SECONDS)
            self._end()

    def _end(self) -> None:
        process.kill(self._child)
        os.waitpid(self._child, 0)
        os.close(self._answer)
        self._child = 0


def _interrupt(*_: object) -> None:
    """Once, since a service manager signals the whole group and this script then does so too."""
    signal.signal(signal.SIGTERM, lambda *_: None)
    raise KeyboardInterrupt
