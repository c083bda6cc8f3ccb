"""The patrol of 4-working: look at each run, and apply the next remedy to one that is stuck."""

import time
from contextlib import suppress

import psutil
from msgspec.structs import replace

from dropline.errors import DroplineError
from dropline.folders import HELD, ROUTED, WORKING
from dropline.line import Line
from dropline.patrol import ladder, opinions, symptoms
from dropline.patrol.casebook import Casebook
from dropline.patrol.patience import within
from dropline.patrol.signs import signs_of
from dropline.patrol.symptoms import Signs, Symptom, Watch
from dropline.running.identity import Shift, shift_of
from dropline.store import journal, records
from dropline.store import task as tasks
from dropline.store.task import Change, Task, first_line
from dropline.task.inputs import Input
from dropline.task.wishes import wishes_of
from dropline_prompts import PromptError

KINDS = ("stall", "loop", "drift")
_LOOK_SECONDS, _CHANGE_SECONDS = 30, 15
_JUDGED_AT_ONCE = 3
_DONE = {"nudge": "nudged", "restart": "its round is restarted", "hand over": "stopped"}


class Runs:
    def __init__(self, line: Line, book: Casebook) -> None:
        self.line = line
        self.book = book
        self.watches = book.memory.watches
        self._healthy: list[tuple[Task, Signs]] = []

    def inspect(self) -> None:
        running = self._running()
        for ticket in set(self.watches) - {task.id for task, _ in running}:
            del self.watches[ticket]
        for task, shift in running:
            watch = self.watches.get(task.id)
            if not watch or watch.token != shift.token:
                watch = Watch.starting(shift.token, shift.began)
            try:
                with within(_LOOK_SECONDS):
                    signs = signs_of(self.line.home, self.line.config, task.record, shift)
            except (psutil.Error, DroplineError):
                continue
            self.watches[task.id] = watch = symptoms.watched(watch, signs)
            if symptom := symptoms.symptom_of(watch, signs, self.line.config.stall):
                self._remedy(task, symptom)
            else:
                self._healthy.append((task, signs))

    def excuse(self) -> None:
        """The line itself is at fault, so a run's wait until now is not held against it."""
        now = time.monotonic()
        for task, shift in self._running():
            watch = self.watches.get(task.id)
            watch = watch if watch and watch.token == shift.token else Watch.starting(shift.token, shift.began)
            self.watches[task.id] = replace(watch, alive=now, advanced=now)

    def follow_up(self) -> None:
        """An incident lasts until its round ends, or until a person has dealt with the held ticket."""
        for incident in self.book.open.values():
            if incident.ticket and (record := records.load(self.line.home, incident.ticket)):
                is_under_way = record.folder in (WORKING, ROUTED) and bool(record.open_round)
                is_held = record.folder is HELD and record.waiting == ladder.WAITING
                if is_held or (is_under_way and not incident.needs_person):
                    self.book.keep(incident.kind, incident.ticket)

    def ask_the_model(self) -> None:
        config = self.line.config
        if not config.patrol.judge or not config.patrol.model_in(config):
            return
        due = [(task, signs) for task, signs in self._healthy if self._is_due(task, signs)]
        for task, signs in sorted(due, key=lambda run: self.watches[run[0].id].judged)[:_JUDGED_AT_ONCE]:
            before, symptom = self.watches[task.id], None
            self.watches[task.id] = watch = replace(before, judged=signs.at, judged_bytes=signs.logged, doubted=False)
            self.book.save()  # first, so that a patrol that dies does not pay again each minute
            try:
                with within(2 * opinions.CALL_SECONDS + 10):
                    symptom = opinions.symptom_seen(self.line, task, signs.log, has_worked=watch.worked > before.judged)
            except (DroplineError, PromptError) as error:
                note = f"the model's opinion of {task.id} is not used: {first_line(str(error))}"
                self.book.echo(journal.remark(self.line.home, "patrol", note))
            if symptom:
                self.watches[task.id] = replace(watch, doubted=True)
                self._remedy(task, symptom, may_stop=before.doubted)

    def _is_due(self, task: Task, signs: Signs) -> bool:
        """The model is not paid to read the same log twice, nor to read the checks'."""
        watch, open_round = self.watches[task.id], task.record.open_round
        is_news = signs.logged > watch.judged_bytes and bool(open_round and not open_round.claim)
        return is_news and signs.at - watch.judged >= self.line.config.patrol.judge_every

    def _running(self) -> list[tuple[Task, Shift]]:
        """Read without the ledger's lock, which may be the very thing that is stuck."""
        found = []
        for place in self.line.home.list(WORKING):
            with suppress(OSError, DroplineError):
                task = tasks.read(self.line.home, place)
                shift = shift_of(self.line.home, task.id)
                if shift and shift.token == task.record.worker and shift.process.is_alive:
                    found.append((task, shift))
        return found

    def _remedy(self, seen: Task, symptom: Symptom, *, may_stop: bool = True) -> None:
        config, record, watch = self.line.config, seen.record, self.watches[seen.id]
        attempts = record.open_round.attempts if record.open_round else 0
        listens = self._listens(seen)
        rung = ladder.rung_for(
            listens=listens, was_nudged=bool(watch.nudged), attempts=attempts, retries=config.retries
        )
        if rung != "nudge" and not may_stop:
            return  # one opinion alone stops no run

        def decide(task: Task) -> Change | None:
            is_same = (task.record.worker, task.record.open_round) == (record.worker, record.open_round)
            if not is_same or task.place.folder is not WORKING:
                return None
            text = self.line.prompts.render("ticket/note_patrol", kind=symptom.kind, why=symptom.why, rung=rung)
            return ladder.climb(task, rung, symptom, Input("system", "patrol", text, time.time()), config)

        fault = f"{seen.place.file_name} ({seen.id}) is {symptom.why}"
        try:
            with within(_CHANGE_SECONDS):
                saved = self.line.update(seen.id, decide, patience=2)
        except (DroplineError, PromptError, OSError) as error:
            self.book.report(symptom.kind, seen.id, f"{fault}, and cannot be helped yet: {first_line(str(error))}")
            return
        if saved:
            self.watches[seen.id] = replace(self.watches[seen.id], nudged=time.monotonic())
            remedy = _DONE[rung] + ("" if listens or rung != "restart" else ", as its agent cannot hear a nudge")
            ask = f"{ladder.QUESTION} Answer with `dropline reply {seen.id}`." if saved.folder is HELD else ""
            self.book.report(symptom.kind, seen.id, fault, remedy=remedy, ask=ask)

    def _listens(self, task: Task) -> bool:
        """Only the built-in agent hears anything during a run, and only until it has made its claim."""
        config, open_round = self.line.config, task.record.open_round
        with suppress(DroplineError):
            agent = config.agents[wishes_of(task.document, task.record, config).agent]
            return agent.kind == "builtin" and bool(open_round and not open_round.claim)
        return False
