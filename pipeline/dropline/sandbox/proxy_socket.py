"""The sandbox's side of the proxy: how a command is started so that its connections arrive outside.

Other machines use it too, so it imports only the standard library.
"""

import socket
import sys
from collections.abc import Sequence
from pathlib import Path

_PORT_MARK = "@DROPLINE_PORT@"  # the port is chosen in the sandbox, and put into the command's words and variables
ADDRESS = f"http://127.0.0.1:{_PORT_MARK}"
MOST_CONNECTIONS = 128
_LOOPBACK = "localhost,127.0.0.1,::1"
_CHILD_SOURCE = Path(__file__).with_name("proxy_child.py").read_text()


def environment(*, with_loopback: bool) -> dict[str, str]:
    """The variables that send a command's connections to the proxy. The loopback is then the host's."""
    values = {"http_proxy": ADDRESS, "https_proxy": ADDRESS, "no_proxy": "" if with_loopback else _LOOPBACK}
    return values | {name.upper(): value for name, value in values.items()} | {"NODE_USE_ENV_PROXY": "1"}


class ProxySocket:
    def __init__(self) -> None:
        self.ours, self._theirs = socket.socketpair()
        self.descriptor = self._theirs.fileno()  # the command must inherit it

    def wrap(self, argv: Sequence[str]) -> list[str]:
        return [sys.executable, "-I", "-S", "-c", _CHILD_SOURCE, str(self.descriptor), _PORT_MARK, *argv]

    def listener(self) -> socket.socket:
        """Once `ours` can be read."""
        listener = socket.socket(fileno=socket.recv_fds(self.ours, 1, 1)[1][0])
        listener.setblocking(False)
        return listener

    def close(self) -> None:
        self.ours.close()
        self._theirs.close()
