"""A model server on loopback that streams all three APIs: chat completions, Responses and Anthropic messages.

A script is a function from a `Call` to `Say(text)`, `Shell(command)` or `Plain(status, body)`. Four characters are
counted as a token, and `CACHED` of each prompt's tokens as cached.
"""

import json
import re
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import takewhile

import servers
from model_server import ModelServer

CACHED = 5
PLANNING = "# First, a plan"
_RESULTS = ("tool_result", "function_call_output")


@dataclass
class Call:
    path: str
    body: dict
    headers: dict
    released: threading.Event
    written: int = 0

    @property
    def read(self):
        return len(json.dumps(self.body)) // 4

    @property
    def items(self):
        return self.body.get("messages") or self.body["input"]

    @property
    def prompts(self):
        """What the user's side has said, oldest first, without the results of tools."""
        return [_text(item["content"]) for item in self.items if item.get("role") == "user" and not _is_result(item)]

    @property
    def results(self):
        """How many tools have run since the last prompt."""
        heard = [item for item in self.items if item.get("role") == "user" or _is_result(item)]
        return len(list(takewhile(_is_result, reversed(heard))))

    def offers(self, tool):
        return any(each.get("name") == tool for each in self.body.get("tools", ()))

    @property
    def is_planning(self):
        return PLANNING in self.prompts[-1]


def _text(content):
    return content if isinstance(content, str) else "\n".join(part.get("text", "") for part in content)


def _is_result(item):
    parts = item["content"] if isinstance(item.get("content"), list) else [item]
    return item.get("role") == "tool" or any(part.get("type") in _RESULTS for part in parts)


@dataclass
class Say:
    text: str
    cut: bool = False  # the stream stops before its last events
    held: bool = False  # it pauses there until the server is released


@dataclass
class Shell:
    command: str
    cut = held = False


@dataclass
class Use:
    """Any tool of Claude Code's."""

    tool: str
    arguments: dict
    command = ""
    cut = held = False


@dataclass
class Plain:
    status: int
    body: str = ""
    headers: dict = field(default_factory=dict)


def plan(quote):
    return Say(json.dumps({"status": "plan", "criteria": [{"quote": quote, "check": "It shows in the diff."}]}))


def obedient(call):
    """Plans, runs the newest line that starts with "$ ", and says so."""
    command = re.findall(r"(?m)^\$ (.*)", "\n".join(call.prompts))[-1]
    if call.is_planning:
        return plan(f"$ {command}")
    return Say("I ran it.") if call.results else Shell(command)


def _chat(call, answer):
    def chunk(delta, finish=None):
        choice = {"index": 0, "delta": delta, "finish_reason": finish}
        return {"id": "c", "object": "chat.completion.chunk", "model": call.body["model"], "choices": [choice]}

    if isinstance(answer, Say):
        delta, finish = {"content": answer.text}, "stop"
    else:
        function = {"name": "bash", "arguments": json.dumps({"command": answer.command, "description": "Run it"})}
        tool_call = {"index": 0, "id": f"call_{len(call.items)}", "type": "function", "function": function}
        delta, finish = {"tool_calls": [tool_call]}, "tool_calls"
    usage = {"prompt_tokens": call.read, "completion_tokens": call.written}
    usage["prompt_tokens_details"] = {"cached_tokens": CACHED}
    counted = [chunk({}) | {"choices": [], "usage": usage}] if call.body.get("stream_options") else []
    return [chunk({"role": "assistant", **delta})], [chunk({}, finish), *counted, "[DONE]"]


def _responses(call, answer):
    name = f"item_{len(call.items)}"
    if isinstance(answer, Say):
        item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": answer.text}]}
    else:
        tool, arguments = "exec_command", {"cmd": answer.command, "login": False}
        if call.offers("bash"):
            tool, arguments = "bash", {"command": answer.command, "description": "Run it"}
        item = {"type": "function_call", "call_id": name, "name": tool, "arguments": json.dumps(arguments)}
    usage = {"input_tokens": call.read, "output_tokens": call.written, "total_tokens": call.read + call.written}
    usage["input_tokens_details"] = {"cached_tokens": CACHED}
    item = {"id": name, "status": "completed", **item}
    deltas = []
    if isinstance(answer, Say):
        deltas = [{"type": "response.output_text.delta", "item_id": name, "delta": answer.text}]
    return [{"type": "response.created", "response": {"id": "r", "created_at": 1, "model": call.body["model"]}}], [
        {"type": "response.output_item.added", "output_index": 0, "item": item},
        *deltas,
        {"type": "response.output_item.done", "output_index": 0, "item": item},
        {"type": "response.completed", "response": {"id": "r", "usage": usage, "error": None}},
    ]


def _messages(call, answer):
    if isinstance(answer, Say):
        block, delta, stop = {"type": "text", "text": ""}, {"type": "text_delta", "text": answer.text}, "end_turn"
    else:
        block = {"type": "tool_use", "id": f"toolu_{len(call.items)}", "name": "Bash", "input": {}}
        block["name"] = "bash" if call.offers("bash") else "Bash"
        delta, stop = {"type": "input_json_delta", "partial_json": json.dumps({"command": answer.command})}, "tool_use"
    if isinstance(answer, Use):
        block["name"], delta["partial_json"] = answer.tool, json.dumps(answer.arguments)
    usage = {"input_tokens": call.read - CACHED, "cache_read_input_tokens": CACHED, "output_tokens": 1}
    message = {"id": f"msg_{len(call.items)}", "type": "message", "role": "assistant", "content": [], "usage": usage}
    return [
        {"type": "message_start", "message": message | {"model": call.body["model"]}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
    ], [
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": {"output_tokens": call.written}},
        {"type": "message_stop"},
    ]


WIRES = {"/v1/chat/completions": _chat, "/v1/responses": _responses, "/v1/messages": _messages}


class WireServer(ModelServer):
    def __init__(self, script=obedient):
        super().__init__(script)
        self.RequestHandlerClass = WireHandler


class WireHandler(servers.QuietHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        headers = {name.lower(): value for name, value in self.headers.items()}
        call = Call(self.path.partition("?")[0], body, headers, self.server.released)
        with self.server.arrival:
            self.server.requests.append(call)
            self.server.arrival.notify_all()
        try:
            answer = self.server.script(call)
        except Exception as mistake:
            self.server.mistakes.append(mistake)
            answer = Plain(401, f"the test's script raised {mistake!r}")
        with suppress(ConnectionError):  # the client may have been ended
            if isinstance(answer, Plain):
                self.plain(answer)
            else:
                self.stream(call, answer)

    def plain(self, answer):
        body = answer.body.encode()
        self.begin(answer.status, {"content-type": "application/json", "content-length": len(body), **answer.headers})
        self.wfile.write(body)

    def stream(self, call, answer):
        call.written = 2 + len(answer.text if isinstance(answer, Say) else answer.command) // 4
        first, last = WIRES[call.path](call, answer)
        self.begin(200, {"content-type": "text/event-stream"})
        self.send(first)
        if answer.held:
            self.server.released.wait()
        if not answer.cut:
            self.send(last)

    def begin(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def send(self, events):
        for event in events:
            name = f"event: {event['type']}\n" if "type" in event else ""
            self.wfile.write(f"{name}data: {event if isinstance(event, str) else json.dumps(event)}\n\n".encode())
