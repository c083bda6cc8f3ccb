"""What the stand-ins for Slack and Feishu share: an HTTP API and a websocket on loopback, and the messages.

`fault` is called with each request before it is served, and may block. It returns None, a status (429 comes with a
limit of one second), or "drop_after", which serves the request and cuts the connection instead of answering.
What is said while no socket is open is announced to nobody, as after the real services' last retry.
"""

import json
import logging
import socket
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from websockets.exceptions import ConnectionClosed
from websockets.sync.server import serve

import servers

PAGE = 3  # so that every listing of any length is paged


@dataclass
class Request:
    method: str
    path: str
    arguments: dict  # of the query and the body
    token: str


@dataclass
class Message:
    id: str
    room: str
    root: str | None
    sender: str
    text: str  # as the service keeps it
    at: float
    files: dict = field(default_factory=dict)
    edited_at: float = 0
    deleted: bool = False
    reactions: set = field(default_factory=set)
    extra: dict = field(default_factory=dict)


class ChatServer:
    BOT = PUBLIC = OTHER = PRIVATE = DIRECT = ""

    def __init__(self):
        self.messages, self.requests, self.mistakes, self.sockets = [], [], [], []
        self.announced, self.acknowledged = [], []  # ids of deliveries
        self.fault = self.on_acknowledged = None
        self.mutex = threading.RLock()
        self._http = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._http.chat = self
        quiet = logging.Logger("stand-in", logging.CRITICAL)
        self._ws = serve(self._serve_socket, "127.0.0.1", 0, logger=quiet, close_timeout=0.1)
        self.origin = f"http://127.0.0.1:{self._http.server_port}"
        self.socket_url = f"ws://127.0.0.1:{self._ws.socket.getsockname()[1]}"

    def __enter__(self):
        servers.start(self._http)
        threading.Thread(target=self._ws.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_):
        self.cut_sockets()
        self._ws.shutdown()
        servers.stop(self._http)
        if self.mistakes:
            raise self.mistakes[0]

    def say(self, sender, text, room=None, *, under=None, files=None, ago=0, announce=True, **extra):
        with self.mutex:
            at = max(time.time(), *(each.at + 0.002 for each in self.messages), 0) - ago
            room, root = (under.room, under.root or under.id) if under else (room or self.PUBLIC, None)
            message = Message(self.id_for(at), room, root, sender, text, at, files or {}, extra=extra)
            self.messages.append(message)
        if announce:
            self.announce(message)
        return message

    def edit(self, message, text):
        message.text, message.edited_at = text, time.time()
        self.announce(message)

    def delete(self, message):
        message.deleted = True
        self.announce(message)

    def announce(self, message):
        for event in self.events_for(message):
            for connection in self.sockets[-1:]:
                self.announced.append(delivery := f"delivery-{len(self.announced)}")
                with suppress(ConnectionClosed):
                    connection.send(self.frame_for(delivery, event))

    def cut_sockets(self):
        while self.sockets:
            with suppress(OSError):
                self.sockets.pop().socket.shutdown(socket.SHUT_RDWR)

    def find(self, id):
        return next((each for each in self.messages if each.id == id), None)

    def posts(self, under=None):
        ours = [each for each in self.messages if each.sender == self.BOT]
        return [each for each in ours if not under or each.root == (under.root or under.id)]

    def _serve_socket(self, connection):
        self.greet(connection)
        self.sockets.append(connection)
        with suppress(ConnectionClosed):
            for frame in connection:
                if delivery := self.acknowledged_in(frame):
                    if self.on_acknowledged:
                        self.on_acknowledged(delivery)
                    self.acknowledged.append(delivery)
        with suppress(ValueError):
            self.sockets.remove(connection)

    def greet(self, connection):
        pass

    def serve(self, request):
        """The status, the headers and a body, or None to cut the connection."""
        self.requests.append(request)
        fault = self.fault and self.fault(request)
        if fault and fault != "drop_after":
            return self.limited() if fault == 429 else (fault, {}, b"<html>Trouble</html>")
        try:
            with self.mutex:
                answer = self.route(request)
        except Exception as mistake:
            self.mistakes.append(mistake)
            return 400, {}, b""
        return None if fault == "drop_after" and answer[0] == 200 else answer


def page_of(items, token):
    """A page, and the token of the next."""
    start = int(token or 0)
    return items[start : start + PAGE], str(start + PAGE) if len(items) > start + PAGE else ""


class _Handler(servers.QuietHandler):
    def respond(self):
        url, body = urlsplit(self.path), self.rfile.read(int(self.headers.get("content-length", 0))).decode()
        is_json = body and "json" in self.headers.get("content-type", "")
        arguments = dict(parse_qsl(url.query)) | (json.loads(body) if is_json else dict(parse_qsl(body)))
        token = self.headers.get("authorization", "").removeprefix("Bearer ")
        if answer := self.server.chat.serve(Request(self.command, url.path, arguments, token)):
            status, headers, content = answer
            kind = "application/octet-stream" if isinstance(content, bytes) else "application/json; charset=utf-8"
            content = content if isinstance(content, bytes) else json.dumps(content).encode()
            with suppress(ConnectionError):  # the client may have given up, or been killed
                self.send_response(status)
                for name, value in ({"Content-Type": kind, "Content-Length": len(content)} | headers).items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(content)

    do_GET = do_POST = respond
