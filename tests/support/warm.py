"""Start `dropline` by a fork, since an interpreter and its imports cost more than most commands do.

Each command is still a process of its own, with its own folder, environment, streams, signals and exit code. These
two functions stand for `subprocess.Popen` and `subprocess.run`. `pytest --cold` does without them.
"""

import atexit
import functools
import json
import os
import select
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

# An interpreter, or the C library, reads these once at its start.
_READ_AT_START = ("PYTHON", "LANG", "LC_", "LD_", "TZ")
# Without the variable that conftest.py drops after this import, or no environment would ever match.
_ENV = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
_ROOM = " " * 2**16  # for a command's own arguments and environment


def suits(env):
    """Whether a fork can stand for a new interpreter in this environment."""
    return all(env.get(name) == _ENV.get(name) for name in env | _ENV if name.startswith(_READ_AT_START))


@functools.cache
def _nursery(level):
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    argv = [sys.executable, "-P", Path(__file__).with_name("nursery.py"), level, _ROOM]
    with theirs, open(os.devnull, "w") as nowhere:
        process = subprocess.Popen(argv, env=_ENV | {"ROOM": _ROOM}, stdin=theirs, stdout=nowhere)
    atexit.register(lambda: (ours.close(), process.wait()))
    return ours


class Process:
    def __init__(self, args, *, cwd, env, stdin, stdout, stderr, start_new_session=False, level="plain"):
        """The streams are open files. `level` is what to have loaded: "plain", "channels" or also "models"."""
        self.args, self.returncode = args, None
        request = {"argv": args, "cwd": str(cwd), "env": env, "session": start_new_session}
        self._answers, theirs = _pipe()
        with theirs:
            files = [file.fileno() for file in (stdin, stdout, stderr, theirs)]
            socket.send_fds(_nursery(level), [json.dumps(request, default=os.fspath).encode()], files)
        self.pid = int(self._answers.readline())

    def wait(self, timeout=None):
        if self.returncode is None:
            if not select.select([self._answers], [], [], timeout)[0]:
                raise subprocess.TimeoutExpired(self.args, timeout)
            with self._answers:
                self.returncode = int(self._answers.readline())
        return self.returncode

    def poll(self):
        with suppress(subprocess.TimeoutExpired):
            return self.wait(0)

    def send_signal(self, number):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def run(args, *, input, timeout, **options):
    """With text in and out."""
    (stdin, feed), (out, stdout), (err, stderr) = _pipe(), _pipe(), _pipe()
    with stdin, stdout, stderr:
        process = Process(args, stdin=stdin, stdout=stdout, stderr=stderr, **options)
    with ThreadPoolExecutor() as threads:
        threads.submit(_write, feed, input)
        outputs = [threads.submit(_read, end) for end in (out, err)]
        try:
            process.wait(timeout)
        finally:
            process.kill()
    return subprocess.CompletedProcess(args, process.returncode, *(output.result() for output in outputs))


def _pipe():
    reading, writing = os.pipe()
    return open(reading, "rb", buffering=0), open(writing, "wb")


def _write(end, text):
    with suppress(BrokenPipeError), end:
        end.write(text.encode())


def _read(end):
    with end, open(end.fileno(), closefd=False) as text:
        return text.read()
