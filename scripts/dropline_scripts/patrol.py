"""Look at the line once from outside, remedy what can be, and tell the operator. It needs no scheduler.

Moves: a stuck run from 4-working to 3-routed, or to 0-held once its `retries` are used up.
After a crash: restarts and model calls were counted first. Whatever is still wrong is found again.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext

import psutil

from dropline import config
from dropline.config import Config, LiveConfig
from dropline.home import Home
from dropline.patrol import incidents, system
from dropline.patrol.incidents import Incident, IncidentLog
from dropline.patrol.runs import RunPatrol
from dropline.patrol.system import ProcessPatrol
from dropline.reporting import notify
from dropline.scheduler.liveness import ProcessId
from dropline.store.journal import Event
from dropline.store.store import Store
from dropline.util import clock, fs
from dropline.util.errors import BadText, ConfigError, DroplineError
from dropline.util.text import decode, one_line

_STEP_SECONDS = 120


class _LastGoodConfig(LiveConfig):
    """A running scheduler outlives a broken dropline.yaml, so the patrol must too. It keeps a copy."""

    def __init__(self, home: Home) -> None:
        self._copy = incidents.folder_of(home) / "last-good.yaml"
        try:
            super().__init__(home.config)
        except ConfigError as error:
            self.problem = str(error)
            self.current = self._read_copy(home)
        else:
            self._update_copy(home)

    def _read_copy(self, home: Home) -> Config:
        try:
            return config.parse(decode(self._copy.read_bytes()), home.root)
        except (OSError, BadText):
            return Config({})

    def _update_copy(self, home: Home) -> None:
        try:
            data = home.config.read_bytes()
            if self.refresh():  # it has changed since it was checked
                return
            if not self._copy.exists() or self._copy.read_bytes() != data:
                fs.replace(self._copy, data)
        except OSError:
            return  # the next patrol tries again


class Patrol:
    def __init__(self, home: Home, echo: Callable[[Event], object]) -> None:
        self.store = Store(home, "patrol", _LastGoodConfig(home))
        # Process 1 identifies this boot, or this start of a container. Monotonic times from another mean nothing.
        self.log = IncidentLog(home, ProcessId.of(1).birth, echo)
        self.failures: list[str] = []

    def run(self) -> list[Incident]:
        """Returns the incidents that are open."""
        store, log = self.store, self.log
        with self._step("the disk", "disk", "config"):
            system.check_disk(store, log)
            self._check_config()
        processes = ProcessPatrol(store, log)
        with self._step("the scheduler", *system.PROCESS_KINDS):
            processes.inspect()
        # One cause is one incident: while the line itself is at fault, what waits on it is not judged.
        is_sound = not processes.found_fault
        runs = RunPatrol(store, log)
        with self._step("the runs", *incidents.RUN_KINDS, limited=False):
            if is_sound and store.config.repos:
                runs.inspect()
            else:
                runs.reset_timers()
            runs.keep_open_incidents()
        if is_sound:
            with self._step("the queues", "queue", "provider"):
                system.check_queues(store, log)
            with self._step("the channels", "channel", "outbox"):
                system.check_channels(store, log)
                system.check_outbox(store, log)
            with self._step("the model's opinions", limited=False):
                runs.ask_the_model()
        log.save()
        with self._step("old incidents"):
            self._forget_old_incidents()
            incidents.note_run(store.home)
        with self._step("telling the operator"):
            notify.flush(store)
        return list(log.open.values())

    def _check_config(self) -> None:
        problem = self.store.live.problem
        if problem:
            about = one_line(problem, 200)  # so that another mistake is another incident
            self.log.report("config", about, problem, ask="The last good configuration stays in force.")

    @contextmanager
    def _step(self, what: str, *kinds: str, limited: bool = True) -> Iterator[None]:
        """A step that fails stops no other, and clears nothing. One that is not `limited` sets its own limits."""
        try:
            with clock.time_limit(_STEP_SECONDS) if limited else nullcontext():
                yield
            self.log.clear_the_rest(kinds)
        except (DroplineError, OSError, psutil.Error) as error:
            self.failures.append(f"{what}: {error}")

    def _forget_old_incidents(self) -> None:
        for incident in incidents.incidents(self.store.home):
            if 0 < incident.cleared < time.time() - self.store.config.keep.transcripts:
                incidents.forget(self.store.home, incident)
