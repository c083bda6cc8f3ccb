"""A ticket's workspace across attempts: kept after an interruption, and made anew when the starting point moves."""

from contextlib import suppress
from pathlib import Path

import msgspec

from dropline import fs
from dropline.home import Home
from dropline.task.record import Record
from dropline.workspace import checkout
from dropline.workspace.cell import SESSION
from dropline.workspace.mirror import Mirror


class Start(msgspec.Struct, frozen=True):
    """What a round builds on."""

    base: str  # what its review is compared with
    parents: tuple[str, ...]
    tree: str  # what is checked out: the first parent, or its merge with the second
    conflicts: tuple[bytes, ...] = ()
    after: str = ""  # the ticket's last commit, where people have pushed more on top of it

    def suits(self, record: Record) -> bool:
        return record.commit in ("", self.parents[0], self.after) and bool(record.merge) == (len(self.parents) > 1)


class Desk:
    def __init__(self, home: Home, task_id: str) -> None:
        self.root: Path = home.workspaces / task_id
        self.clean_room = self.root / "check"
        self._start = self.root / "start.json"
        self._running = self.root / "running"

    def kept(self) -> Start | None:
        """The start of the work that lies here, if that can be continued."""
        with suppress(OSError, msgspec.MsgspecError, UnicodeDecodeError):
            if checkout.is_whole(self.root):
                return msgspec.json.decode(self._start.read_bytes(), type=Start)
        return None

    def lay_out(self, mirror: Mirror, start: Start) -> None:
        self.forget()
        checkout.fill(self.root, mirror, start.parents[0], tree=start.tree, for_agent=True)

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
        if not (self.root / SESSION).exists():
            fs.remove_tree(self.root)
            return
        for path in (*self.root.iterdir(), self.root / "home" / ".cache"):
            if path.name not in (SESSION, "home"):
                fs.remove_tree(path)
