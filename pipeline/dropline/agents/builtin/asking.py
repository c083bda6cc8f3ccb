"""Getting the next reply: by native tool calls or by schema, within the context, and past a short outage."""

import json
import os
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from dropline.agents.builtin.actions import describe_tools, native_tools
from dropline.agents.builtin.conversation import Conversation, as_messages
from dropline.agents.builtin.record import Record
from dropline.models.client import Model
from dropline.models.faults import Refused, Unavailable, Unusable
from dropline.models.replies import Call, Message, Reply, estimate_tokens

# A blip is sat out here. A longer outage goes back to the line, which waits without holding a slot.
_PAUSES = (0.5, 1.5)
_LONGEST_PAUSE = 20
_SUSPICIOUS_SHORTFALL = 2.5


class Asker:
    def __init__(self, model: Model, record: Record, deadline: float, offered: Sequence[str]) -> None:
        self.model = model
        self.record = record
        self.deadline = deadline
        self.warned = False
        self.tools = native_tools(model.prompts, offered)
        described = describe_tools(model.prompts, offered)
        # A server shows native tools to the model by itself. Otherwise the system prompt must.
        self.system = {
            native: model.prompts.render("worker/system", tools={} if native else described, leads="plan" in offered)
            for native in (True, False)
        }

    def size(self, talk: Conversation) -> int:
        native = self._native(talk) is not False
        return estimate_tokens([self._messages(talk, native), self.tools if native else []])

    def ask(self, talk: Conversation, schema: dict[str, Any]) -> Reply:
        """Notes in `talk` what it learns of the server."""
        for pause in _PAUSES:
            try:
                return self._ask_once(talk, schema)
            except Unavailable as fault:
                wait = pause if fault.retry_after is None else fault.retry_after
                if wait > min(_LONGEST_PAUSE, self.deadline - time.monotonic()):
                    raise
                self.record.log(f"{fault} Trying again.")
                time.sleep(wait)
        return self._ask_once(talk, schema)

    def _ask_once(self, talk: Conversation, schema: dict[str, Any]) -> Reply:
        native = self._native(talk)
        if native:
            return self._natively(talk)
        if native is None:
            with suppress(Refused):
                reply = self._natively(talk)
                if reply.calls:
                    talk.native = True
                    return reply
            self.record.log("The model made no native tool call. Asking for JSON replies instead.")
        reply = self.model.chat_in_json(self._messages(talk, native=False), schema, self.deadline)
        talk.native = False
        self._record(reply, talk)
        wish = self.model.json_in(reply)
        if not isinstance(wish, dict) or not isinstance(wish.get("tool"), str):
            raise Unusable(f"models.{self.model.name}: the reply names no tool.")
        call = Call(_new_id(), wish["tool"], json.dumps(wish.get("arguments", {}), ensure_ascii=False))
        return Reply(calls=(call,), reasoning=reply.reasoning)

    def _natively(self, talk: Conversation) -> Reply:
        reply = self.model.chat(self._messages(talk, native=True), self.tools, self.deadline)
        self._record(reply, talk)
        # On trial, a reply without a call is the answer to the trial, in whatever state it is.
        if reply.calls or self._native(talk):
            self.model.require_whole(reply)
        ids = [call.id for call in reply.calls]
        calls = (call if call.id and ids.count(call.id) == 1 else replace(call, id=_new_id()) for call in reply.calls)
        return replace(reply, calls=tuple(calls))

    def _record(self, reply: Reply, talk: Conversation) -> None:
        self.record.event("reply", reply=reply)
        # Ollama drops what does not fit and says nothing. Only its count gives that away.
        if not self.warned and 0 < reply.read * _SUSPICIOUS_SHORTFALL < self.size(talk):
            self.warned = True
            self.record.log(
                f"The server counted only {reply.read} tokens, so it may be dropping messages. "
                f"Raise its context length, or lower models.{self.model.name}.context to match."
            )

    def _native(self, talk: Conversation) -> bool | None:
        return {"native": True, "schema": False, "auto": talk.native}[self.model.settings.tools]

    def _messages(self, talk: Conversation, native: bool) -> list[Message]:
        return as_messages(talk, self.system[native], self.model.prompts, native=native)


def _new_id() -> str:
    return os.urandom(5).hex()[:9]  # the strictest servers take nine letters and digits, no more or fewer
