"""Judge candidates: messages that were admitted although nobody asked. A model scores them, and code decides.

Moves: 2-gated to the archive (noise) or to 0-held (doubtful, or only observed). What is accepted stays, for `route`.
After a crash: a file with no verdict is judged again, and one that has a verdict never is.
"""

import time
from collections.abc import Sequence

import msgspec

from dropline import clock
from dropline.channels import triggers
from dropline.errors import DroplineError, Transient
from dropline.folders import ARCHIVE, GATED
from dropline.home import Place
from dropline.line import Line
from dropline.models.desk import DeskModel
from dropline.models.faults import Unusable
from dropline.money.pauses import Pause, Paused
from dropline.recall.threads import Threads
from dropline.running.script import Decision, Later, Script
from dropline.store.task import Change, Task, first_line
from dropline.task.record import Verdict
from dropline_triage import context, verdicts

_ADVICE = "Move this file to 1-inbox to have it worked on, or to archive/ to dismiss it."


class Judgement(msgspec.Struct, frozen=True):
    """Kept in state/verdicts/, with all that the model was shown, so that it can be reported and replayed."""

    id: str
    at: float
    mode: str
    sender: str
    text: str
    thread: Sequence[str]
    verdict: Verdict


def score(model: DeskModel, about: str, sender: str, text: str, thread: Sequence[str]) -> Verdict:
    """Raises `Unusable` if the answer is not valid twice, and the model's own fault if a call fails."""
    config, flaw = model.line.config, ""
    rules = config.triage.enabled_rules
    for _ in range(2):
        values = {"sender": sender, "text": text, "thread": thread, "rules": rules, "flaw": flaw}
        try:
            answer = model.ask("triage", values, verdicts.schema(rules), [about], time.monotonic() + config.timeout)
            return verdicts.read_verdict(answer, text, config.triage)
        except (Unusable, ValueError) as error:
            flaw = first_line(str(error))
    raise Unusable(f"the triage model's answer was not valid, twice: {flaw}")


class Triage(Script):
    name = "triage"
    folders = (GATED,)
    exclusive = listens = unhurried = True

    def __init__(self, line: Line) -> None:
        super().__init__(line)
        self.model = DeskModel(line)
        self.threads = Threads(line.home)

    def sift(self, places: Sequence[Place]) -> Sequence[Place]:
        """A flood of other messages is passed over without the lock, which a command may be waiting for."""
        glimpses = ((place, triggers.glimpse(self.line.home, place)) for place in places)
        return [place for place, record in glimpses if not record or record.admitted in ("candidate", "talk")]

    def consider(self, task: Task) -> Decision:
        record, config = task.record, self.line.config
        if record.admitted != "candidate" or record.verdict or record.grant or record.released:
            return None
        if record.not_before > time.time():
            return Later(record.not_before)
        if config.triage.mode == "off":
            return task.move(ARCHIVE, "triage is off", outcome="refused", reason="triage_off: nobody asked for it")
        members = [
            entry for entry in self.threads.messages(record.thread) if not entry.by_stranger or entry.id == task.id
        ]
        text, thread = context.message_text(task.words), context.thread_lines(members, task.id)
        try:
            verdict = score(self.model, task.id, record.asked_by, text, thread)
        except Paused as paused:
            return self._wait(task, paused.pause)
        except DroplineError as error:
            return self._without_verdict(task, error)
        change = self._act_on(task, verdict)
        judgement = Judgement(task.id, time.time(), config.triage.mode, record.asked_by, text, thread, verdict)
        change.files = {f"verdicts/{task.id}.json": msgspec.json.encode(judgement)}
        return change

    def _act_on(self, task: Task, verdict: Verdict) -> Change:
        facts = {"verdict": verdict, **self.model.spending(task.id)}
        if verdict.ruling == "noise":
            return task.move(ARCHIVE, str(verdict), outcome="noise", reason=str(verdict), **facts)
        if verdict.ruling == "accept" and self.line.config.triage.mode == "auto":
            return task.move(GATED, str(verdict), **facts)
        ruling = f"observe would {verdict}" if verdict.ruling == "accept" else str(verdict)
        return task.hold("triage", f"{ruling}\nEvidence: {verdict.quote}", _ADVICE, **facts)

    def _wait(self, task: Task, pause: Pause) -> Decision:
        """No retry time is recorded, so a reloaded configuration ends the wait at once."""
        if pause.is_shown_in(task.record):
            return Later(pause.until)
        self.again.append(task.place)
        return pause.shown_in(task)

    def _without_verdict(self, task: Task, error: DroplineError) -> Change:
        config, failures = self.line.config, task.record.desk_failures + 1
        facts = {"desk_failures": failures, **self.model.spending(task.id)}
        if isinstance(error, Unusable) or not isinstance(error, Transient) or failures > config.retries:
            return task.hold("triage", f"no verdict: {error}", _ADVICE, **facts)
        delay, why = config.retry_delay(failures), first_line(str(error))
        note = f"no verdict: {why}; trying again in {clock.span(delay)}"
        return task.move(GATED, note, waiting="retry", reason=why, not_before=time.time() + delay, **facts)
