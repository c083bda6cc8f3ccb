"""What the servers that tests start have in common."""

import socket
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler

_reserved = []


def free_port():
    """A port on which nothing listens, and which the system gives to nobody else while this process lives.

    A server that sets SO_REUSEADDR, as nearly all do, can take it, leave it and take it again.
    """
    _reserved.append(holder := socket.socket())
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    return holder.getsockname()[1]


class QuietHandler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass


def start(server):
    """`shutdown` waits for the next poll, which by default is half a second away."""
    threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()


def stop(server):
    server.shutdown()
    server.server_close()


@contextmanager
def serving(server):
    start(server)
    try:
        yield server
    finally:
        stop(server)
