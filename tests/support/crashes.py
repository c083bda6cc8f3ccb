"""Interrupt this process at a chosen system call, and find the processes that a test has started."""

import os
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from dropline.util import fs

_CALLS = ("open", "write", "fsync", "rename", "replace", "unlink", "truncate", "ftruncate", "utime")


class Crash(BaseException):
    """Stands for `kill -9`: nothing in the product catches it."""


def crash():
    raise Crash


@contextmanager
def at_call(number, action):
    """Run `action` just before the system call with this number. Yields a list that tells whether it came to that."""
    reached, calls = [], 0

    def counted(name, real):
        def call(*arguments, **options):
            nonlocal calls
            if name != "open" or arguments[1] & os.O_CREAT:
                calls += 1
                if calls == number + 1:
                    reached.append(name)
                    if name == "write":  # it may come between two parts of one
                        written = real(arguments[0], arguments[1][: len(arguments[1]) // 2])
                        action()
                        return written
                    action()
            return None if name == "fsync" else real(*arguments, **options)  # no test here cuts the power

        return call

    with pytest.MonkeyPatch.context() as patch, suppress(Crash):
        for module, name in (*((os, name) for name in _CALLS), (fs, "_rename")):
            patch.setattr(module, name, counted(name, getattr(module, name)))
        yield reached


def descendants(pid, lineage=()):
    """Each live process below `pid`, with the names of those on the way down to it."""
    found = {}
    with suppress(OSError):
        for child in map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split()):
            with suppress(OSError):
                name, _, rest = Path(f"/proc/{child}/stat").read_text().partition("(")[2].rpartition(") ")
                if not rest.startswith("Z"):
                    found |= {child: (*lineage, name), **descendants(child, (*lineage, name))}
    return found
