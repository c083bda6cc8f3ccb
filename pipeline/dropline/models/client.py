"""A model on any server that speaks chat completions. Importing this takes most of a second."""

import json
import time
from collections.abc import Callable, Sequence
from typing import Any

from dropline.clock import span
from dropline.errors import ConfigError, DroplineError, Transient
from dropline.models import transport
from dropline.models.faults import CutShort, Refused, Unreachable, Unusable, WrongCap, fault_for
from dropline.models.keys import NO_KEY, read_key
from dropline.models.replies import Message, Reply, find_json, load_json, read_reply, read_usage
from dropline.models.settings import ModelSettings
from dropline.models.usage import Usage
from dropline.text import one_line
from dropline_prompts import Prompts

_FORMATS = ("json_schema", "json_object", "text")
_PROBE_TOKENS = 16
# A shorter key is a local server's stand-in, often a plain word that replies may rightly hold.
_SECRET_LENGTH = 12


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
        # Some servers refuse a cap that leaves the prompt no room.
        self.max_output = min(settings.max_output, settings.context // 2)
        if not settings.host:
            raise ConfigError(
                f"models.{name}: `base_url` is not a web address. Write it like http://127.0.0.1:8080/v1."
            )
        self._key = read_key(name, settings)
        self._formats: Sequence[str] = _FORMATS
        # The older name comes first, because a server that lacks the newer one ignores it in silence.
        self._cap_name = "max_tokens"

    def ask_json(self, messages: Sequence[Message], schema: dict[str, Any], deadline: float) -> object:
        """The reply as parsed JSON. Not every server enforces the schema, so the caller checks the content."""
        # Said last, so that a schema which differs between calls does not spoil the cached prefix.
        wish = self.prompts.render("common/json", schema=json.dumps(schema, ensure_ascii=False))
        if messages and messages[-1]["role"] == "user":
            messages = [*messages[:-1], {"role": "user", "content": f"{messages[-1]['content']}\n\n{wish}"}]
        else:
            messages = [*messages, {"role": "user", "content": wish}]
        return self.json_in(self.chat_in_json(messages, schema, deadline))

    def probe(self, deadline: float) -> None:
        """Raises unless the server takes the key and knows the model. What the model says does not matter."""
        greeting = [{"role": "user", "content": self.prompts.render("common/probe")}]
        self._call(greeting, {}, _PROBE_TOKENS, deadline)

    def chat(self, messages: Sequence[Message], tools: Sequence[Message], deadline: float) -> Reply:
        return self._call(messages, {"tools": tools}, self.max_output, deadline)

    def chat_in_json(self, messages: Sequence[Message], schema: dict[str, Any], deadline: float) -> Reply:
        """Constrain the reply as far as the server can. The messages must describe the form and say "JSON"."""
        formats = self._formats
        while True:
            try:
                reply = self._call(messages, _format_option(formats[0], schema), self.max_output, deadline)
            except Refused:
                if not (formats := formats[1:]):
                    raise
            else:
                # Only a success shows that the format was what the server had refused.
                self._formats = formats
                return reply

    def require_whole(self, reply: Reply) -> None:
        if reply.cut:
            raise CutShort(
                f"models.{self.name}: the reply was cut at {self.max_output} tokens, reasoning included. "
                "Raise `max_output`."
            )
        if not reply.text.strip() and not reply.calls:
            raise Unusable(f"models.{self.name}: the reply is empty.")

    def json_in(self, reply: Reply) -> object:
        self.require_whole(reply)
        try:
            return find_json(reply.text)
        except ValueError:
            raise Unusable(f"models.{self.name}: the reply is not JSON: {one_line(reply.text, 200)}") from None

    def redact(self, text: str) -> str:
        return self._without_key(text) if len(self._key) >= _SECRET_LENGTH else text

    def _without_key(self, text: str) -> str:
        if self._key == NO_KEY:
            return text
        return text.replace(self._key, "[key]").replace(self._key.replace("/", "\\/"), "[key]")

    def _call(self, messages: Sequence[Message], options: dict[str, Any], cap: int, deadline: float) -> Reply:
        request = {"model": self.settings.model, "messages": messages, **options}
        self.permit()
        try:
            reply, usage = self._complete(request, cap, deadline)
        except DroplineError as fault:
            if time.monotonic() < deadline:  # the caller's own time running out says nothing about the server
                self.report(fault)
            raise
        self.meter(usage)
        return reply

    def _complete(self, request: dict[str, Any], cap: int, deadline: float) -> tuple[Reply, Usage]:
        try:
            answer = self._post({**request, self._cap_name: cap}, deadline)
        except WrongCap:
            answer = self._post({**request, "max_completion_tokens": cap}, deadline)
            self._cap_name = "max_completion_tokens"
        try:
            completion = load_json(self.redact(answer.body))
            if isinstance(completion, dict) and completion.get("error") and not completion.get("choices"):
                raise self._fault(transport.Answer(_status_in(completion["error"]), answer.body))
            reply = read_reply(completion)
        except ValueError:
            raise Unreachable(
                f"models.{self.name}: {self.settings.host} sent no chat completion "
                f"({one_line(self._without_key(answer.body), 200) or 'an empty answer'}). "
                "If this lasts, check `base_url`, which for most servers ends in /v1."
            ) from None
        return reply, read_usage(completion, self.settings, request)

    def _post(self, request: dict[str, Any], deadline: float) -> transport.Answer:
        seconds = min(self.settings.timeout, deadline - time.monotonic())
        try:
            answer = transport.post(self.settings.base_url, self._key, request, seconds)
        except TimeoutError:
            raise Transient(f"models.{self.name}: the call timed out after {span(seconds)}.") from None
        except ConnectionError as error:
            raise Unreachable(
                f"models.{self.name}: no answer from {self.settings.host} ({one_line(self._without_key(str(error)))}). "
                "Check `base_url`, and that the server is running."
            ) from None
        if answer.status >= 300:
            raise self._fault(answer)
        return answer

    def _fault(self, answer: transport.Answer) -> DroplineError:
        return fault_for(self.name, self.settings, answer.status, self._without_key(answer.body), answer.retry_after)


def _format_option(kind: str, schema: dict[str, Any]) -> dict[str, Any]:
    if kind == "json_schema":
        return {"response_format": {"type": kind, kind: {"name": "reply", "schema": schema}}}
    return {} if kind == "text" else {"response_format": {"type": kind}}


def _status_in(error: object) -> int:
    """A gateway that has already sent 200 puts the real status in the body."""
    code = error.get("code") if isinstance(error, dict) else None
    return code if isinstance(code, int) and 400 <= code < 600 else 502
