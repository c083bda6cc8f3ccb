"""Calling a model: `Model` for the built-in agent, and `TriageModel` for triage, the router and the patrol."""

import dataclasses
import importlib
import json
import math
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from dropline.config.models import ModelSettings
from dropline.llm import catalog
from dropline.llm.api import ApiName, Endpoint, Message, ModelApi, ReplyFormat, Request, api_for
from dropline.llm.breaker import Pause, Paused, choose_model, raise_if_all_is_refused
from dropline.llm.budget import BudgetGuard
from dropline.llm.replies import (
    CutShort,
    NoSuchApi,
    Refused,
    Rejected,
    Reply,
    TooLong,
    Unusable,
    WantsResponses,
    WrongEffort,
    closed_object,
    estimate_tokens,
    find_json,
)
from dropline.store.logbook import Usage
from dropline.store.store import Store
from dropline.util.errors import DroplineError
from dropline.util.text import one_line
from dropline_prompts import Prompts
from dropline_prompts.roles import ROLES

_REPLY_FORMATS: tuple[ReplyFormat, ...] = ("json_schema", "json_object", "text")  # the strictest first
_API_CLASSES: dict[ApiName, tuple[str, str]] = {
    "chat": ("chat_completions", "ChatCompletions"),
    "responses": ("responses", "Responses"),
    "anthropic": ("anthropic_messages", "AnthropicMessages"),
}
_ROOM_FACTOR = 4
_MOST_ROOM = 64_000  # tokens
_LEAST_GAIN = 1.25  # a reply that is cut again costs as much as a whole one


def _open_api(name: ApiName, endpoint: Endpoint) -> ModelApi:
    """An SDK takes most of a second to import, so only the one that is called is loaded."""
    module, class_name = _API_CLASSES[name]
    api: ModelApi = getattr(importlib.import_module(f"dropline.llm.{module}"), class_name)(endpoint)
    return api


