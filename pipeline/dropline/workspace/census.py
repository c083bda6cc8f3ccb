"""Counting, from the host, what a command's processes use.

The kernel's own limits cannot do this job. A cap on address space breaks node, Go and the JVM, which reserve far
more than they touch. A cap on processes does not bind root. Control groups are seldom an ordinary user's to make.
"""

import os
import select
import signal
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from typing import Literal, NamedTuple

from dropline.config.limits import Limits
from dropline.limits import KIB, MIB

_PAGE = os.sysconf("SC_PAGE_SIZE")
_DYING_SECONDS = 10


class Process(NamedTuple):
    pid: int
    parent: int
    group: int
    threads: int
    resident: int  # bytes, with shared pages counted in full
    ticks: int | None = None  # of processor time, with that of the children that it has waited for


def family_of(leader: int) -> list[Process]:
    """The leader's process group and all that descends from it, parents first."""
    everyone = list(_from_proc() if sys.platform == "linux" else _from_ps())
    family = [each for each in everyone if each.group == leader]
    children = defaultdict(list)
    for each in everyone:
        if each.group != leader:
            children[each.parent].append(each)
    for member in family:
        family.extend(children.pop(member.pid, ()))
    return family


def ticks_below(parent: int) -> int:
    """The processor time of all that descends from a process. Where that cannot be read, their memory stands in."""
    everyone = list(_from_proc() if sys.platform == "linux" else _from_ps())
    below = [each for each in everyone if each.parent == parent]
    for member in below:
        below.extend(each for each in everyone if each.parent == member.pid)
    return sum(each.resident if each.ticks is None else each.ticks for each in below)


def _from_proc() -> Iterator[Process]:
    for name in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb", buffering=0) as file:
            fields = file.read(4096).rpartition(b")")[2].split()
            resident, ticks = int(fields[21]) * _PAGE, sum(map(int, fields[11:15]))
            yield Process(int(name), int(fields[1]), int(fields[2]), int(fields[17]), resident, ticks)


def _from_ps() -> Iterator[Process]:
    argv = ["/bin/ps", "-A", "-o", "pid=", "-o", "ppid=", "-o", "pgid=", "-o", "rss="]
    for row in subprocess.run(argv, capture_output=True, check=False).stdout.splitlines():
        pid, parent, group, kilobytes = map(int, row.split())
        yield Process(pid, parent, group, 1, kilobytes * KIB)


def excess(leader: int, limits: Limits, in_memory: Sequence[str]) -> Literal["memory", "processes"] | None:
    """Which limit the command is over. `in_memory` are the sandbox's folders whose files take memory."""
    family = family_of(leader)
    if sum(each.threads for each in family) > limits.processes:
        return "processes"
    room = limits.memory_mb * MIB - _stored(leader, family, in_memory)
    # The first sum is free and too high. The second is exact and makes the kernel walk every page.
    return "memory" if sum(each.resident for each in family) > room and sum(map(_share, family)) > room else None


def _stored(leader: int, family: Sequence[Process], folders: Iterable[str]) -> int:
    # The sandbox's first process has the host's folders for its root until it has started the command.
    parents = {each.parent for each in family}
    first = next((each.pid for each in family if each.parent == leader and each.pid in parents), None)
    stored = 0
    for folder in folders if first else ():
        with suppress(OSError):
            usage = os.statvfs(f"/proc/{first}/root{folder}")
            stored += (usage.f_blocks - usage.f_bfree) * usage.f_frsize
    return stored


def _share(process: Process) -> int:
    """Its part of the memory that the kernel cannot simply drop, so forks and mapped files are not overcharged."""
    try:
        with open(f"/proc/{process.pid}/smaps_rollup") as file:
            sizes = {row[0]: int(row[1]) for row in map(str.split, file) if row[-1] == "kB"}
    except OSError:
        return 0 if sys.platform == "linux" and not _is_alive(process.pid) else process.resident
    return (sizes.get("Pss:", 0) - sizes.get("Pss_File:", 0) + sizes.get("SwapPss:", 0)) * KIB


def _is_alive(pid: int) -> bool:
    with suppress(OSError), open(f"/proc/{pid}/statm") as file:
        return not file.read().startswith("0 ")
    return False


def end_family(leader: int) -> None:
    """Kill them all, and wait until they are gone. A sandbox's first process outlasts all others in it."""
    with ExitStack() as stack:
        ends: list[int] = []
        try:
            for member in family_of(leader):
                with suppress(AttributeError, OSError):
                    if len(ends) < 100:  # parents come first, and descriptors are few
                        ends.append(os.pidfd_open(member.pid))
                        stack.callback(os.close, ends[-1])
                with suppress(OSError):
                    os.kill(member.pid, signal.SIGKILL)
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(leader, signal.SIGKILL)
        deadline = time.monotonic() + _DYING_SECONDS
        for end in ends:
            gone = select.poll()
            gone.register(end, select.POLLIN)
            gone.poll(max(0, deadline - time.monotonic()) * 1000)
