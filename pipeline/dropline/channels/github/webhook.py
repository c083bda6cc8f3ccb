"""Signed webhooks. A delivery only says that it is worth fetching now: nothing in it is read as a message."""

import hashlib
import hmac
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

_MOST_BYTES = 25 << 20  # GitHub's own limit


class Doorbell(ThreadingHTTPServer):
    def __init__(self, address: str, secret: str) -> None:
        host, _, port = address.rpartition(":")
        super().__init__((host or "127.0.0.1", int(port)), _Handler)
        self.secret = secret.encode()
        self.rung = threading.Event()
        threading.Thread(target=self.serve_forever, args=(60,), daemon=True).start()

    def rings_within(self, seconds: float) -> bool:
        """Whether a delivery with a good signature has come, or comes by then."""
        if has_rung := self.rung.wait(seconds):
            self.rung.clear()
        return has_rung

    def handle_error(self, request: object, client_address: object) -> None:
        """A client that hangs up is no news."""


class _Handler(BaseHTTPRequestHandler):
    server: Doorbell
    timeout = 10

    def do_POST(self) -> None:
        length = self.headers.get("Content-Length", "")
        is_signed = length.isdecimal() and int(length) <= _MOST_BYTES and self._is_signed(int(length))
        if is_signed:
            self.server.rung.set()
        self.send_response(204 if is_signed else 401)
        self.end_headers()

    def _is_signed(self, length: int) -> bool:
        signature = hmac.new(self.server.secret, digestmod=hashlib.sha256)
        while length > 0 and (chunk := self.rfile.read(min(length, 1 << 16))):
            signature.update(chunk)
            length -= len(chunk)
        given = self.headers.get("X-Hub-Signature-256", "").encode(errors="replace")
        return hmac.compare_digest(f"sha256={signature.hexdigest()}".encode(), given)

    def log_message(self, format: str, *args: object) -> None:
        pass
