"""Judge candidates: messages that were admitted although nobody asked. A model scores them, and code decides.

Moves: 2-gated to the archive (noise) or to 0-held (doubtful, or only observed). What is accepted stays, for `route`.
A scenario's draft is judged in 0-held: it goes to 2-gated if accepted, and otherwise stays for a person.
After a crash: a file with no verdict is judged again, and one that has a verdict never is.
"""

import time
from collections.abc import Sequence
from dataclasses import replace

import msgspec

from dropline.channels import intake
from dropline.config import Config
from dropline.home import GATED, HELD, Place
from dropline.llm.breaker import Pause, Paused
from dropline.llm.client import TriageModel
from dropline.llm.replies import Unusable
from dropline.scheduler.runner import Decision, Later, Script
from dropline.store.history import Threads
from dropline.store.logbook import Logbook
from dropline.store.store import Store
from dropline.task import message_transitions, transitions
from dropline.task.change import Change, Task, first_line
from dropline.task.record import Verdict
from dropline.task.states import WaitReason
from dropline.util.errors import DroplineError, Transient
from dropline_prompts import PromptError
from dropline_triage import context, verdicts

_FINDING = b"\nsource: scenario\n"


class Judgement(msgspec.Struct, frozen=True):
    """Kept in state/verdicts/, with all that the model was shown, so that it can be reported and replayed."""

    id: str
    at: float
    mode: str
    sender: str
    text: str
    thread: Sequence[str]
    verdict: Verdict


def score(model: TriageModel, about: str, sender: str, text: str, thread: Sequence[str]) -> Verdict:
    """Raises `Unusable` if the answer is not valid twice, and the model's own fault if a call fails."""
    config, prompts, flaw = model.store.config, model.store.prompts, ""
    rules = config.triage.enabled_rules
    for _ in range(2):
        values = {"sender": sender, "text": text, "thread": thread, "rules": rules, "flaw": flaw}
        try:
            answer = model.ask(
                "triage/score", values, verdicts.schema(rules), [about], time.monotonic() + config.timeout
            )
            return verdicts.read_verdict(answer, text, config.triage)
        except verdicts.Flawed as error:
            flaw = why = prompts.render("triage/flaws", note=error.note, detail=error.detail)
        except Unusable as error:
            flaw, why = prompts.render("triage/flaws", note="no_json"), first_line(str(error))
    raise Unusable(f"the triage model's answer was not valid, twice: {why}")


def _judges_findings(config: Config) -> bool:
    return config.triage.mode != "off" and bool(config.triage.enabled_rules) and config.triage_model is not None


class Triage(Script):
    name = "triage"
    folders = (GATED, HELD)
    exclusive = needs_channels = debounced = True

    def __init__(self, store: Store) -> None:
        super().__init__(store)
        self.model = TriageModel(store)
        self.threads = Threads(store.home)

    @classmethod
    def is_needed(cls, config: Config) -> bool:
        return super().is_needed(config) or (config.scenarios is not None and _judges_findings(config))

    def worth_opening(self, places: Sequence[Place]) -> Sequence[Place]:
        """A flood of other messages is passed over without the lock, which a command may be waiting for."""
        return [place for place in places if self._may_be_candidate(place)]

    def _may_be_candidate(self, place: Place) -> bool:
        if place.folder is HELD:
            return _judges_findings(self.store.config) and _FINDING in intake.read_start(self.store.home, place)
        record = intake.peek_record(self.store.home, place)
        return not record or record.admission.kind in ("candidate", "talk")

    def consider(self, task: Task) -> Decision:
        record, config = task.record, self.store.config
        if task.place.folder is HELD:
            is_candidate = record.is_finding and record.wait_reason is WaitReason.DRAFT
        else:
            is_candidate = record.admission.kind == "candidate"
        if not is_candidate or record.admission.verdict or record.grant or record.admission.released:
            return None
        if record.not_before > time.time():
            return Later(record.not_before)
        if config.triage.mode == "off":
            return message_transitions.refuse(task, "triage_off: nobody asked for it", note="triage is off")
        try:
            text, thread = self._shown(task)
            verdict = score(self.model, task.id, record.asked_by, text, thread)
        except Paused as paused:
            return self._wait(task, paused.pause)
        except (DroplineError, PromptError) as error:
            return self._without_verdict(task, error)
        change = self._act_on(task, verdict)
        judgement = Judgement(task.id, time.time(), config.triage.mode, record.asked_by, text, thread, verdict)
        return replace(change, files={f"verdicts/{task.id}.json": msgspec.json.encode(judgement)})

    def _shown(self, task: Task) -> tuple[str, list[str]]:
        """The message, and its thread. A finding is bounded already, and all that its agent would read is judged."""
        if task.record.is_finding:
            return "\n\n".join([task.words, *(said.text for said in task.record.inputs)]), []
        said = self.threads.messages(task.record.thread)
        members = [entry for entry in said if not entry.by_stranger or entry.id == task.id]
        return context.message_text(task.words), context.thread_lines(members, task.id, self.store.prompts)

    def _act_on(self, task: Task, verdict: Verdict) -> Change:
        task = self._with_spending(task)
        # An archived finding is never drafted again, which is for a person to decide.
        if verdict.ruling == "noise" and not task.record.is_finding:
            return message_transitions.dismiss_as_noise(task, verdict)
        if verdict.ruling == "accept" and self.store.config.triage.mode == "auto":
            return message_transitions.accept(task, verdict)
        return message_transitions.hold_with_verdict(task, verdict)

    def _with_spending(self, task: Task) -> Task:
        spending = Logbook(self.store.home, task.id).total()
        return transitions.with_spending(task, spending) if spending.calls else task

    def _wait(self, task: Task, pause: Pause) -> Decision:
        """No retry time is recorded, so a reloaded configuration ends the wait at once."""
        if pause.is_shown_in(task.record) or task.place.folder is HELD:
            return Later(pause.until)
        self.again.append(task.place)
        return pause.shown_in(task)

    def _without_verdict(self, task: Task, error: Exception) -> Change:
        config, failures = self.store.config, task.record.admission.triage_failures + 1
        task = self._with_spending(task)
        if isinstance(error, Unusable) or not isinstance(error, Transient) or failures > config.retries:
            return message_transitions.hold_without_verdict(task, str(error))
        return message_transitions.retry_triage(task, str(error), now=time.time(), delay=config.retry_delay(failures))
