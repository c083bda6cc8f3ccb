"""Child processes that are forked, so that they start warm, and that die with their parent."""

import ctypes
import gc
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterable
from contextlib import suppress

from dropline.errors import DroplineError

_SET_DEATH_SIGNAL, _SET_NAME = 1, 15
_libc = ctypes.CDLL(None)


def fork(name: str, main: Callable[[], object], close: Iterable[int] = ()) -> int:
    """Run `main` in a new process. The caller must have no other thread, and `close` lists its own descriptors."""
    parent = os.getpid()
    sys.stdout.flush()
    # A signal must wait for the child's own handlers: the parent's would swallow it, and wake the parent.
    before = signal.pthread_sigmask(signal.SIG_BLOCK, (signal.SIGTERM, signal.SIGINT, signal.SIGHUP))
    child = None
    try:
        if child := os.fork():
            return child
    finally:
        if child != 0:
            signal.pthread_sigmask(signal.SIG_SETMASK, before)
    code = 1
    try:
        gc.freeze()  # or the collector would touch, and so copy, every page that is shared with the parent
        _die_with(parent)
        rename(name)
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        for number in (signal.SIGINT, signal.SIGHUP):
            signal.signal(number, lambda *_: None)  # a terminal signals the whole group; the parent decides
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
        for descriptor in close:
            os.close(descriptor)
        main()
        code = 0
    except DroplineError as error:
        print(f"dropline {name}: {error}", file=sys.__stderr__, flush=True)
        code = error.exit_code
    except BrokenPipeError:
        pass  # the parent has gone
    except BaseException:
        traceback.print_exc(file=sys.__stderr__)
    finally:
        os._exit(code)


def _die_with(parent: int) -> None:
    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    if sys.platform == "linux":
        _libc.prctl(_SET_DEATH_SIGNAL, int(signal.SIGKILL), 0, 0, 0)
    else:
        threading.Thread(target=watch, daemon=True).start()
    if os.getppid() != parent:
        os._exit(1)


def rename(name: str) -> None:
    """For `ps` and `top`."""
    if sys.platform == "linux":
        _libc.prctl(_SET_NAME, f"dl-{name}".encode(), 0, 0, 0)


def leave_stopping_to_parent() -> None:
    """For SIGTERM sent to a whole group. A handler, since programs would inherit an ignored signal."""
    signal.signal(signal.SIGTERM, lambda *_: None)


def kill(pid: int, number: signal.Signals = signal.SIGKILL) -> None:
    with suppress(ProcessLookupError):
        os.kill(pid, number)


class Stop:
    """Notes SIGTERM and the like, and makes `descriptor` readable so that a waiting loop sees it."""

    def __init__(self, *numbers: signal.Signals) -> None:
        self.asked = False
        self.descriptor, self.writer = os.pipe()
        os.set_blocking(self.writer, False)
        signal.set_wakeup_fd(self.writer, warn_on_full_buffer=False)
        for number in numbers:
            signal.signal(number, self._note)

    def _note(self, *_: object) -> None:
        self.asked = True

    def drain(self) -> None:
        os.read(self.descriptor, 4096)
