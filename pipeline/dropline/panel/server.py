"""Serve a home's panel on the loopback address, until Ctrl-C or SIGTERM."""

import errno
import os
import re
import signal
import socket
import sys
import threading
import webbrowser
from collections.abc import Callable
from contextlib import suppress

import uvicorn

from dropline.home import Home
from dropline.panel.app import Panel
from dropline.panel.guard import Keys
from dropline.util.errors import ConfigError, DroplineError

USUAL_PORT = 7377
TOKEN_VARIABLE = "DROPLINE_PANEL_TOKEN"


def serve(home: Home, port: int | None, announce: Callable[[str], object], *, opens_browser: bool = False) -> None:
    """With no `port`, the usual one, or any if that is taken. `announce` is given the address, token included."""
    keys = Keys(_chosen_token())
    panel = Panel(home)
    with _listener(port) as listener:
        panel.warm_up()
        settings = uvicorn.Config(
            panel.application(keys),
            lifespan="off",
            ws="none",
            log_level="warning",
            access_log=False,  # it would repeat the token
            proxy_headers=False,
            server_header=False,
            timeout_graceful_shutdown=3,
        )
        start = f"http://127.0.0.1:{listener.getsockname()[1]}/?token="
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # uvicorn raises it again once it has stopped
        with suppress(KeyboardInterrupt):
            announce(start + keys.token)
            if opens_browser and _has_screen():
                threading.Thread(target=webbrowser.open, args=[start + keys.single_use()], daemon=True).start()
            uvicorn.Server(settings).run([listener])


def _chosen_token() -> str:
    token = os.environ.get(TOKEN_VARIABLE, "").strip()
    if token and not re.fullmatch(r"[A-Za-z0-9_-]{16,200}", token):
        raise ConfigError(
            f"{TOKEN_VARIABLE} must be 16 to 200 letters, digits, - or _. `openssl rand -hex 24` makes such a token."
        )
    return token


def _listener(port: int | None) -> socket.socket:
    try:
        listener = socket.create_server(("127.0.0.1", USUAL_PORT if port is None else port))
    except OSError as error:
        if port is None and error.errno == errno.EADDRINUSE:
            return _listener(0)
        why = os.strerror(error.errno or 0).lower()
        raise DroplineError(f"cannot listen on port {port or USUAL_PORT}: {why}. Choose another with --port.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or a reply's body waits for its head's receipt
    return listener


def _has_screen() -> bool:
    """Without one, `webbrowser` would start a text browser over the terminal."""
    return sys.platform == "darwin" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")))