class Model:
    """Every deadline is on `time.monotonic()`. A fault is raised at once: trying again is the caller's choice.

    Threads may share one. A call keeps its state to itself, and only leaves behind what the server accepted.
    """

    def __init__(
        self,
        name: str,
        settings: ModelSettings,
        prompts: Prompts,
        meter: Callable[[Usage], None],
        permit: Callable[[], None] = lambda: None,
        report: Callable[[DroplineError], None] = lambda fault: None,
    ) -> None:
        self.name = name
        self.settings = settings
        self.prompts = prompts
        self.meter = meter
        self.permit = permit
        self.report = report
        self._endpoint = Endpoint(name, settings)
        self.context = catalog.context_of(settings)
        # Some servers refuse a cap that leaves the prompt no room.
        self.max_output = min(settings.max_output, self.context // 2)
        self.api_name = api_for(settings)
        self._api = _open_api(self.api_name, self._endpoint)
        self._may_change_api = settings.api == "auto"
        self._room = self.max_output  # it grows for a model that thinks for longer
        self._refused_room: int | None = None  # the least that the server has refused
        self._formats = _REPLY_FORMATS

    def ask_json(self, messages: Sequence[Message], schema: dict[str, Any], deadline: float) -> object:
        """The reply as parsed JSON. Not every server enforces the schema, so the caller checks the content."""
        # Said last, so that a schema which differs between calls does not spoil the cached prefix.
        instruction = self.prompts.render("common/json", schema=json.dumps(schema, ensure_ascii=False))
        if messages and messages[-1]["role"] == "user":
            messages = [*messages[:-1], {"role": "user", "content": f"{messages[-1]['content']}\n\n{instruction}"}]
        else:
            messages = [*messages, {"role": "user", "content": instruction}]
        return self.json_in(self.chat_in_json(messages, schema, deadline))

    def probe(self, deadline: float) -> bool:
        """Whether the model makes a tool call when asked to. Raises if the server refuses the call or its result."""
        function = {"name": "ping", "description": "Answers pong.", "parameters": closed_object({})}
        tools = [{"type": "function", "function": function}]
        asking: Message = {"role": "user", "content": self.prompts.render("common/probe_tool")}
        reply = self.chat([asking], tools, deadline)
        if not reply.calls:
            return False
        ids = [call.id or f"call{number:05}" for number, call in enumerate(reply.calls)]
        calls = [
            {"id": each, "type": "function", "function": {"name": call.name, "arguments": "{}"}}
            | ({"extra_content": call.extra} if call.extra else {})
            for each, call in zip(ids, reply.calls, strict=True)
        ]
        answer = {"role": "assistant", "content": reply.text, "tool_calls": calls, **reply.reasoning}
        results = [{"role": "tool", "tool_call_id": each, "content": "pong"} for each in ids]
        self.chat([asking, answer, *results], tools, deadline)
        return True

    def chat(self, messages: Sequence[Message], tools: Sequence[Message], deadline: float) -> Reply:
        return self._call_with_room(Request(messages, self.max_output, self.settings.timeout, tools), deadline)

    def chat_in_json(self, messages: Sequence[Message], schema: dict[str, Any], deadline: float) -> Reply:
        """Constrain the reply as far as the server can. The messages must describe the form and say "JSON"."""
        formats = self._formats
        while True:
            try:
                request = Request(messages, self.max_output, self.settings.timeout, (), formats[0], schema)
                reply = self._call_with_room(request, deadline)
            except WrongEffort:
                raise
            except Refused:
                formats = formats[1:]
                if not formats:
                    raise
            else:
                # Only a success shows that the format was what the server had refused.
                self._formats = formats
                return reply

    def require_whole(self, reply: Reply) -> None:
        if reply.cut:
            raise CutShort(
                f"models.{self.name}: the reply was cut at {self._room} tokens, reasoning included. Raise `max_output`."
            )
        if reply.is_empty:
            raise Unusable(f"models.{self.name}: the reply is empty.")

    def json_in(self, reply: Reply) -> object:
        self.require_whole(reply)
        try:
            return find_json(reply.text)
        except ValueError:
            raise Unusable(f"models.{self.name}: the reply is not JSON: {one_line(reply.text, 200)}") from None

    def redact(self, text: str) -> str:
        return self._endpoint.redact_reply(text)

    def _call_with_room(self, request: Request, deadline: float) -> Reply:
        """A reply that is cut while the model thinks is asked for again, with more room and as much more time."""
        free = max(self.context - estimate_tokens([request.messages, request.tools]), self.max_output)

        def call(room: int) -> Reply:
            seconds = request.seconds * room / request.max_output
            return self._call(dataclasses.replace(request, max_output=room, seconds=seconds), deadline)

        room = min(self._room, free)
        reply = call(room)
        while reply.cut and _was_thinking(reply):
            larger = _more_room(room, free, self._refused_room)
            if larger <= room:
                break
            try:
                reply = call(larger)
            except (Refused, TooLong):
                self._refused_room = larger
            else:
                room = self._room = larger
        return reply

    def _call(self, request: Request, deadline: float) -> Reply:
        self.permit()
        try:
            reply, usage = self._call_any_api(request, deadline)
        except DroplineError as fault:
            if time.monotonic() < deadline:  # the caller's own time running out says nothing about the server
                self.report(fault)
            raise
        self.meter(usage)
        return reply

    def _call_any_api(self, request: Request, deadline: float) -> tuple[Reply, Usage]:
        """With `api: auto`, a server that says that the guess was wrong is believed, once."""
        try:
            return self._api.call(request, deadline)
        except (NoSuchApi, WantsResponses) as fault:
            other: ApiName = "chat" if isinstance(fault, NoSuchApi) else "responses"
            if not self._may_change_api or other == self.api_name:
                raise
        self._may_change_api = False
        self.api_name, self._api = other, _open_api(other, self._endpoint)
        return self._api.call(request, deadline)


def _more_room(room: int, free: int, refused: int | None) -> int:
    """The next cap to try, or `room` if there is none. Servers do not say in one way how much they allow."""
    larger = min(room * _ROOM_FACTOR, _MOST_ROOM, free)
    if refused is None or larger < refused:
        return larger
    between = math.isqrt(room * refused)
    return between if between >= room * _LEAST_GAIN else room


def _was_thinking(reply: Reply) -> bool:
    """Some servers hide the thoughts, and some put them into the text."""
    return bool(reply.reasoning) or reply.is_empty or reply.text.lstrip().startswith("<think>")


def _greet(model: Model, fault: Rejected, deadline: float) -> None:
    """Raises `Blocked` if the greeting shows that the fault is not the request's."""
    try:
        model.chat([{"role": "user", "content": model.prompts.render("common/probe")}], (), deadline)
    except DroplineError as control:
        raise_if_all_is_refused(fault, control)


class TriageModel:
    """The model that triages and routes. Each call is charged to the messages that it was about."""

    def __init__(self, store: Store, name: str | None = None) -> None:
        self.store = store
        self.name = name  # in place of the usual one
        self._model: Model | None = None

    def ask(
        self, prompt: str, values: Mapping[str, object], schema: dict[str, Any], about: Sequence[str], deadline: float
    ) -> object:
        """The system prompt never varies, so that a server can cache it. Raises `Paused` if no model may be called."""
        config = self.store.config
        name = self.name or config.triage_model
        if not name:
            raise DroplineError("no model is configured. Add `models.router` or `models.worker`.")
        excess = self.excess(prompt, values, schema)
        if excess > 0:
            raise DroplineError(
                f"prompts/{prompt}.md comes to {excess:,} characters more than its limit. "
                "Shorten the triage rules or the home's own prompts that it holds."
            )
        messages = self._messages(prompt, values)
        tried: list[str] = []
        while True:
            choice = choose_model(self.store.home, config, name, tried)
            if isinstance(choice, Pause):
                raise Paused(choice)
            guard = BudgetGuard(self.store, config.models[choice], about, capped=False)
            try:
                with guard.raising_cause():
                    model = self._client(choice, config.models[choice], guard)
                    try:
                        return model.ask_json(messages, schema, deadline)
                    except Rejected as fault:
                        _greet(model, fault, deadline)
                        raise
            except Paused:
                if choice in tried:
                    raise
                tried.append(choice)

    def excess(self, prompt: str, values: Mapping[str, object], schema: dict[str, Any]) -> int:
        """The characters by which a call would be over its role's limit."""
        instruction = self.store.prompts.render("common/json", schema=json.dumps(schema, ensure_ascii=False))
        size = sum(len(message["content"]) for message in self._messages(prompt, values)) + len(f"\n\n{instruction}")
        return size - ROLES[prompt.partition("/")[0]].prompt

    def _messages(self, prompt: str, values: Mapping[str, object]) -> list[dict[str, str]]:
        system, user = self.store.prompts.render(f"{prompt}_system"), self.store.prompts.render(prompt, **values)
        return [{"role": "system", "content": system}, {"role": "user", "content": user}]

    def _client(self, name: str, settings: ModelSettings, guard: BudgetGuard) -> Model:
        """Kept between calls, for what it has learnt about the server."""
        if not self._model or self._model.settings != settings:
            self._model = Model(name, settings, self.store.prompts, guard.meter)
        self._model.meter, self._model.permit, self._model.report = guard.meter, guard.permit, guard.report
        return self._model
