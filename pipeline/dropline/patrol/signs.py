"""Reading a run's signs of life from outside: its log, its files, its processes and its connections."""

import heapq
import os
import re
import stat
import time
import zlib
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

import psutil

from dropline import fs
from dropline.config import Config
from dropline.home import Home
from dropline.machines.remote import ACTIVITY
from dropline.patrol.symptoms import Seconds, Signs
from dropline.running.identity import Shift
from dropline.store.logbook import end_of_log, log_path
from dropline.task.record import Record
from dropline.workspace.cell import OWN_PARTS

_LOG_BYTES = 96_000
_MOST_FILES = 300_000
_FILES_READ, _BYTES_READ = 30, 65_536
_OPENING = re.compile(r"(?m)^== round \d+, attempt \d+, .*\n")


def signs_of(home: Home, config: Config, record: Record, shift: Shift) -> Signs:
    """Raises `psutil.Error` if the worker has gone."""
    # Taken first, so that a slow look is not counted as the run's silence.
    now, ahead = time.monotonic(), time.time() - time.monotonic()
    worker, desk = psutil.Process(shift.process.pid), home.workspaces / record.id
    files = {part: list(islice(_files(desk / part), _MOST_FILES)) for part in OWN_PARTS}
    newest = max((status.st_ctime for found in files.values() for _, status in found), default=0)
    printed, logged, shape = 0.0, 0, _shape(files["repo"])
    with suppress(OSError):  # another machine tells only that something happened, so all of that counts as new
        status = (home.logs / record.id / ACTIVITY).stat()
        newest, shape = max(newest, status.st_ctime), shape + status.st_ctime_ns
    with suppress(OSError):
        status = log_path(home, record.id).stat()
        printed, logged = status.st_ctime, status.st_size
    calls = calls_of(worker)
    is_agents_turn = (desk / "running").exists() and bool(record.open_round and not record.open_round.claim)
    is_out_of_sight = any(len(found) == _MOST_FILES for found in files.values())
    if is_stopped(worker):
        allowance = 0.0
    elif is_out_of_sight or not is_agents_turn:  # `setup`, a check or a fetch may rightly be silent
        allowance = config.timeout
    else:
        allowance = max((model.timeout for model in config.models.values()), default=config.timeout) if calls else 0
    log = _OPENING.split(end_of_log(home, record.id, _LOG_BYTES))[-1]
    return Signs(now, printed - ahead, newest - ahead, shape, log, logged, _cpu_of(worker), calls, allowance)


def calls_of(process: psutil.Process) -> tuple[int, ...]:
    """Every agent's model calls are made, relayed or tunnelled by its worker."""
    waiting = (psutil.CONN_ESTABLISHED, psutil.CONN_SYN_SENT)
    return tuple(sorted(each.laddr[1] for each in process.net_connections("tcp") if each.status in waiting))


def is_stopped(process: psutil.Process) -> bool:
    return process.status() == psutil.STATUS_STOPPED


def _cpu_of(worker: psutil.Process) -> dict[int, Seconds]:
    """The worker's own time is a sign only between commands: it spends some on watching even one that hangs."""
    found = {}
    for command in worker.children(recursive=True):
        with suppress(psutil.Error):
            found[command.pid] = _seconds_of(command)
    return found or {0: _seconds_of(worker)}


def _seconds_of(process: psutil.Process) -> Seconds:
    times, wanted = process.cpu_times(), 0.0
    with suppress(OSError, ValueError):  # only Linux tells
        wanted = sum(map(int, Path(f"/proc/{process.pid}/schedstat").read_text().split()[:2])) / 1e9
    own = times.user + times.system
    return Seconds(own, own + times.children_user + times.children_system, wanted)


def _files(root: Path) -> Iterator[tuple[str, os.stat_result]]:
    """With the folders, whose times show a deletion. No link is followed."""
    folders = [str(root)]
    while folders:
        with suppress(OSError):
            yield (folder := folders.pop()), os.lstat(folder)
            with os.scandir(folder) as entries:
                for entry in entries:
                    with suppress(OSError):
                        if entry.is_dir(follow_symlinks=False):
                            folders.append(entry.path)
                        else:
                            yield entry.path, entry.stat(follow_symlinks=False)


def _shape(files: list[tuple[str, os.stat_result]]) -> int:
    """Names, sizes and the newest files' contents. Writing the same again, or undoing an edit, gives a known shape."""
    plain = [(path, status) for path, status in files if stat.S_ISREG(status.st_mode) and "/repo/.git/" not in path]
    shape = sum(zlib.crc32(b"%s %d" % (os.fsencode(path), status.st_size)) for path, status in plain)
    for path, status in heapq.nlargest(_FILES_READ, plain, key=lambda file: (file[1].st_ctime_ns, file[0])):
        with suppress(OSError):
            is_small = status.st_size <= _BYTES_READ
            shape += zlib.crc32(fs.read_plain(path, _BYTES_READ)[0] if is_small else b"%d" % status.st_ctime_ns)
    return shape
