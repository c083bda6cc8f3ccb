"""What a guest agent's last message claims."""

import re
from collections.abc import Sequence
from typing import Literal, cast

import msgspec

from dropline.agents.plans import Criterion, Mistake, check_plan, plan_as_text
from dropline.models.replies import find_json
from dropline.task.outcome import Outcome, Status

_STATUS_LINE = re.compile(r"[*_` ]*status:[*_` ]*(done|answer|question|nothing|handback|failed)[*_`. ]*", re.I)


class _Proposal(msgspec.Struct):
    status: Literal["plan", "question", "answer", "nothing", "handback", "failed"] = "plan"
    summary: str = ""
    criteria: list[Criterion] = []
    approach: str = ""


def after_planning(message: str, words: Sequence[str]) -> str | Outcome:
    """A plan that rests on the person's words, or an ending. Raises `Mistake`, or ValueError if it is neither."""
    try:
        proposal = msgspec.convert(find_json(message), _Proposal)
    except msgspec.ValidationError as error:
        raise ValueError(error) from None
    if proposal.status != "plan" and proposal.summary.strip():
        return Outcome(proposal.status, proposal.summary.strip())
    if proposal.status != "plan":
        raise Mistake("no_summary")
    if not proposal.criteria:
        raise ValueError("no criteria")
    check_plan(proposal.criteria, words)
    return plan_as_text(proposal.criteria, proposal.approach)


def after_working(message: str, plan: str) -> Outcome:
    before, _, last = message.strip().rpartition("\n")
    if named := _STATUS_LINE.fullmatch(last):
        return Outcome(cast(Status, named[1].lower()), before.strip(), plan)
    return Outcome("done", message.strip(), plan)
