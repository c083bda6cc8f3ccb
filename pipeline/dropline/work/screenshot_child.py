"""Runs inside the sandbox, on the standard library alone: start a preview's server, and photograph its pages.

Its argument is JSON. For page N it leaves N.png in the folder `out`, or N.txt with why there is none.
"""

import http.client
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote

_BROWSERS = ("chromium", "chromium-browser", "google-chrome")
_QUIET = "--headless --disable-gpu --no-first-run --disable-background-networking --disable-component-update"
# The browser's own sandbox cannot start inside Dropline's. The rest makes two pictures of one page the same.
_STEADY = (
    "--no-sandbox --disable-dev-shm-usage --hide-scrollbars --force-device-scale-factor=1 "
    "--force-prefers-reduced-motion --lang=en-US --virtual-time-budget=5000"
)


class _NoPicture(Exception):
    pass


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def _await_page(server: "subprocess.Popen[bytes]", port: int, path: str, deadline: float) -> None:
    while time.monotonic() < deadline:
        with suppress(OSError, http.client.HTTPException):
            connection = http.client.HTTPConnection("localhost", port, timeout=max(deadline - time.monotonic(), 1))
            connection.request("GET", path, headers={"Accept": "text/html"})
            if (status := connection.getresponse().status) == 404:
                raise _NoPicture(f"the server answers {status}")
            return  # a page that shows an error is worth seeing
        if server.poll():
            raise _NoPicture(f"the preview's command exited with {server.returncode}")
        time.sleep(0.05)
    raise _NoPicture(f"nothing answered on port {port} in time")


def _photograph(order: dict[str, Any], url: str, target: Path) -> None:
    names = [order["browser"]] if order["browser"] else _BROWSERS
    if not (browser := next(filter(None, map(shutil.which, names)), None)):
        raise _NoPicture(f"{names[0]} is not in the sandbox. Install it, or set `preview.browser` and `read`")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        options = [*_QUIET.split(), *_STEADY.split(), f"--user-data-dir={profile}", f"--screenshot={target}"]
        options += ["--window-size={},{}".format(*order["size"])]
        options += [f"--blink-settings=preferredColorScheme={int(order['theme'] == 'light')}"]
        try:
            ran = subprocess.run([browser, *options, url], capture_output=True, timeout=order["timeout"], check=False)
        except subprocess.TimeoutExpired:
            raise _NoPicture("the page did not finish loading in time") from None
    if not target.exists():
        raise _NoPicture(f"the browser failed: {ran.stderr.decode(errors='replace').strip()[-300:]}")


def main(order: dict[str, Any]) -> None:
    port, out = order["port"] or _free_port(), Path(order["out"])
    server = subprocess.Popen(["/bin/sh", "-ec", order["command"]], env={**os.environ, "PORT": str(port)})
    deadline = time.monotonic() + order["timeout"]
    for number, written in enumerate(order["paths"]):
        path = quote(written, safe="/%?#&=:+,;@")
        try:
            _await_page(server, port, path.partition("#")[0], deadline)
            _photograph(order, f"http://localhost:{port}{path}", out / f"{number}.png")
            deadline = time.monotonic() + order["timeout"]
        except _NoPicture as why:
            (out / f"{number}.txt").write_text(str(why))


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
