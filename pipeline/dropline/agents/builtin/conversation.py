"""A round's conversation: what it holds, how it is shortened and saved, and how the next reply is requested."""

import json
import os
import re
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from dropline.agents.builtin.tools import describe_tools, native_tools
from dropline.agents.job import Job
from dropline.llm.api import Message
from dropline.llm.breaker import LONGEST_PAUSE_IN_A_RUN
from dropline.llm.client import Model
from dropline.llm.replies import (
    SIGNED,
    Call,
    Refused,
    Reply,
    Unavailable,
    Unusable,
    WantsResponses,
    WrongEffort,
    estimate_tokens,
    load_json,
)
from dropline.task.record import Input
from dropline.util import fs
from dropline.util.clock import stamp
from dropline.util.text import ends_of, one_line, visible
from dropline_prompts import Prompts

_RECALLED_STEPS = 30
_SHORTEST_RESULT = 400

_LOGGED_CHARACTERS = 600

# A short outage is waited out here. In a longer one the ticket waits, without holding a slot.
_PAUSES = (0.5, 1.5)
_SUSPICIOUS_SHORTFALL = 2.5
_STALE_REASONING = re.compile(r"signature|encrypted.content|`thinking` block|of type 'reasoning'", re.I)


class Note(Struct, frozen=True, tag=True):
    """Something said to the model."""

    text: str
    lasting: bool = False  # stays, word for word, through every compaction
    pictures: tuple[str, ...] = ()  # data URLs


class Turn(Struct, frozen=True, tag=True):
    """A reply, with one result for each of its calls."""

    reply: Reply
    results: tuple[str, ...]


class Conversation(Struct):
    about: str  # tells whether the request and its limits are still the same
    opening: str
    seen: list[Input] = msgspec.field(name="heard")
    entries: list[Note | Turn] = []
    plan: str = ""
    native: bool | None = None  # whether the server makes tool calls, once that is known
    recap: str = ""  # stands in for the turns that were dropped
    dropped: list[str] = []
    summary: str = ""  # the model's own, of the turns that were dropped
    guides: list[str] = []  # the paths of the repository's guidance files that it has been shown


def as_messages(conversation: Conversation, system: str, prompts: Prompts, *, native: bool) -> list[Message]:
    """Between compactions this only grows at its end, so that a server's cache keeps serving it."""
    messages: list[Message] = [{"role": "system", "content": system}]
    for entry in (Note(conversation.opening), Note(conversation.recap), *conversation.entries):
        for message in _sent(entry, prompts, native):
            # Many chat templates insist that the speakers take turns.
            if message["role"] == messages[-1]["role"] == "user":
                messages[-1]["content"] += f"\n\n{message['content']}"
                if "pictures" in message:
                    messages[-1]["pictures"] = [*messages[-1].get("pictures", ()), *message["pictures"]]
            else:
                messages.append(message)
    return messages


def _sent(entry: Note | Turn, prompts: Prompts, native: bool) -> Iterator[Message]:
    if isinstance(entry, Note):
        if entry.pictures:
            yield {"role": "user", "content": entry.text, "pictures": entry.pictures}
        elif entry.text:
            yield {"role": "user", "content": entry.text}
        return
    reply = entry.reply
    assistant = {"role": "assistant", "content": reply.text, **reply.reasoning}
    if not reply.calls:
        yield assistant
    elif native:
        yield assistant | {"tool_calls": [_native_call(call) for call in reply.calls]}
        for call, result in zip(reply.calls, entry.results, strict=True):
            yield {"role": "tool", "tool_call_id": call.id, "content": result}
    else:
        assistant.pop(SIGNED, None)
        for call, result in zip(reply.calls, entry.results, strict=True):
            yield assistant | {
                "content": json.dumps({"tool": call.name, "arguments": _arguments(call)}, ensure_ascii=False)
            }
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


def compacted(conversation: Conversation, excess: int, prompts: Prompts, summary: str = "") -> Conversation | None:
    """Shorter by about `excess` tokens, oldest first, or None if nothing more can go."""
    newest = max((index for index, entry in enumerate(conversation.entries) if isinstance(entry, Turn)), default=0)
    kept: list[Note | Turn] = []
    dropped = list(conversation.dropped)
    for index, entry in enumerate(conversation.entries):
        if excess <= 0 or index >= newest or (isinstance(entry, Note) and entry.lasting):
            kept.append(entry)
            continue
        excess -= estimate_tokens(list(_sent(entry, prompts, native=True)))
        if isinstance(entry, Turn):
            dropped += [one_line(f"{call.name} {call.arguments}", 100) for call in entry.reply.calls]
    if len(kept) == len(conversation.entries):
        return _with_shorter_results(conversation, newest)
    dropped = dropped[-_RECALLED_STEPS:]
    summary = summary or conversation.summary
    recap = prompts.render("worker/notes", note="recap", plan=conversation.plan, steps=dropped, summary=summary)
    entries = without_signatures(kept)
    # A guide may have gone with its step, so each is shown again when it next applies.
    return replace(conversation, entries=entries, dropped=dropped, recap=recap, summary=summary, guides=[])


