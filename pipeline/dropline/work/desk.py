"""A ticket's workspace across attempts: kept after an interruption, and made anew when the starting point moves."""

from contextlib import suppress
from pathlib import Path
from typing import Literal

import msgspec

from dropline import fs, jsonfiles
from dropline.errors import DroplineError
from dropline.home import Home
from dropline.workspace.cell import SESSION
from dropline.workspace.machine import Machine

START = "start.json"
SAVED = "saved"  # marks a workspace whose work the ticket's commits hold too


class Start(msgspec.Struct, frozen=True):
    """What a round builds on."""

    base: str  # what its review is compared with
    parents: tuple[str, ...]
    tree: str  # the first parent, or what merging or rebuilding has made of it
    conflicts: tuple[bytes, ...] = ()
    after: str = ""  # the ticket's checked commit when the round began
    copied: str = ""  # the tree of a person's own checkout, which is checked out in place of `tree`
    draft: str = ""  # `tree` with an earlier round's unfinished change, which is checked out in its place
    continues: bool = False  # the workspace holds such a change, whether it was checked out or has stayed there
    unmarked: tuple[bytes, ...] = ()  # conflicts without markers, where the other side's version stands
    kind: Literal["", "merged", "rebuilt", "undone"] = ""  # undone: what it pushed has been reverted or replaced
    caution: str = ""  # why a person must read the review
    round: int = 0
    refs: str = ""  # a digest of the remote's branches and tags

    @property
    def checked_out(self) -> str:
        return self.draft or self.copied or self.tree

    @property
    def needs_commit(self) -> bool:
        """Whether there is something to commit even if the agent changes nothing."""
        return self.kind in ("merged", "rebuilt")


class Desk:
    def __init__(self, home: Home, task_id: str, machine: Machine) -> None:
        self._machine = machine
        self.root: Path = home.workspaces / task_id
        self.clean_room = self.root / "check"
        self._start = self.root / START
        self._running = self.root / "running"
        self._saved = self.root / SAVED

    def kept(self) -> Start | None:
        """The start of the work that lies here, if that can be continued."""
        start = jsonfiles.load(self._start, Start, ignoring=OSError)
        return start if start and self._machine.is_whole(self.root) else None

    def keep(self, start: Start) -> None:
        """The workspace is complete, `setup` included."""
        fs.write(self._start, msgspec.json.encode(start))

    def forget(self) -> None:
        """The next round makes it anew."""
        for mark in (self._start, self._running, self._saved):
            mark.unlink(missing_ok=True)

    @property
    def is_saved(self) -> bool:
        return self._saved.exists()

    def note_saved(self) -> None:
        self._saved.touch()

    def begin_run(self) -> bool:
        """Returns whether the last run here was interrupted."""
        was_interrupted = self._running.exists()
        self._saved.unlink(missing_ok=True)
        self._running.touch()
        return was_interrupted

    def end_run(self) -> None:
        self._running.unlink(missing_ok=True)

    def set_aside(self) -> Path:
        """Its work cannot be taken out, so the files stay beside it until the ticket has ended."""
        number = len(list(self.root.parent.glob(f"{self.root.name}.kept-*")))
        return self.root.rename(self.root.with_suffix(f".kept-{number + 1}"))

    def clear(self) -> None:
        """An agent's own conversation stays for the next round, until housekeeping finds that the ticket has ended."""
        self.forget()
        with suppress(DroplineError):  # a machine that has gone tidies up when it is next used
            self._machine.clear(self.root, keep_home=(self.root / SESSION).exists())
