"""The remedies for a stuck run: a nudge, a restart, a person. Code picks the rung, whoever saw the symptom. Pure."""

from typing import Literal

from dropline.config import Config
from dropline.folders import ROUTED
from dropline.patrol.symptoms import Symptom
from dropline.store.task import Change, Task
from dropline.task.inputs import Input
from dropline.work import endings

Rung = Literal["nudge", "restart", "hand over"]
WAITING = "stuck"
QUESTION = "What should it do differently?"
_ADVICE = (
    "Write that under Notes and move this file to 1-inbox, or use `dropline reply`. "
    "Its work so far is kept, and `dropline logs` has the whole run."
)


def rung_for(*, listens: bool, was_nudged: bool, attempts: int, retries: int) -> Rung:
    if listens and not was_nudged:
        return "nudge"
    return "restart" if attempts <= retries else "hand over"


def climb(task: Task, rung: Rung, symptom: Symptom, note: Input, config: Config) -> Change:
    """The record goes on naming the worker, so `work` ends it as it does when a person takes the file."""
    record = task.record
    if rung == "nudge":
        return task.amend(f"{symptom.why}; nudged", inputs=(*record.inputs, note))
    # Work that nobody asked for is dropped where other work would go to a person.
    change = endings.conclude(task, endings.Interrupted(symptom.why), config)
    if change.to is ROUTED:
        change.record = change.record.changed(inputs=(*record.inputs, note))
    elif not record.silent:
        attempts = record.open_round.attempts if record.open_round else 1
        reason = f"{symptom.why} (attempt {attempts} of {config.retries + 1}). {QUESTION}"
        change = task.hold(WAITING, reason, _ADVICE, open_round=None)
    change.record = change.record.changed(worker=record.worker)
    return change
