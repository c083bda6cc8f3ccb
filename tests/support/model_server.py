"""A chat-completions server on loopback, scripted by a function from a request to an answer.

    def script(request):
        if "Plan accepted" not in request.text:
            return call("plan", criteria=[{"quote": "Pad the minutes", "check": "9:5 prints as 09:05"}])
        return call("finish", status="done", summary="Padded.")

    with ModelServer(script) as server:
        ...  # use server.url as `base_url`; server.requests records what came

A request has `body`, `headers` (lower-case names), `messages`, `text` (every message's content), `last` (the last
message's) and `step` (how many replies of the model it holds).

A script returns `say(text)`, `say_json(value)`, `call(tool, **arguments)`, `error(status, message)`, `raw(body)` or
`trickle()`. It may first block in `request.hang()`, which lasts until `server.release()` or the server closes.
`in_turn(*answers)` is a script that picks by `step`. `server.wait_for(n)` blocks until n requests have come.
An exception in a script fails the test when the server closes.
"""

import json
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import ThreadingHTTPServer

import servers


@dataclass
class Request:
    body: dict
    headers: dict
    released: threading.Event

    @property
    def messages(self):
        return self.body["messages"]

    @property
    def text(self):
        return "\n".join(message.get("content") or "" for message in self.messages)

    @property
    def last(self):
        return self.messages[-1]["content"]

    @property
    def step(self):
        return sum(message["role"] == "assistant" for message in self.messages)

    def hang(self):
        self.released.wait()


@dataclass
class Raw:
    body: str | None  # None never ends
    status: int = 200
    headers: dict = field(default_factory=dict)


@dataclass
class Completion:
    message: dict
    finish_reason: str = "stop"
    usage: dict | None = None  # by default, four characters a token

    def answering(self, request):
        message = {"role": "assistant", **self.message}
        if (calls := message.get("tool_calls")) and "tools" not in request.body:
            name, arguments = calls[0]["function"]["name"], json.loads(calls[0]["function"]["arguments"])
            message = {"role": "assistant", "content": json.dumps({"tool": name, "arguments": arguments})}
        counted = {"prompt_tokens": len(json.dumps(request.body)) // 4, "completion_tokens": len(str(message)) // 4}
        choice = {"index": 0, "message": message, "finish_reason": self.finish_reason}
        usage = counted if self.usage is None else self.usage
        return Raw(json.dumps({"object": "chat.completion", "choices": [choice], "usage": usage}))


def say(text, *, finish_reason="stop", usage=None, **more_of_the_message):
    return Completion({"content": text, **more_of_the_message}, finish_reason, usage)


def say_json(value, **options):
    return say(json.dumps(value), **options)


def call(tool, /, **arguments):
    """A native tool call, or its JSON form if the request offers no tools."""
    function = {"name": tool, "arguments": json.dumps(arguments)}
    return say(None, finish_reason="tool_calls", tool_calls=[{"id": "c1", "type": "function", "function": function}])


def error(status, message="", *, code=None, headers=None):
    return Raw(json.dumps({"error": {"message": message, "code": code}}), status, headers or {})


def raw(body, status=200):
    return Raw(body, status)


def trickle():
    """Status 200 and then a space every few milliseconds, until the server is released."""
    return Raw(None)


def in_turn(*answers):
    """The last answer repeats."""
    return lambda request: answers[min(request.step, len(answers) - 1)]


class ModelServer(ThreadingHTTPServer):
    def __init__(self, script):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.script = script
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.requests = []
        self.released = threading.Event()
        self.arrival = threading.Condition()
        self.mistakes = []

    def __enter__(self):
        servers.start(self)
        return self

    def __exit__(self, *_):
        self.release()
        servers.stop(self)
        if self.mistakes:
            raise self.mistakes[0]

    def release(self):
        self.released.set()

    def wait_for(self, count=1, timeout=60):
        with self.arrival:
            assert self.arrival.wait_for(lambda: len(self.requests) >= count, timeout), "the model was not called"


class _Handler(servers.QuietHandler):
    def do_POST(self):
        with suppress(ConnectionError):  # the client may have given up, or been killed
            length = int(self.headers["content-length"])
            if len(body := self.rfile.read(length)) == length:
                self.send(self.answer(json.loads(body)))

    def answer(self, body):
        if self.path != "/v1/chat/completions":
            return error(404, "no such page")
        request = Request(body, {name.lower(): value for name, value in self.headers.items()}, self.server.released)
        with self.server.arrival:
            self.server.requests.append(request)
            self.server.arrival.notify_all()
        try:
            answer = self.server.script(request)
            return answer if isinstance(answer, Raw) else answer.answering(request)
        except Exception as mistake:
            self.server.mistakes.append(mistake)
            return error(400, f"the test's script raised {mistake!r}")

    def send(self, answer):
        self.send_response(answer.status)
        for name, value in {"content-type": "application/json", **answer.headers}.items():
            self.send_header(name, value)
        self.end_headers()
        while answer.body is None and not self.server.released.wait(0.02):
            self.wfile.write(b" ")
        self.wfile.write((answer.body or "").encode())