def without_signatures(entries: Sequence[Note | Turn]) -> list[Note | Turn]:
    """Signed reasoning is bound to all that came before it, and is refused once any of that has changed."""
    unsigned: list[Note | Turn] = []
    for entry in entries:
        if isinstance(entry, Turn):
            reasoning = {key: value for key, value in entry.reply.reasoning.items() if not _is_bound(key, value)}
            unsigned.append(replace(entry, reply=replace(entry.reply, reasoning=reasoning)))
        else:
            unsigned.append(entry)
    return unsigned


def _is_bound(key: str, reasoning: object) -> bool:
    return key == SIGNED or (key == "reasoning_details" and "anthropic-claude" in str(reasoning))


def _with_shorter_results(conversation: Conversation, index: int) -> Conversation | None:
    """The last resort, because the model has not yet seen the newest results."""
    turn = conversation.entries[index] if conversation.entries else None
    if not isinstance(turn, Turn) or (longest := max(map(len, turn.results), default=0)) < 2 * _SHORTEST_RESULT:
        return None
    shorter = replace(turn, results=tuple(ends_of(result, longest // 2) for result in turn.results))
    return replace(conversation, entries=[*conversation.entries[:index], shorter, *conversation.entries[index + 1 :]])


class Transcript:
    """What a round leaves on the host: events to audit, a log to follow, and the conversation to go on with."""

    def __init__(self, job: Job, redact: Callable[[str], str], subagent: int = 0) -> None:
        job.memory.mkdir(parents=True, exist_ok=True)
        self._job = job
        self._whose = {"subagent": subagent} if subagent else {}
        self._label = f"[subagent {subagent}] " if subagent else ""
        self._redact = redact
        self._transcript = job.memory / f"transcript-{job.assignment.round}.jsonl"
        self._saved = job.memory / f"conversation-{job.assignment.round}.json"

    def event(self, kind: str, **fields: object) -> None:
        with self._transcript.open("ab") as file:
            file.write(self._encoded({"at": stamp(), "event": kind, **self._whose, **fields}) + b"\n")

    def log(self, text: str) -> None:
        self._job.log(self._label + visible(ends_of(self._redact(text), _LOGGED_CHARACTERS)) + "\n")

    def save(self, conversation: Conversation) -> None:
        draft = self._saved.with_suffix(".new")
        draft.write_bytes(self._encoded(conversation))
        draft.replace(self._saved)

    def load(self) -> Conversation | None:
        """A conversation that is lost or damaged costs only a new plan."""
        return fs.load_json(self._saved, Conversation, ignoring=OSError)

    def _encoded(self, value: object) -> bytes:
        return self._redact(json.dumps(msgspec.to_builtins(value), ensure_ascii=False)).encode(errors="replace")


class ReplyRequester:
    """Gets the next reply, by native tool calls or by schema, and past a short outage."""

    def __init__(self, model: Model, transcript: Transcript, deadline: float, offered: Sequence[str]) -> None:
        self.model = model
        self.transcript = transcript
        self.deadline = deadline
        self.warned = False
        self.tools = native_tools(model.prompts, offered)
        described = describe_tools(model.prompts, offered)
        # A server shows native tools to the model by itself. Otherwise the system prompt must.
        self.system = {
            native: model.prompts.render("worker/system", tools={} if native else described, leads="plan" in offered)
            for native in (True, False)
        }

    def size(self, conversation: Conversation) -> int:
        native = self._native(conversation) is not False
        return estimate_tokens([self._messages(conversation, native), self.tools if native else []])

    def ask(self, conversation: Conversation, schema: dict[str, Any]) -> Reply:
        """Notes in `conversation` what it learns of the server."""
        try:
            return self._ask_past_outage(conversation, schema)
        except Refused as refusal:
            plainer = self._plainer(conversation.entries, refusal)
            if plainer == conversation.entries:
                raise
            self.transcript.log(f"{refusal} Trying again without earlier reasoning and pictures.")
            conversation.entries = plainer
        return self._ask_past_outage(conversation, schema)

    def summarise(self, conversation: Conversation) -> str:
        """The model's account of its work so far. The request only adds to the last one, so the cache serves it."""
        if not self._native(conversation):
            return ""
        asking = Note(self.model.prompts.render("worker/notes", note="summarise"))
        messages = self._messages(replace(conversation, entries=[*conversation.entries, asking]), native=True)
        reply = self.model.chat(messages, self.tools, self.deadline)
        self.transcript.event("reply", reply=reply)
        return reply.text.strip()

    def _plainer(self, entries: list[Note | Turn], refusal: Refused) -> list[Note | Turn]:
        if _STALE_REASONING.search(str(refusal)):
            return without_signatures(entries)
        # Servers have many words for a model that cannot see, or a picture that they cannot read.
        if not any(isinstance(entry, Note) and entry.pictures for entry in entries):
            return entries
        unseen = Note(self.model.prompts.render("worker/notes", note="picture_refused"))
        return without_signatures([unseen if isinstance(each, Note) and each.pictures else each for each in entries])

    def _ask_past_outage(self, conversation: Conversation, schema: dict[str, Any]) -> Reply:
        for pause in _PAUSES:
            try:
                return self._ask_once(conversation, schema)
            except Unavailable as fault:
                wait = pause if fault.retry_after is None else fault.retry_after
                if wait > min(LONGEST_PAUSE_IN_A_RUN, self.deadline - time.monotonic()):
                    raise
                self.transcript.log(f"{fault} Trying again.")
                time.sleep(wait)
        return self._ask_once(conversation, schema)

    def _ask_once(self, conversation: Conversation, schema: dict[str, Any]) -> Reply:
        native = self._native(conversation)
        if native:
            return self._natively(conversation)
        if native is None:
            try:
                reply = self._natively(conversation)
                if reply.is_empty:  # any server sends one now and then
                    reply = self._natively(conversation)
            except (WrongEffort, WantsResponses):
                raise
            except Refused:
                if self.model.api_name != "chat":
                    raise
                reply = Reply()
            if reply.calls or self._native(conversation):
                conversation.native = True
                return reply
            self.transcript.log("The model made no native tool call. Asking for JSON replies instead.")
        reply = self.model.chat_in_json(self._messages(conversation, native=False), schema, self.deadline)
        if not reply.is_empty:
            conversation.native = False
        self._record(reply, conversation)
        requested = self.model.json_in(reply)
        if not isinstance(requested, dict) or not isinstance(requested.get("tool"), str):
            raise Unusable(f"models.{self.model.name}: the reply names no tool.")
        call = Call(_new_id(), requested["tool"], json.dumps(requested.get("arguments", {}), ensure_ascii=False))
        return Reply(calls=(call,), reasoning=reply.reasoning)

    def _natively(self, conversation: Conversation) -> Reply:
        reply = self.model.chat(self._messages(conversation, native=True), self.tools, self.deadline)
        self._record(reply, conversation)
        # A reply that is cut says nothing about whether the server makes calls.
        if reply.calls or reply.cut or self._native(conversation):
            self.model.require_whole(reply)
        ids = [call.id for call in reply.calls]
        calls = (call if call.id and ids.count(call.id) == 1 else replace(call, id=_new_id()) for call in reply.calls)
        return replace(reply, calls=tuple(calls))

    def _record(self, reply: Reply, conversation: Conversation) -> None:
        self.transcript.event("reply", reply=reply)
        # Ollama drops what does not fit and says nothing. Only its count gives that away.
        if not self.warned and 0 < reply.read * _SUSPICIOUS_SHORTFALL < self.size(conversation):
            self.warned = True
            self.transcript.log(
                f"The server counted only {reply.read} tokens, so it may be dropping messages. "
                f"Raise its context length, or lower models.{self.model.name}.context to match."
            )

    def _native(self, conversation: Conversation) -> bool | None:
        if self.model.settings.tools == "auto" and self.model.api_name != "chat":
            return True  # every model behind the other APIs makes tool calls
        return {"native": True, "schema": False, "auto": conversation.native}[self.model.settings.tools]

    def _messages(self, conversation: Conversation, native: bool) -> list[Message]:
        return as_messages(conversation, self.system[native], self.model.prompts, native=native)


def _new_id() -> str:
    return os.urandom(5).hex()[:9]  # the strictest servers take nine letters and digits, no more or fewer
