"""The watchdog: look at the line once from outside, remedy what can be, and tell the operator. It needs no scheduler.

Moves: a stuck run from 4-working to 3-routed, or to 0-held once its `retries` are used up.
After a crash: restarts and model calls were counted first. Whatever is still wrong is found again.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress

import psutil

from dropline import config, fs
from dropline.config import Config, LiveConfig
from dropline.errors import BadText, ConfigError, DroplineError
from dropline.home import Home
from dropline.line import Line
from dropline.patrol import incidents, machinery, runs, surroundings
from dropline.patrol.casebook import Casebook
from dropline.patrol.incidents import Incident
from dropline.patrol.machinery import Machinery
from dropline.patrol.patience import within
from dropline.patrol.runs import Runs
from dropline.reporting import notifier
from dropline.running.identity import Identity
from dropline.store.journal import Event
from dropline.text import decode, one_line

_STEP_SECONDS = 120


class _LastGood(LiveConfig):
    """A running scheduler outlives a broken dropline.yaml, so the patrol must too. It keeps a copy."""

    def __init__(self, home: Home) -> None:
        copy = incidents.folder_of(home) / "last-good.yaml"
        try:
            super().__init__(home.config)
        except ConfigError as error:
            self.problem, self.current = str(error), Config({})
            with suppress(OSError, BadText):
                self.current = config.parse(decode(copy.read_bytes()), home.root)
            return
        with suppress(OSError):
            data = home.config.read_bytes()
            if not self.refresh() and (not copy.exists() or copy.read_bytes() != data):
                fs.replace(copy, data)


class Patrol:
    def __init__(self, home: Home, echo: Callable[[Event], object]) -> None:
        self.line = Line(home, "patrol", _LastGood(home))
        # The first process is as old as the monotonic clock, or in a container younger.
        self.book = Casebook(home, Identity.of(1).birth, echo)
        self.failures: list[str] = []

    def run(self) -> list[Incident]:
        """Returns the incidents that are open."""
        line, book = self.line, self.book
        with self._step("the disk", "disk", "config"):
            surroundings.disk(line, book)
            if problem := line.live.problem:  # another mistake is another incident
                book.report(
                    "config", one_line(problem, 200), problem, ask="The last good configuration stays in force."
                )
        parts = Machinery(line, book)
        with self._step("the scheduler", *machinery.KINDS):
            parts.inspect()
        # One cause is one incident: while the line itself is at fault, what waits on it is not judged.
        is_sound = not (parts.is_locked or parts.was_at_fault)
        working = Runs(line, book)
        with self._step("the runs", *runs.KINDS, limited=False):
            working.inspect() if is_sound and line.config.repos else working.excuse()
            working.follow_up()
        if is_sound:
            with self._step("the queues", "queue", "provider"):
                surroundings.queues(line, book)
            with self._step("the channels", "channel", "outbox"):
                surroundings.channels(line, book)
                surroundings.outbox(line, book)
            with self._step("the model's opinions", limited=False):
                working.ask_the_model()
        book.save()
        with self._step("old incidents"):
            self._forget_old_incidents()
            incidents.note_run(line.home)
        with self._step("telling the operator"):
            notifier.flush(line)
        return list(book.open.values())

    @contextmanager
    def _step(self, what: str, *kinds: str, limited: bool = True) -> Iterator[None]:
        """A step that fails stops no other, and clears nothing. One that is not `limited` sets its own limits."""
        try:
            with within(_STEP_SECONDS) if limited else nullcontext():
                yield
            self.book.clear_the_rest(kinds)
        except (DroplineError, OSError, psutil.Error) as error:
            self.failures.append(f"{what}: {error}")

    def _forget_old_incidents(self) -> None:
        for incident in incidents.incidents(self.line.home):
            if 0 < incident.cleared < time.time() - self.line.config.keep.transcripts:
                incidents.forget(self.line.home, incident)
