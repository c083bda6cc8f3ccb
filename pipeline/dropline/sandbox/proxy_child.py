"""Runs in the sandbox, as `python -c SOURCE FD MARK PROGRAM...`.

It listens on the sandbox's own loopback, hands the listening socket to the host over the Unix socket FD, and becomes
the program, with the port in place of MARK. So no forwarder has to keep running, and no socket file is left behind.
"""

import os
import signal
import socket
import sys


def main(descriptor: str, mark: str, *argv: str) -> None:
    try:
        listener = socket.create_server(("127.0.0.1", 0))
    except PermissionError:
        print("This sandbox has no loopback of its own for the proxy. Set `network: true`.", file=sys.stderr)
        sys.exit(126)
    with listener, socket.socket(fileno=int(descriptor)) as host:
        socket.send_fds(host, [b"."], [listener.fileno()])
        port = str(listener.getsockname()[1])
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    env = {name: value.replace(mark, port) for name, value in os.environ.items()}
    # Through the shell, so that a missing program exits with 127 as it does without a proxy.
    os.execve("/bin/sh", ["sh", "-c", 'exec "$@"', "sh", *(word.replace(mark, port) for word in argv)], env)


if __name__ == "__main__":
    main(*sys.argv[1:])
