"""Give each ticket a worker process, up to `workers` at once, and end the worker if a person takes the file.

Moves: 3-routed to 4-working; the worker then moves it on. An orphan in 4-working goes back to 3-routed.
A ticket whose model is paused stays in 3-routed and says why, and so does one whose parents are not checked.
A ticket for another machine takes one of that machine's slots, and waits in 3-routed while it is away.
One whose parent is reworked goes back to 3-routed from any later folder.
After a crash: the workers have died with this process, so every file in 4-working is an orphan.
"""

import errno
import shutil
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace as altered

from dropline.agents.base import check_agent
from dropline.chains.keeper import Keeper
from dropline.config import Config
from dropline.errors import BadText, ConfigError, Transient
from dropline.folders import GATED, INBOX, ROUTED, WORKING
from dropline.home import Place
from dropline.line import Line
from dropline.llm import breaker
from dropline.llm.breaker import Pause
from dropline.running import halt, identity
from dropline.running.runner import guarded
from dropline.running.script import Decision, Script
from dropline.store import journal, records
from dropline.store.index import Index
from dropline.store.logbook import Logbook
from dropline.store.task import Change, Task, rests_at
from dropline.task.wishes import Wishes, wishes_of
from dropline.work import endings
from dropline.work.attempt import Attempt, rehearse, warm_up
from dropline.work.machine_parking import MachineParking
from dropline.work.opening import opening
from dropline.work.parking import Parking
from dropline.work.pool import Pool, Worker
from dropline.work.slots import Slots
from dropline.work.taking import is_taken
from dropline.workspace import git
from dropline.workspace.sandbox import open_sandbox
from dropline_triage import grants

_WATCH_SECONDS = 0.1
_PAUSED_SECONDS = 0.5
_LEAST_FREE_BYTES = 2 * 1024 * 1024

_Order = tuple[Task, Wishes, str | None]  # with the model to call


