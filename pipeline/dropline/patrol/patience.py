"""A limit on any step, so that the patrol never hangs on what it watches."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager

from dropline import clock
from dropline.errors import Transient


class _Overdue(BaseException):
    """Nothing on the way out may catch it. To the ledger this is a crash, which it is built for."""


@contextmanager
def within(seconds: float) -> Iterator[None]:
    """Raises `Transient` in whatever is still going on after that time, a wait for a lock included. Does not nest."""

    def interrupt(*_: object) -> None:
        raise _Overdue

    before = signal.signal(signal.SIGALRM, interrupt)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    except _Overdue:
        raise Transient(f"it did not end within {clock.span(seconds)}") from None
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)
