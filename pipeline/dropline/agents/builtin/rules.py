"""What the model may do, and when: nothing changes until it has a plan."""

from collections.abc import Sequence
from typing import Any

from dropline.agents.builtin.actions import (
    STATUSES,
    TOOLS,
    Action,
    Create,
    Edit,
    Finish,
    Shell,
    reply_schema,
)
from dropline.agents.builtin.conversation import Conversation, Turn
from dropline.agents.plans import Mistake, quotable

READ_ONLY = "Read-only file system"  # how programs report a write that came before the plan
_CIRCLE_TURNS = 3
_ROOMY_CONTEXT = 16_000


def tools_for(context: int, *, leads: bool) -> list[str]:
    """A small context has no room for the extras, and a model with one seldom has the wit for them."""
    left_out = set() if leads else {"plan", "delegate", "propose"}
    if context < _ROOMY_CONTEXT:
        left_out |= {"recall", "delegate", "propose"}
    return [name for name in TOOLS if name not in left_out]


def check_allowed(action: Action, *, planned: bool, confined: bool, leads: bool) -> None:
    if planned:
        return
    if isinstance(action, Edit | Create) or (leads and isinstance(action, Finish) and action.status == "done"):
        raise Mistake("plan_first")
    # Without a sandbox, nothing else could keep a command from writing.
    if isinstance(action, Shell) and not confined:
        raise Mistake("plan_before_shell")


def next_reply_schema(
    talk: Conversation, words: Sequence[str], offered: Sequence[str], *, confined: bool, has_jobs: bool
) -> dict[str, Any]:
    """Leaves open only what can help, because a weak model learns nothing from a refusal."""
    names = set(offered) - {repeated_tool(talk)} - (set() if has_jobs else {"wait", "stop"})
    if not talk.plan:
        names -= {"edit", "create"} if confined else {"edit", "create", "shell"}
        if _tried_to_write(talk):
            names &= {"plan", "finish"}
    if _is_going_in_circles(talk):
        names &= {"wait", "finish"} if talk.plan else {"wait", "plan", "finish"}
    statuses = [status for status in STATUSES if talk.plan or status != "done"]
    return reply_schema([name for name in offered if name in names], statuses, quotable(words))


def repeated_tool(talk: Conversation) -> str:
    """The tool's name, if the last two turns made the same call with the same result. Some are never a rut."""
    turns = _turns(talk)[-2:]
    deeds = list(map(_deed, turns))
    name = turns[0].reply.calls[0].name if len(turns) == 2 and deeds[0] == deeds[1] and turns[0].results else ""
    return "" if name in ("finish", "wait") else name


def _is_going_in_circles(talk: Conversation) -> bool:
    """Each of the last few turns only repeated an earlier one, with the same result."""
    deeds = [_deed(turn) for turn in _turns(talk) if [call.name for call in turn.reply.calls] != ["wait"]]
    recent = range(len(deeds) - _CIRCLE_TURNS, len(deeds))
    return len(deeds) > _CIRCLE_TURNS and all(deeds[at] in deeds[:at] for at in recent)


def _deed(turn: Turn) -> object:
    return [(call.name, call.arguments) for call in turn.reply.calls], turn.results


def _tried_to_write(talk: Conversation) -> bool:
    return any(
        call.name == "shell" and READ_ONLY in result
        for turn in _turns(talk)[-1:]
        for call, result in zip(turn.reply.calls, turn.results, strict=True)
    )


def _turns(talk: Conversation) -> list[Turn]:
    return [entry for entry in talk.entries if isinstance(entry, Turn)]
