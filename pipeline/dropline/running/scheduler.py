"""`dropline run`: wake the scripts when files change. It moves no file itself, and may be killed at any time."""

import os
import signal
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from dropline.errors import DroplineError
from dropline.folders import Folder
from dropline.home import Home
from dropline.line import Line
from dropline.running import children, presence, watcher, wire
from dropline.running.lane import Lane
from dropline.running.pulse import Heart
from dropline.running.script import Script
from dropline.running.watcher import Watcher
from dropline.running.wire import Hint
from dropline.store import journal
from dropline.store.journal import Event

_GLANCE_SECONDS = 2  # a look at the folders' own times, which finds lost events and deleted folders
_RESCAN_SECONDS = 300
_BEATS_IN_A_STALL = 10
_HOPELESS = 4  # failures in a row after which `--until-idle` gives up

Display = Callable[[Sequence[Event]], float | None]  # shows news, and returns when it wants to be called again


class Scheduler:
    def __init__(self, line: Line, scripts: Sequence[type[Script]], display: Display) -> None:
        self.line = line
        self.home = line.home
        self.display = display
        self.lanes = [Lane(kind, line, self._descriptors) for kind in scripts]
        self._watcher: Watcher | None = None
        self._folders: dict[Folder, tuple[int, int]] = {}
        self._heard_from: set[Folder] = set()
        self._next_glance = self._next_rescan = 0.0
        self._quiet_at: object = None

    def run(self, *, until_idle: bool) -> None:
        for lane in self.lanes:
            lane.kind.preflight(self.line)
        self.home.create()
        with presence.Claim(self.home) as self._claim:
            self._stop = children.Stop(signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
            self._heart = Heart(self.home, stays=not until_idle)
            tail = journal.Tail(self.home)
            try:
                self._beat()
                self._loop(tail, until_idle)
            finally:
                if self._stop.asked:
                    self._heart.stop()
                self._end_all()
                self.display(tail.news())

    def _loop(self, tail: journal.Tail, until_idle: bool) -> None:
        readable: set[int] = set()
        while not self._stop.asked:
            if self._watcher and self._watcher.fileno() in readable:
                self._relay(self._watcher)
            if time.time() >= self._next_glance or self._next_glance > time.time() + _GLANCE_SECONDS:
                self._glance()
            if not self._watcher:  # before the scripts are told to look, so that nothing falls in between
                self._watcher = watcher.start(self.home, self.line.config.watch, self._descriptors())
            for lane in self.lanes:
                if remark := lane.advance(readable):
                    self._remark(remark)
            if until_idle and self._is_finished():
                return
            times = [self._next_glance, self.display(tail.news()), *(lane.next_time for lane in self.lanes)]
            wires = [lane.wire for lane in self.lanes if lane.wire]
            readable = wire.wait(
                [self._stop.descriptor, self._watcher.fileno(), *(end.fileno() for end in wires)],
                min(at for at in times if at is not None),
                writers=[end.fileno() for end in wires if end.unsent],
            )

    def _relay(self, source: Watcher) -> None:
        hints = source.receive()
        if len(placed := [hint for hint in hints if hint.place]) < len(hints):
            self._next_glance = self._next_rescan = 0
        self._heard_from.update(hint.place.folder for hint in hints if hint.place)
        for lane in self.lanes:
            lane.tell(placed)
        if source.closed:
            self._end_watcher()
            self._remark("the file watcher stopped; restarting")
            time.sleep(0.1)

    def _glance(self) -> None:
        now = time.time()
        self._next_glance = now + _GLANCE_SECONDS
        before, self._folders = self._folders, _look_at(self.home)
        identities = [{folder: inode for folder, (inode, _) in look.items()} for look in (before, self._folders)]
        if before and (identities[0] != identities[1] or len(before) < len(Folder) or not self._claim.is_intact()):
            self._rebuild()
        watching = self.line.config.watch
        if self.line.live.refresh():
            if self.line.config.watch != watching:
                self._end_watcher()
            problem = self.line.live.problem
            self._remark(
                f"{problem} The last good configuration stays in force." if problem else "configuration reloaded"
            )
            self._next_rescan = 0
        unheard = {folder for folder in self._folders if self._folders[folder] != before.get(folder)} - self._heard_from
        self._heard_from.clear()
        if now >= self._next_rescan:
            self._next_rescan, unheard = now + _RESCAN_SECONDS, set(Folder)
        self._beat()
        self._rescan(unheard)

    def _beat(self) -> None:
        scripts = (lane.pulse for lane in self.lanes if lane.pid)
        self._heart.beat(scripts, self.line.config.stall / _BEATS_IN_A_STALL)

    def _rescan(self, folders: set[Folder]) -> None:
        for lane in self.lanes:
            if folders.intersection(lane.kind.folders):
                lane.tell([Hint(None)])

    def _rebuild(self) -> None:
        """A deleted folder takes its watch with it, and a deleted state/ takes the locks."""
        with suppress(OSError):
            self.home.create()
        if not self._claim.is_intact():
            self._end_all()
            self._claim.renew()
        self._end_watcher()
        self._remark("a folder was deleted or replaced; it is back, and watched again")
        self._folders, self._next_rescan = _look_at(self.home), 0

    def _is_finished(self) -> bool:
        """Events arrive late, so the line is idle only once a full look at everything has changed nothing."""
        for lane in self.lanes:
            if lane.fault or lane.failures >= _HOPELESS:
                raise DroplineError(lane.fault or f"{lane.kind.name} keeps failing. See the messages above.")
        if not all(lane.idle for lane in self.lanes):
            if all(lane.idle or lane.kind.unhurried for lane in self.lanes):
                for lane in self.lanes:
                    lane.hurry()
            return False
        if (look := _look_at(self.home)) == self._quiet_at:
            return True
        self._quiet_at = look
        for lane in self.lanes:
            lane.tell([Hint(None)], now=True)
        return False

    def _end_watcher(self) -> None:
        if self._watcher:
            self._watcher.close()
            self._watcher = None

    def _end_all(self) -> None:
        self._end_watcher()
        for lane in self.lanes:
            lane.close()
        deadline = time.monotonic() + 3
        for lane in self.lanes:
            lane.reap(max(deadline - time.monotonic(), 0.2))

    def _descriptors(self) -> list[int]:
        ends = (self._watcher, *(lane.wire for lane in self.lanes))
        own = [self._stop.descriptor, self._stop.writer, self._claim.descriptor]
        return [*(each for each in own if each is not None), *(end.fileno() for end in ends if end)]

    def _remark(self, note: str) -> None:
        journal.remark(self.home, "run", note)


def _look_at(home: Home) -> dict[Folder, tuple[int, int]]:
    look = {}
    for folder, path in home.folders.items():
        with suppress(OSError):
            status = os.stat(path)
            look[folder] = (status.st_ino, status.st_mtime_ns)
    return look
