"""A model's opinion of a long run. It counts only with a true quote, and from a model that can tell a good run."""

import time
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from dropline.errors import DroplineError
from dropline.leaks import Leaks
from dropline.line import Line
from dropline.llm.client import TriageModel
from dropline.llm.replies import Unusable, closed_object
from dropline.patrol.symptoms import Symptom
from dropline.store.task import Task
from dropline.text import ends_of, one_line

ACCOUNT = "patrol"  # pays for the calls that are about no one ticket
CALL_SECONDS = 120
_REQUEST_CHARACTERS, _LOG_CHARACTERS = 2000, 6000
_SHORTEST_QUOTE = 12
_YES_OR_NO = {"type": "boolean"}
_SCHEMA = closed_object(
    {"quote": {"type": "string", "maxLength": 200}, "progress": _YES_OR_NO, "on_request": _YES_OR_NO}
)


class Opinion(msgspec.Struct, frozen=True):
    quote: str
    progress: bool
    on_request: bool


def consult(line: Line, role: str, values: Mapping[str, object], schema: dict[str, Any], about: str) -> object:
    if not (name := line.config.patrol.model_in(line.config)):
        raise DroplineError("no model is configured. Add one under `models`, and name it in `patrol.model`.")
    return TriageModel(line, name).ask(role, values, schema, [about], time.monotonic() + CALL_SECONDS)


def is_quoted(quote: str, text: str) -> bool:
    passage = " ".join(quote.split())
    return len(passage) >= _SHORTEST_QUOTE and passage in " ".join(text.split())


def read_opinion(answer: object, log: str) -> Opinion:
    try:
        opinion = msgspec.convert(answer, Opinion)
    except msgspec.ValidationError as error:
        raise Unusable(f"its answer does not fit the schema ({error})") from None
    if not (opinion.progress and opinion.on_request) and not is_quoted(opinion.quote, log):
        raise Unusable("its quote is not a passage of the log")
    return opinion


def symptom_in(opinion: Opinion, *, has_worked: bool) -> Symptom | None:
    """What code has seen of progress outweighs the model's doubt of it."""
    evidence = f'the model quotes "{one_line(opinion.quote, 200)}"'
    if not opinion.on_request:
        return Symptom("drift", f"drifting from the request: {evidence}")
    return None if opinion.progress or has_worked else Symptom("loop", f"making no progress: {evidence}")


def symptom_seen(line: Line, task: Task, log: str, *, has_worked: bool) -> Symptom | None:
    """Raises `DroplineError` if there is no opinion to go by."""
    blocked = Leaks.of(line.config).blocked
    steering = [said.text for said in task.record.inputs if said.kind == "person"]
    request = ends_of(blocked("\n\n".join([task.title, task.words, *steering])), _REQUEST_CHARACTERS)
    shown = blocked(log)[-_LOG_CHARACTERS:]
    if not (symptom := symptom_in(_opinion(line, task.id, [request, shown]), has_worked=has_worked)):
        return None
    control = _opinion(line, task.id, line.prompts.render("patrol/control").split("\n---\n", 1))
    if symptom_in(control, has_worked=False):
        raise Unusable("it also condemns a sample run that is known to be healthy")
    return symptom


def _opinion(line: Line, about: str, view: Sequence[str]) -> Opinion:
    request, log = view[0], view[-1]
    return read_opinion(consult(line, "patrol/judge", {"request": request, "log": log}, _SCHEMA, about), log)
