"""Anthropic's messages API, through the anthropic SDK."""

import json
from collections.abc import Sequence
from typing import Any

import anthropic
import httpx2

from dropline.llm import transport
from dropline.llm.api import ANTHROPIC_VERSION, CACHE_MARK, NO_KEY, Endpoint, Message, Request, places_to_cache
from dropline.llm.replies import SIGNED, Call, Refused, Reply, Unavailable, load_json, read_usage, signed_by
from dropline.store.logbook import Usage

Block = dict[str, Any]

# For older models, which take a number of tokens to think in place of an effort.
_THINKING_TOKENS = {"minimal": 1024, "low": 2048, "medium": 4096, "high": 16_000, "xhigh": 24_000, "max": 32_000}
_LEAST_THINKING = 1024
_DELTA_FIELDS = {"text_delta": "text", "thinking_delta": "thinking", "signature_delta": "signature"}


class AnthropicMessages:
    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._signer = f"anthropic {endpoint.settings.model}"
        self._is_adaptive = True

    def call(self, request: Request, deadline: float) -> tuple[Reply, Usage]:
        endpoint = self._endpoint
        body = self._body(request)
        headers = {"x-api-key": endpoint.key, "anthropic-version": ANTHROPIC_VERSION}
        try:
            answer = transport.post(endpoint, self._start, headers, body, request.seconds, deadline)
        except Refused as refusal:
            if not self._is_adaptive or "adaptive thinking is not supported" not in str(refusal):
                raise
            self._is_adaptive = False
            return self.call(request, deadline)
        try:
            message = self._message_in(transport.events_in(answer))
            usage = read_usage(message.get("usage"), endpoint.settings, body, message["content"])
            return self._reply(message, usage), usage
        except (ValueError, LookupError, TypeError, AttributeError):
            raise transport.unreadable(endpoint, "message", answer) from None

    def _start(self, http: httpx2.AsyncClient, body: dict[str, Any]) -> Any:
        return self._resource(http).create(model="", messages=(), max_tokens=1, extra_body=body)

    def _resource(self, http: httpx2.AsyncClient) -> Any:
        origin = self._endpoint.settings.base_url.rstrip("/").removesuffix("/v1")
        sdk = anthropic.AsyncAnthropic(
            base_url=origin, api_key=NO_KEY, max_retries=0, timeout=http.timeout, http_client=http
        )
        return sdk.messages.with_streaming_response

    def _body(self, request: Request) -> dict[str, Any]:
        body: dict[str, Any] = {
            "model": self._endpoint.settings.model.removesuffix("[1m]"),
            "max_tokens": request.max_output,
            "stream": True,  # or a long thought would leave the connection idle
            **self._conversation(request),
            **self._thinking(request.max_output),
        }
        if request.tools:
            functions = [tool["function"] for tool in request.tools]
            body["tools"] = [
                {"name": each["name"], "description": each["description"], "input_schema": each["parameters"]}
                for each in functions
            ]
        if request.reply_format == "json_schema":
            try:
                schema = anthropic.transform_schema(request.schema or {})
            except (ValueError, AssertionError) as error:
                raise Refused(f"models.{self._endpoint.name}: this API cannot enforce the schema ({error}).") from None
            body.setdefault("output_config", {})["format"] = {"type": "json_schema", "schema": schema}
        return body

    def _thinking(self, max_output: int) -> dict[str, Any]:
        effort = self._endpoint.settings.effort
        if not effort:
            return {}
        if effort == "none":
            return {"thinking": {"type": "disabled"}}
        if self._is_adaptive:
            level = "low" if effort == "minimal" else effort
            return {"thinking": {"type": "adaptive"}, "output_config": {"effort": level}}
        tokens = max(min(_THINKING_TOKENS[effort], max_output // 2), _LEAST_THINKING)
        return {"thinking": {"type": "enabled", "budget_tokens": tokens}}

    def _conversation(self, request: Request) -> dict[str, Any]:
        system: list[Block] = []
        turns: list[dict[str, Any]] = []
        marked = places_to_cache(request)
        for index, message in enumerate(request.messages):
            blocks = self._blocks(message)
            if blocks and index in marked:
                blocks[-1] = blocks[-1] | CACHE_MARK
            role = "user" if message["role"] == "tool" else message["role"]
            if role == "system":
                system += blocks
            elif turns and turns[-1]["role"] == role:
                turns[-1]["content"] += blocks
            elif blocks:
                turns.append({"role": role, "content": blocks})
        return {"system": system, "messages": turns} if system else {"messages": turns}

    def _blocks(self, message: Message) -> list[Block]:
        if message["role"] == "tool":
            return [{"type": "tool_result", "tool_use_id": message["tool_call_id"], "content": message["content"]}]
        if signed_by(message, self._signer):
            return list(message[SIGNED]["parts"])
        blocks: list[Block] = [_picture(url) for url in message.get("pictures", ())]
        if message["content"].strip():  # the server refuses a blank text
            blocks.append({"type": "text", "text": message["content"]})
        for call in message.get("tool_calls", ()):
            name, arguments = call["function"]["name"], json.loads(call["function"]["arguments"])
            blocks.append({"type": "tool_use", "id": call["id"], "name": name, "input": arguments})
        return blocks

    def _message_in(self, events: list[dict[str, Any]]) -> dict[str, Any]:
        for event in events:
            if event.get("error"):
                raise transport.error_in_success(self._endpoint, event["error"])
        if "content" in events[0]:
            return events[0]
        message = _assembled(events)
        if all(event["type"] != "message_stop" for event in events):
            raise Unavailable(f"models.{self._endpoint.name}: the answer ended early.")
        return message

    def _reply(self, message: dict[str, Any], usage: Usage) -> Reply:
        blocks = [block for block in message["content"] if block["type"] != "text" or block["text"].strip()]
        text = "".join(block["text"] for block in blocks if block["type"] == "text")
        calls = tuple(
            Call(block["id"], block["name"], json.dumps(block["input"], ensure_ascii=False))
            for block in blocks
            if block["type"] == "tool_use"
        )
        reasoning = {}
        if any(block["type"] in ("thinking", "redacted_thinking") for block in blocks):
            reasoning[SIGNED] = {"by": self._signer, "parts": blocks}
        cut = message.get("stop_reason") in ("max_tokens", "model_context_window_exceeded")
        return Reply(text, calls, reasoning, cut, usage.input)


def _picture(data_url: str) -> Block:
    media_type, _, data = data_url.removeprefix("data:").partition(";base64,")
    return {"type": "image", "source": {"type": "base64", "media_type": media_type, "data": data}}


def _assembled(events: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """The message that a stream spells out."""
    message: dict[str, Any] = {"usage": {}}
    blocks: dict[int, Block] = {}
    arguments: dict[int, str] = {}
    for event in events:
        kind = event["type"]
        if kind == "message_start":
            message["usage"] = event["message"].get("usage") or {}
        elif kind == "content_block_start":
            blocks[event["index"]] = event["content_block"]
        elif kind == "content_block_delta":
            index, delta = event["index"], event["delta"]
            if delta["type"] == "input_json_delta":
                arguments[index] = arguments.get(index, "") + delta["partial_json"]
            elif delta["type"] in _DELTA_FIELDS:
                field = _DELTA_FIELDS[delta["type"]]
                blocks[index][field] = blocks[index].get(field, "") + delta[field]
        elif kind == "message_delta":
            message["stop_reason"] = event["delta"].get("stop_reason")
            message["usage"] |= {name: count for name, count in (event.get("usage") or {}).items() if count}
    for index, text in arguments.items():
        try:
            blocks[index]["input"] = load_json(text)
        except ValueError:
            blocks[index]["input"] = {}  # it has no arguments, or the reply was cut in the middle of them
    return message | {"content": list(blocks.values())}
