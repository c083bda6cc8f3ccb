"""A round's conversation: what it holds, how it is sent, and how code shortens it."""

import json
from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import replace

from dropline.models.replies import Call, Message, Reply, estimate_tokens, load_json
from dropline.task.inputs import Input
from dropline.text import ends_of, one_line
from dropline_prompts import Prompts

_RECALLED_STEPS = 30
_SHORTEST_RESULT = 400


class Note(Struct, frozen=True, tag=True):
    """Something said to the model."""

    text: str
    lasting: bool = False  # stays, word for word, through every compaction


class Turn(Struct, frozen=True, tag=True):
    """A reply, with one result for each of its calls."""

    reply: Reply
    results: tuple[str, ...]


class Conversation(Struct):
    about: str  # tells whether the request and its limits are still the same
    opening: str
    heard: list[Input]
    entries: list[Note | Turn] = []
    plan: str = ""
    native: bool | None = None  # whether the server makes tool calls, once that is known
    recap: str = ""  # stands in for the turns that were dropped
    dropped: list[str] = []


def as_messages(talk: Conversation, system: str, prompts: Prompts, *, native: bool) -> list[Message]:
    """Between compactions this only grows at its end, so that a server's cache keeps serving it."""
    messages: list[Message] = [{"role": "system", "content": system}]
    for entry in (Note(talk.opening), Note(talk.recap), *talk.entries):
        for message in _sent(entry, prompts, native):
            # Many chat templates insist that the speakers take turns.
            if message["role"] == messages[-1]["role"] == "user":
                messages[-1]["content"] += f"\n\n{message['content']}"
            else:
                messages.append(message)
    return messages


def _sent(entry: Note | Turn, prompts: Prompts, native: bool) -> Iterator[Message]:
    if isinstance(entry, Note):
        if entry.text:
            yield {"role": "user", "content": entry.text}
        return
    reply = entry.reply
    said = {"role": "assistant", "content": reply.text, **reply.reasoning}
    if not reply.calls:
        yield said
    elif native:
        yield said | {"tool_calls": [_native_call(call) for call in reply.calls]}
        for call, result in zip(reply.calls, entry.results, strict=True):
            yield {"role": "tool", "tool_call_id": call.id, "content": result}
    else:
        for call, result in zip(reply.calls, entry.results, strict=True):
            yield said | {"content": json.dumps({"tool": call.name, "arguments": _arguments(call)}, ensure_ascii=False)}
            yield {"role": "user", "content": prompts.render("worker/notes", note="result", result=result)}


def _native_call(call: Call) -> Message:
    function = {"name": call.name or "unnamed", "arguments": json.dumps(_arguments(call), ensure_ascii=False)}
    extra = {"extra_content": call.extra} if call.extra else {}
    return {"id": call.id, "type": "function", "function": function, **extra}


def _arguments(call: Call) -> object:
    """Some servers parse the history, and would refuse every later request over one broken call."""
    try:
        arguments = load_json(call.arguments)
    except ValueError:
        return {}
    return arguments if isinstance(arguments, dict) else {}


def compacted(talk: Conversation, excess: int, prompts: Prompts) -> Conversation | None:
    """Shorter by about `excess` tokens, oldest first, or None if nothing more can go."""
    newest = max((index for index, entry in enumerate(talk.entries) if isinstance(entry, Turn)), default=0)
    kept: list[Note | Turn] = []
    dropped = list(talk.dropped)
    for index, entry in enumerate(talk.entries):
        if excess <= 0 or index >= newest or (isinstance(entry, Note) and entry.lasting):
            kept.append(entry)
            continue
        excess -= estimate_tokens(list(_sent(entry, prompts, native=True)))
        if isinstance(entry, Turn):
            dropped += [one_line(f"{call.name} {call.arguments}", 100) for call in entry.reply.calls]
    if len(kept) == len(talk.entries):
        return _with_shorter_results(talk, newest)
    dropped = dropped[-_RECALLED_STEPS:]
    recap = prompts.render("worker/notes", note="recap", plan=talk.plan, steps=dropped)
    return replace(talk, entries=kept, dropped=dropped, recap=recap)


def _with_shorter_results(talk: Conversation, index: int) -> Conversation | None:
    """The last resort, because the model has not yet seen the newest results."""
    turn = talk.entries[index] if talk.entries else None
    if not isinstance(turn, Turn) or (longest := max(map(len, turn.results), default=0)) < 2 * _SHORTEST_RESULT:
        return None
    shorter = replace(turn, results=tuple(ends_of(result, longest // 2) for result in turn.results))
    return replace(talk, entries=[*talk.entries[:index], shorter, *talk.entries[index + 1 :]])
