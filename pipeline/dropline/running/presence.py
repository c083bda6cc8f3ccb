"""One scheduler a home: the claim that it holds, and who is holding it."""

import fcntl
import os
import socket
from contextlib import suppress
from typing import Self

from dropline import clock, fs
from dropline.errors import DroplineError
from dropline.home import Home
from dropline.running import lease


def holder(home: Home) -> str:
    """Who runs this home's scheduler, or nothing if nobody does."""
    try:
        with open(home.locks / "scheduler.lock", "rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        with suppress(OSError):
            return (home.locks / "scheduler.who").read_text(errors="replace").strip() or "another process"
        return "another process"
    except OSError:
        pass
    return lease.holder_elsewhere(home)


class Claim:
    def __init__(self, home: Home) -> None:
        from filelock import FileLock

        self.home = home
        self._lock = FileLock(home.locks / "scheduler.lock")
        self._lease = lease.Lease(home)
        self._inode = 0

    def __enter__(self) -> Self:
        self.renew()
        return self

    def __exit__(self, *_: object) -> None:
        self._lease.give_up()
        self._lock.release()

    def renew(self) -> None:
        self._lock.release()
        try:
            self._lock.acquire(timeout=0.3, poll_interval=0.02)  # `holder` takes the lock for an instant
        except TimeoutError:
            who = holder(self.home) or "another process"
            raise DroplineError(f"{self.home.root} already has a scheduler: {who}. Stop that one first.") from None
        self._inode = os.stat(self._lock.lock_file).st_ino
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
            return os.stat(self._lock.lock_file).st_ino == self._inode
        except OSError:
            return False
