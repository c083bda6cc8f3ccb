"""The three model APIs: which requests may pass, and what an answer says about its cost and its end."""

import json
import re
from typing import Any, Literal

from dropline.models.replies import load_json, read_usage
from dropline.models.settings import ModelSettings
from dropline.models.usage import Usage

Wire = Literal["chat/completions", "responses", "messages"]
WIRES: tuple[Wire, ...] = ("chat/completions", "responses", "messages")

# The provider would run these itself: a way to the internet, or to a bill that tokens do not show.
_HOSTED_TOOL = re.compile(r"web_|mcp|code_(interpreter|execution)|file_search|image_generation|advisor")
_HOSTED_OPTIONS = ("mcp_servers", "web_search_options", "plugins", "models", "background")


def wire_of(method: str, target: str) -> Wire | None:
    path = target.partition("?")[0]
    return next((wire for wire in WIRES if method == "POST" and path == f"/v1/{wire}"), None)


def url_of(wire: Wire, base_url: str) -> str:
    """Anthropic's API, and those that copy it, are published without the /v1."""
    base = base_url.rstrip("/")
    return f"{base.removesuffix('/v1')}/v1/messages" if wire == "messages" else f"{base}/{wire}"


def admitted(wire: Wire, body: bytes, model: str) -> dict[str, Any]:
    """The request to send on. Raises ValueError with the reason if it may not pass."""
    try:
        request = json.loads(body)
    except (ValueError, RecursionError):
        request = None
    if not isinstance(request, dict):
        raise ValueError("the request is not a JSON object")
    if request.get("model") != model:
        raise ValueError(f'only the model "{model}" may be called')
    tools = request["tools"] if isinstance(request.get("tools"), list) else []
    kinds = [str(tool.get("type")) for tool in tools if isinstance(tool, dict)]
    if hosted := [*filter(_HOSTED_TOOL.match, kinds), *filter(request.get, _HOSTED_OPTIONS)]:
        raise ValueError(f'"{hosted[0][:60]}" would run at the provider, and only plain model calls pass')
    if wire == "chat/completions" and request.get("stream"):
        request["stream_options"] = {"include_usage": True}
    return request


class Tally:
    """Follows one answer, event by event."""

    def __init__(self) -> None:
        self.is_whole = False
        self.error = ""  # one that came in place of an answer, after status 200
        self._counts: dict[str, Any] = {}
        self._pieces: list[object] = []

    def add(self, data: bytes, *, streamed: bool) -> None:
        """Takes an event's data, or the whole body."""
        try:
            event = load_json(data.decode(errors="replace"))
        except ValueError:
            self.is_whole |= streamed and data.strip() == b"[DONE]"
            return
        if not isinstance(event, dict):
            return
        for part in (event, event.get("response"), event.get("message")):
            if isinstance(part, dict) and isinstance(part.get("usage"), dict):
                self._counts |= {name: count for name, count in part["usage"].items() if count}
            if isinstance(part, dict) and part.get("error"):
                self.error = json.dumps(part["error"])
        match event:
            case {"type": "error"}:
                self.error = json.dumps(event)
            case {"type": "response.completed" | "response.incomplete" | "message_stop"}:
                self.is_whole = True
            case {"choices": [{"delta": delta} as choice, *_]}:
                self._pieces.append(delta)
                self.is_whole |= bool(choice.get("finish_reason"))
            case {"delta": delta}:
                self._pieces.append(delta)
        if not streamed:
            self.is_whole, self._pieces = True, [event]

    def usage(self, settings: ModelSettings, sent: object) -> Usage:
        """What the server did not get to count is estimated, so that a cut call never looks free."""
        counts = dict(self._counts)
        if "prompt_tokens" not in counts:
            # Anthropic counts the cache's tokens beside the input, and OpenAI within it.
            beside = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
            counts["prompt_tokens"] = sum(count for count in map(counts.get, beside) if isinstance(count, int))
            counts["prompt_cache_hit_tokens"] = counts.get("cache_read_input_tokens")
            counts["prompt_tokens_details"] = counts.get("input_tokens_details")
            counts["completion_tokens"] = counts.get("output_tokens") if self.is_whole else 0
        return read_usage({"usage": counts, "choices": self._pieces}, settings, sent)