class Work(Script):
    name = "work"
    folders = (WORKING, ROUTED)
    upstream = (GATED,)
    batch = 256
    exclusive = resident = True

    def __init__(self, line: Line) -> None:
        super().__init__(line)
        self.pool = Pool(self._attempt)
        self.slots = Slots()
        self.machine_parking = MachineParking(line)
        self.parking = Parking(line)
        self.chains = Keeper(line)
        self.index = Index(line.home, ROUTED)
        self._models: dict[str, str] = {}  # what each worker calls, by its ticket's id
        self._ready_for: Config | None = None
        self._can_start = False
        self._retry: set[str] = set()
        self._settled_at = 0.0

    @classmethod
    def preflight(cls, line: Line) -> None:
        git.program()
        open_sandbox(line.config.sandbox)
        for name in line.config.agents:
            check_agent(line.config, name)
        breaker.check_fallbacks(line.config)

    def anticipate(self) -> None:
        if self._can_start:
            self.pool.stand_by(lambda: rehearse(self.line, open_sandbox(self.line.config.sandbox)))

    def sift(self, places: Sequence[Place]) -> Sequence[Place]:
        """A waiting ticket is only put in order here. It is opened when its turn comes."""
        running = {worker.place for worker in self.pool.workers.values()}
        return [
            place for place in places if place not in running and not (place.folder is ROUTED and self._queue(place))
        ]

    def _queue(self, place: Place) -> bool:
        with self.line.ledger.lock():
            card = self.index.look(place.name)
        if self.parking.keeps(place.name, card) or self.machine_parking.keeps(place.name, card):
            return True
        self.slots.update(place.name, card if card and card.in_place else None, self.line.config)
        return card is None or card.in_place

    def consider(self, task: Task) -> Decision:
        if task.place.folder is ROUTED:
            self._queue(task.place)
        elif task.id not in self.pool.workers:
            return self._orphaned(task)
        return None

    def _orphaned(self, task: Task) -> Change:
        task = altered(task, record=task.record.changed(**Logbook(self.line.home, task.id).spending()))
        if reason := grants.withdrawn_from(task.record, self.line.config):
            return task.hold("grant", reason, grants.ADVICE, open_round=None, worker="")
        return endings.conclude(task, endings.Interrupted("its worker died", wait=False), self.line.config)

    def rescanned(self) -> None:
        if not self._can_start:
            self._ready_for = None  # what was lacking may have been supplied outside dropline.yaml
        self.chains.rescan()
        self.index.save()

    @property
    def busy(self) -> bool:
        is_settling = bool(self._retry) and time.time() < self._settled_at + 1
        is_asking = self.machine_parking.busy and not halt.halted(self.line.home)
        has_more = self.chains.busy or (self._can_start and (self._has_full_batch or is_asking))
        return bool(self.pool.workers) or is_settling or has_more

    def descriptors(self) -> list[int]:
        return [*self.pool.descriptors(), *self.machine_parking.descriptors()]

    def tick(self) -> float | None:
        for worker in self.pool.ended():
            self.pool.release(worker)
            self.again.append(worker.place)  # events were not heeded while it ran, and a file may still lie there
            self._account_for(worker)
        spares_until = self.pool.rest()
        self._retry.update(self.chains.look())
        for worker in self.pool.workers.values():
            if not worker.killed and is_taken(self.line.ledger, worker):
                self.pool.kill(worker)
        for again in list(self._retry):
            self._queue(Place(ROUTED, again))
            self._retry.remove(again)
        is_paused = bool(halt.halted(self.line.home))
        # While the runner is behind, an orphan on its way back to 3-routed could lose its turn.
        if self._prepare() and not self.behind and not is_paused:
            self._models = {ticket: model for ticket, model in self._models.items() if ticket in self.pool.workers}
            at_work = {worker.machine for worker in self.pool.workers.values()}
            for name in (*self.parking.release(self._models.values()), *self.machine_parking.release(at_work)):
                self._queue(Place(ROUTED, name))
            self._fill()
            self.parking.write_notices()
            self.machine_parking.write_notices()
            if self._has_full_batch:
                return time.time()
        elif not self._can_start or is_paused:
            self.machine_parking.close()
        if self.pool.workers or self._retry:
            return time.time() + _WATCH_SECONDS
        if is_paused:
            return time.time() + _PAUSED_SECONDS
        times = [spares_until, self.chains.next_time]
        if self._can_start:
            times += [self.slots.next_time, self.parking.next_time, self.machine_parking.next_time]
        return min(filter(None, times), default=None)

    @property
    def _has_full_batch(self) -> bool:
        return self.parking.has_full_batch or self.machine_parking.has_full_batch

    def _fill(self) -> None:
        while not self._has_full_batch and (turn := self.slots.take(self.line.config, self.pool.workers)):
            name, in_reply_slot = turn
            self._retry.add(name)
            if self._start(Place(ROUTED, name), in_reply_slot=in_reply_slot):
                self._retry.remove(name)

    def _prepare(self) -> bool:
        """False while a reloaded configuration lacks something that work needs."""
        if (config := self.line.config) is not self._ready_for:
            self._ready_for, self._can_start = config, False
            self._stop_the_unentitled(config)
            self.pool.renew()
            self.slots.sort_again(config)
            try:
                self.preflight(self.line)
                self._can_start = True
                warm_up(config)
            except ConfigError as error:
                self.line.ledger.echo(
                    journal.remark(self.line.home, self.name, f"{error} No new work starts meanwhile.")
                )
        return self._can_start

    def _stop_the_unentitled(self, config: Config) -> None:
        with self.line.ledger.lock():
            for worker in self.pool.workers.values():
                if (record := records.load(self.line.home, worker.task_id)) and grants.withdrawn_from(record, config):
                    self.pool.kill(worker)

    def _start(self, place: Place, *, in_reply_slot: bool) -> bool:
        """False if the file must be looked at again."""
        if shutil.disk_usage(self.line.home.root).free < _LEAST_FREE_BYTES:
            raise OSError(errno.ENOSPC, "The disk is full", str(self.line.home.root))
        with self.line.ledger.lock():
            task = None
            with suppress(FileNotFoundError, BadText):
                task = self.line.ledger.read(place)
            if not task or task.record.place != place:
                self.index.forget(place.name)
                self.again.append(place)
                return True
            if at_rest := rests_at(task.status, None, self.line.config.settle):
                self._settled_at = at_rest
                return False
            if not isinstance(change := guarded(self, task, self._opening), Change):
                return True
            record = self.line.ledger.apply(change)
        if record and record.place and record.place.folder is WORKING:
            self.again.append(record.place)  # if no process can be had, it is an orphan
            wishes = wishes_of(task.document, task.record, self.line.config)
            started = altered(task, record=record, place=record.place)
            worker = self.pool.start(task.id, record.worker, record.place, (started, wishes, self._models.get(task.id)))
            worker.in_reply_slot, worker.machine = in_reply_slot, wishes.machine
            identity.note_shift(self.line.home, task.id, record.worker, worker.process.pid)
        return record is not None

    def _attempt(self, order: _Order, held: int) -> bool:
        """In a worker. False if it has met a newer configuration, which this process may not have checked."""
        config = self.line.config
        Attempt(self.line, *order, open_sandbox(config.sandbox), (held,)).run()
        return self.line.config is config

    def _opening(self, task: Task) -> Change | None:
        """None for a ticket that waits for its model, its machine or its parents."""
        record, config = task.record, self.line.config
        wishes = wishes_of(task.document, record, config)
        if not record.grant or grants.needs_new_ticket(record, wishes):
            return task.move(INBOX, "its scope or repo was edited", sent_by=record.asked_by, open_round=None)
        if reason := (grants.withdrawn_from if record.open_round else grants.lapsed)(record, config):
            return task.hold("grant", reason, grants.ADVICE, open_round=None)
        if not self.chains.is_ready(task, wishes.after):
            return None
        card = self.index.cards.get(task.place.name)
        if wishes.machine and not self.machine_parking.admits(task, card, wishes.machine):
            return None
        if model := breaker.model_of(config, wishes.agent):
            if isinstance(choice := breaker.choose_model(self.line.home, config, model, self._models.values()), Pause):
                self.parking.park(task, card, model, choice)
                return None
            self._models[task.id], config = choice, breaker.with_model(config, wishes.agent, choice)
            return opening(task, wishes, config, paused_model=model if choice != model else "")
        return opening(task, wishes, config)

    def _account_for(self, worker: Worker, *, shutting_down: bool = False) -> None:
        """Record the end of a worker that did not finish."""
        with self.line.ledger.lock():
            record = records.load(self.line.home, worker.task_id)
        if record and record.waiting == "machine":
            self.machine_parking.doubt(worker.machine)
        if not record or record.worker != worker.token:
            return
        stopped = {"worker": "", **Logbook(self.line.home, worker.task_id).spending()}

        def decide(task: Task) -> Change:
            if task.place.folder is not WORKING:
                return task.amend("its agent was stopped", **stopped)
            if shutting_down and (open_round := task.record.open_round):
                uncounted = endings.uncounted(open_round)
                return task.move(ROUTED, "the line was stopped; it will resume", open_round=uncounted, **stopped)
            return self._orphaned(task)

        saved = None
        with suppress(Transient):
            saved = self.line.update(worker.task_id, decide, patience=0.2)
        if saved and saved.place and saved.place.folder is ROUTED:
            self._queue(saved.place)
        elif not saved and (record := records.load(self.line.home, worker.task_id)):
            if shutting_down and record.open_round:
                stopped["open_round"] = endings.uncounted(record.open_round)
            self.line.ledger.amend(record.changed(**stopped), "its agent was stopped")

    def close(self) -> None:
        self.machine_parking.close()
        for worker in self.pool.end_all():
            with suppress(OSError):  # on a full disk it stays an orphan
                self._account_for(worker, shutting_down=True)
        self.index.save()
