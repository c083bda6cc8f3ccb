"""A limit on the processor time that one message may take, so that no mail or calendar stalls the rest."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from dropline.errors import BadText


class _Spent(BaseException):
    """Not an `Exception`, which a forgiving parser would swallow."""


def _give_up(*_: object) -> None:
    raise _Spent


@contextmanager
def reading(what: str, seconds: float = 10) -> Iterator[None]:
    """Raises `BadText`, however the libraries fail on what someone else wrote. Not to be nested."""
    is_timed = threading.current_thread() is threading.main_thread()
    try:
        if is_timed:
            signal.signal(signal.SIGVTALRM, _give_up)
            signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
        yield
    except _Spent:
        raise BadText(f"{what} takes too long to read") from None
    except BadText:
        raise
    except Exception as error:
        raise BadText(f"{what} is malformed ({str(error)[:200] or type(error).__name__})") from None
    finally:
        if is_timed:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
