"""A ticket's workspace across attempts: kept after an interruption, and made anew when the starting point moves."""

from contextlib import suppress
from pathlib import Path

import msgspec

from dropline import fs, jsonfiles
from dropline.errors import DroplineError
from dropline.home import Home
from dropline.task.record import Record
from dropline.workspace.cell import SESSION
from dropline.workspace.machine import Machine
from dropline.workspace.mirror import Mirror


class Start(msgspec.Struct, frozen=True):
    """What a round builds on."""

    base: str  # what its review is compared with
    parents: tuple[str, ...]
    tree: str  # what is checked out: the first parent, or its merge with the second
    conflicts: tuple[bytes, ...] = ()
    after: str = ""  # the ticket's last commit, where people have pushed more on top of it
    copied: str = ""  # the tree of a person's own checkout, which is checked out in place of `tree`

    def suits(self, record: Record) -> bool:
        return record.commit in ("", self.parents[0], self.after) and bool(record.merge) == (len(self.parents) > 1)


class Desk:
    def __init__(self, home: Home, task_id: str, machine: Machine) -> None:
        self._machine = machine
        self.root: Path = home.workspaces / task_id
        self.clean_room = self.root / "check"
        self._start = self.root / "start.json"
        self._running = self.root / "running"

    def kept(self) -> Start | None:
        """The start of the work that lies here, if that can be continued."""
        start = jsonfiles.load(self._start, Start, ignoring=OSError)
        return start if start and self._machine.is_whole(self.root) else None

    def lay_out(self, mirror: Mirror, start: Start) -> None:
        self.forget()
        self._machine.fill(self.root, mirror, start.parents[0], tree=start.copied or start.tree, for_agent=True)

    def keep(self, start: Start) -> None:
        """The workspace is complete, `setup` included."""
        fs.write(self._start, msgspec.json.encode(start))

    def forget(self) -> None:
        """The files stay for a person to look at, but the next round starts afresh."""
        self._start.unlink(missing_ok=True)
        self._running.unlink(missing_ok=True)

    def begin_run(self) -> bool:
        """Returns whether the last run here was interrupted."""
        was_interrupted = self._running.exists()
        self._running.touch()
        return was_interrupted

    def end_run(self) -> None:
        self._running.unlink(missing_ok=True)

    def clear(self) -> None:
        """An agent's own conversation stays for the next round, until housekeeping finds that the ticket has ended."""
        self.forget()
        with suppress(DroplineError):  # a machine that has gone tidies up when it is next used
            self._machine.clear(self.root, keep_home=(self.root / SESSION).exists())
