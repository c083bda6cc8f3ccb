"""A byte stream to a far side, however it was got."""

import os
import select
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Protocol

from dropline.machines.messages import GREETING
from dropline.util.text import one_line

_MOST_NOISE = 64 * 1024  # a login script may print before the far side starts
_LEAVING_SECONDS = 2


class Stream(Protocol):
    reading: int  # descriptors, which may be the same socket
    writing: int

    def close(self) -> str:
        """End it, and say why it had ended by itself and what to do, if that is known. May be called again."""


class Program:
    """The standard input and output of a program at home. It finds them closed even after `kill -9` of this process."""

    def __init__(self, argv: Sequence[str], explain: Callable[[int, str], str], cwd: str = "/") -> None:
        self._explain = explain
        self._why: str | None = None
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115  (it lasts until `close`)
        self._child = subprocess.Popen(
            argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._errors, cwd=cwd, start_new_session=True
        )
        assert self._child.stdin
        assert self._child.stdout
        self._pipes = self._child.stdin, self._child.stdout
        self.writing, self.reading = (pipe.fileno() for pipe in self._pipes)

    def close(self) -> str:
        if self._why is None:
            for pipe in self._pipes:
                pipe.close()
            with suppress(subprocess.TimeoutExpired):
                self._child.wait(_LEAVING_SECONDS)
            code = self._child.poll()
            self._child.kill()
            self._child.wait()
            with self._errors as errors:
                errors.seek(max(0, errors.seek(0, os.SEEK_END) - 8000))
                self._why = self._explain(code, errors.read().decode(errors="replace")) if code else ""
        return self._why


def greeting_on(stream: Stream, timeout: float) -> str | None:
    """The far side's version. It is read a byte at a time, as what follows is the link's."""
    deadline, line, poll = time.monotonic() + timeout, b"", select.poll()
    poll.register(stream.reading, select.POLLIN)
    with suppress(OSError):
        for _ in range(_MOST_NOISE):
            if not poll.poll(max(0, deadline - time.monotonic()) * 1000) or not (byte := os.read(stream.reading, 1)):
                break
            if byte == b"\n" and line.startswith(GREETING):
                return one_line(line.removeprefix(GREETING).decode(errors="replace"), 40)
            line = b"" if byte == b"\n" else line + byte
    return None


def last_words(errors: str) -> str:
    return one_line(errors.strip().rpartition("\n")[2]).rstrip(".")
