"""One scheduler a home: the claim that it holds, and who is holding it."""

import os
import socket
from contextlib import suppress
from typing import Self

from dropline import clock, fs
from dropline.errors import DroplineError
from dropline.home import Home
from dropline.running import lease, locks

_LOCK = "scheduler.lock"


def holder(home: Home) -> str:
    """Who runs this home's scheduler, or nothing if nobody does."""
    if locks.is_held(home.locks / _LOCK):
        with suppress(OSError):
            return (home.locks / "scheduler.who").read_text(errors="replace").strip() or "another process"
        return "another process"
    return lease.holder_elsewhere(home)


class Claim:
    def __init__(self, home: Home) -> None:
        self.home = home
        self.descriptor: int | None = None  # a forked process must close it
        self._lease = lease.Lease(home)

    def __enter__(self) -> Self:
        self.renew()
        return self

    def __exit__(self, *_: object) -> None:
        self._lease.give_up()
        self._release()

    def renew(self) -> None:
        self._release()
        self.descriptor = locks.take(self.home.locks / _LOCK, patience=0.3)
        if self.descriptor is None:
            who = holder(self.home) or "another process"
            raise DroplineError(f"{self.home.root} already has a scheduler: {who}. Stop that one first.")
        self._lease.take()
        with suppress(OSError):
            who = f"process {os.getpid()} on {socket.gethostname()}, since {clock.stamp()}\n"
            fs.write(self.home.locks / "scheduler.who", who.encode())

    def is_intact(self) -> bool:
        """Once the lock's file is deleted, a second scheduler could take a new one.

        Asking renews the lease, and raises if another host has taken that.
        """
        self._lease.keep()
        try:
            named = os.stat(self.home.locks / _LOCK)
        except OSError:
            return False
        return self.descriptor is not None and os.path.samestat(named, os.fstat(self.descriptor))

    def _release(self) -> None:
        if self.descriptor is not None:
            os.close(self.descriptor)
            self.descriptor = None
