"""OpenAI's Responses API, through the openai SDK. Nothing is stored at the server, so each call carries it all."""

import hashlib
from collections.abc import Iterator
from typing import Any

import httpx2
import openai

from dropline.llm import transport
from dropline.llm.api import NO_KEY, Endpoint, Message, Request
from dropline.llm.replies import SIGNED, Call, Refused, Reply, Unavailable, read_usage, signed_by
from dropline.store.logbook import Usage

_ENDINGS = ("response.completed", "response.incomplete", "response.failed")


class Responses:
    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._signer = f"responses {endpoint.settings.model}"
        self._include = ["reasoning.encrypted_content"]

    def call(self, request: Request, deadline: float) -> tuple[Reply, Usage]:
        endpoint = self._endpoint
        body = self._body(request)
        headers = {"authorization": f"Bearer {endpoint.key}"}
        try:
            answer = transport.post(endpoint, self._start, headers, body, request.seconds, deadline)
        except Refused as refusal:
            # A model that does not reason refuses to be asked for its reasoning.
            if not self._include or "ncrypted content is not supported" not in str(refusal):
                raise
            self._include = []
            return self.call(request, deadline)
        try:
            response = self._response_in(transport.events_in(answer))
            usage = read_usage(response.get("usage"), endpoint.settings, body, response["output"])
            return self._reply(response, usage), usage
        except (ValueError, LookupError, TypeError, AttributeError):
            raise transport.unreadable(endpoint, "response", answer) from None

    def _start(self, http: httpx2.AsyncClient, body: dict[str, Any]) -> Any:
        return self._resource(http).create(extra_body=body)

    def _resource(self, http: httpx2.AsyncClient) -> Any:
        sdk = openai.AsyncOpenAI(
            base_url=self._endpoint.settings.base_url,
            api_key=NO_KEY,
            max_retries=0,
            timeout=http.timeout,
            http_client=http,
        )
        return sdk.responses.with_streaming_response

    def _body(self, request: Request) -> dict[str, Any]:
        settings = self._endpoint.settings
        start = ascii([message["content"] for message in request.messages[: 2 if request.tools else 1]])
        body: dict[str, Any] = {
            "model": settings.model,
            "input": [item for message in request.messages for item in self._items(message)],
            "max_output_tokens": request.max_output,
            "store": False,
            "stream": True,  # or a long thought would leave the connection idle
            "include": self._include,
            # Calls with the same key go to the machine that holds their cache.
            "prompt_cache_key": hashlib.sha256(start.encode()).hexdigest()[:32],
        }
        if settings.effort:
            body["reasoning"] = {"effort": settings.effort}
        if request.tools:
            # Tools are strict here by default, which would make every optional argument required.
            body["tools"] = [{"type": "function", **tool["function"], "strict": False} for tool in request.tools]
        if request.reply_format == "json_schema":
            form = {"type": "json_schema", "name": "reply", "schema": request.schema, "strict": False}
            body["text"] = {"format": form}
        elif request.reply_format == "json_object":
            body["text"] = {"format": {"type": "json_object"}}
        return body

    def _items(self, message: Message) -> Iterator[dict[str, Any]]:
        if message["role"] == "tool":
            yield {"type": "function_call_output", "call_id": message["tool_call_id"], "output": message["content"]}
        elif message["role"] != "assistant":
            pictures = [{"type": "input_image", "image_url": url} for url in message.get("pictures", ())]
            yield {"role": message["role"], "content": [{"type": "input_text", "text": message["content"]}, *pictures]}
        elif signed_by(message, self._signer):
            yield from message[SIGNED]["parts"]
        else:
            if message["content"]:
                yield {"role": "assistant", "content": message["content"]}
            for call in message.get("tool_calls", ()):
                yield {"type": "function_call", "call_id": call["id"], **call["function"]}

    def _response_in(self, events: list[dict[str, Any]]) -> dict[str, Any]:
        response = None
        items = []
        for event in events:
            if event.get("type") == "error" or event.get("error"):
                raise transport.error_in_success(self._endpoint, event.get("error") or event)
            if event.get("type") == "response.output_item.done":
                items.append(event["item"])
            elif event.get("type") in _ENDINGS:
                response = event["response"]
            elif "output" in event:
                response = event
        if response is None and "type" not in events[0]:
            raise ValueError("not a response")
        if response is None:
            raise Unavailable(f"models.{self._endpoint.name}: the answer ended early.")
        if response.get("error") or response.get("status") == "failed":
            raise transport.error_in_success(self._endpoint, response.get("error") or "the response failed")
        return {**response, "output": response.get("output") or items}

    def _reply(self, response: dict[str, Any], usage: Usage) -> Reply:
        items = response["output"]
        parts = [part for item in items if item["type"] == "message" for part in item["content"]]
        text = "".join(part.get("text") or part.get("refusal") or "" for part in parts)
        calls = tuple(
            Call(item["call_id"], item["name"], item["arguments"] or "{}")
            for item in items
            if item["type"] == "function_call"
        )
        reasoning = {}
        thoughts = [item for item in items if item["type"] == "reasoning"]
        # Reasoning that is only an id refers to something that the server was told not to keep.
        if thoughts and all(item.get("encrypted_content") or item.get("content") for item in thoughts):
            reasoning[SIGNED] = {"by": self._signer, "parts": items}
        cut = (response.get("incomplete_details") or {}).get("reason") == "max_output_tokens"
        return Reply(text, calls, reasoning, cut, usage.input)
