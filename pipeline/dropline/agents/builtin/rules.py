"""What the model may do, and when: nothing changes until a plan rests on the person's own words."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from dropline.agents.builtin.actions import (
    STATUSES,
    TOOLS,
    Action,
    Create,
    Edit,
    Finish,
    Mistake,
    Plan,
    Shell,
    reply_schema,
)
from dropline.agents.builtin.conversation import Conversation, Turn
from dropline.agents.protocol import Assignment
from dropline.task.inputs import Input

READ_ONLY = "Read-only file system"  # how programs report a write that came before the plan
# Counted in UTF-8, so that twelve Latin letters weigh as much as four Chinese characters.
_QUOTE_BYTES = 12
_LISTED_CHARACTERS = 2000
_CIRCLE_TURNS = 3
_ROOMY_CONTEXT = 16_000
_SENTENCE_END = re.compile(r"(?<=[.!?])\s|(?<=[。！？])|\n(?=\s*[-*\n])")


def tools_for(context: int, *, leads: bool) -> list[str]:
    """A small context has no room for the extras, and a model with one seldom has the wit for them."""
    left_out = set() if leads else {"plan", "delegate", "propose"}
    if context < _ROOMY_CONTEXT:
        left_out |= {"recall", "delegate", "propose"}
    return [name for name in TOOLS if name not in left_out]


def words_of_people(task: Assignment, heard: Iterable[Input]) -> list[str]:
    inputs = (*task.earlier, *task.news, *heard)
    return [task.title, task.request, *(said.text for said in inputs if said.kind == "person")]


def check_plan(plan: Plan, words: Sequence[str]) -> None:
    for number, criterion in enumerate(plan.criteria, 1):
        sources = [text for text in words if _squeezed(criterion.quote) in _squeezed(text)]
        if not sources:
            raise Mistake("misquoted", number=number)
        if not any(_says_something(criterion.quote, text) for text in sources):
            raise Mistake("trivial_quote", number=number)
        if not criterion.check.strip():
            raise Mistake("no_check", number=number)


def _says_something(quote: str, text: str) -> bool:
    """A short quote counts only when it is all that was said, or a whole line such as "- Add tests"."""
    letters = _letters(quote)
    wholes = [text, *(line for line in text.splitlines() if sum(bool(_letters(word)) for word in line.split()) > 1)]
    return len(letters.encode()) >= _QUOTE_BYTES or (bool(letters) and letters in map(_letters, wholes))


def _squeezed(text: str) -> str:
    return "".join(text.split())


def _letters(text: str) -> str:
    return "".join(filter(str.isalnum, text))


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
    return reply_schema([name for name in offered if name in names], statuses, _sentences(words))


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


def _sentences(words: Sequence[str]) -> list[str]:
    """Quotes to choose from, for a model that cannot copy one. Too many would swamp a server's grammar."""
    if sum(map(len, words)) > _LISTED_CHARACTERS:
        return []
    parts = ((" ".join(part.split()), text) for text in words for part in _SENTENCE_END.split(text))
    return list(dict.fromkeys(part for part, text in parts if _says_something(part, text)))


def plan_as_text(plan: Plan) -> str:
    criteria = [
        f'{number}. "{" ".join(criterion.quote.split())}": {criterion.check.strip()}'
        for number, criterion in enumerate(plan.criteria, 1)
    ]
    return "\n".join([*criteria, "", plan.approach]).strip()
