"""The router: a model proposes where each message goes, and this decides what of that may stand."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from dropline.llm.replies import closed_object
from dropline.task.message_transitions import NEW
from dropline.task.record import Route

_LONGEST_STOP = 300  # characters; a longer message asks for more than a stop or a status


@dataclass(frozen=True)
class Case:
    """One message before the router, with all that it may see of it."""

    id: str
    is_explicit: bool
    sender: str
    text: str
    thread: Sequence[str]
    tickets: dict[str, str]  # the only ones that it may name, each with its summary


def schema(cases: Sequence[Case]) -> dict[str, Any]:
    def decision(case: Case) -> dict[str, Any]:
        actions = ["new", "add", "stop", "status"] if case.is_explicit else ["new", "add", "ignore"]
        tickets = ["", *case.tickets]
        return closed_object(
            {"action": {"type": "string", "enum": actions}, "ticket": {"type": "string", "enum": tickets}}
        )

    return closed_object({case.id: decision(case) for case in cases})


def read_routes(answer: object, cases: Sequence[Case]) -> dict[str, Route]:
    """The valid decisions. Each stands alone, so a bad one spoils no other."""
    proposals = answer if isinstance(answer, dict) else {}
    routes = ((case.id, _allowed(proposals.get(case.id), case)) for case in cases)
    return {message: route for message, route in routes if route}


def _allowed(proposal: object, case: Case) -> Route | None:
    try:
        route = msgspec.convert({k: v for k, v in proposal.items() if v} if isinstance(proposal, dict) else None, Route)
    except msgspec.ValidationError:
        return None
    if route.action == "new":
        return NEW
    if route.action == "ignore":
        return NEW if case.is_explicit else Route("ignore")
    if route.ticket not in case.tickets:
        return None
    if route.action != "add" and not (case.is_explicit and len(case.text) <= _LONGEST_STOP):
        return NEW
    return route
