"""Find the file on which a script keeps dying, where there is no exception to catch.

The script notes the file in its hand in memory that it shares with the scheduler. Only a death that the process
brings on itself is counted, so a kill from outside blames nobody.
"""

import mmap
import os
import signal
import struct
from collections import Counter

_OWN_SIGNALS = (signal.SIGSEGV, signal.SIGBUS, signal.SIGABRT, signal.SIGFPE, signal.SIGILL, signal.SIGTRAP)
_GUILTY_AT = 2  # deaths on one version of a file; the first may be chance
_MARK = struct.Struct("Qq16s")


class Blame:
    def __init__(self) -> None:
        self._in_hand = mmap.mmap(-1, _MARK.size)
        self._deaths: Counter[bytes] = Counter()

    def take_up(self, status: os.stat_result, step: bytes) -> bool:
        """Call it before a step, and `put_down` after. False if the step must be left out, as it has proved fatal."""
        self._in_hand[:] = mark = _MARK.pack(status.st_ino, status.st_ctime_ns, step)
        return not self._deaths or self._deaths[mark] < _GUILTY_AT

    def put_down(self) -> None:
        self._in_hand[:] = bytes(_MARK.size)

    def note_death(self, exit_code: int) -> None:
        """In the scheduler, whose count the script's next process inherits."""
        if -exit_code in _OWN_SIGNALS and any(mark := self._in_hand[:]):
            self._deaths[mark] += 1
        self.put_down()
