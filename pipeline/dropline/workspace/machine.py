"""What every machine can do with a workspace. `local.Local` is this one, and `machines.remote.Remote` any other."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from msgspec import Struct

from dropline.errors import DroplineError

if TYPE_CHECKING:
    from dropline.workspace.cell import Cell
    from dropline.workspace.mirror import Mirror


class Away(DroplineError):
    """The machine cannot be used now, through no fault of the ticket's. Not `Transient`, which an agent might retry."""

    def __init__(self, message: str, *, was_cut: bool = False) -> None:
        super().__init__(message)
        self.was_cut = was_cut  # it had been working


class Needs(Struct, frozen=True):
    """What a cell's commands must be shown. Each machine looks these up for itself."""

    commands: tuple[tuple[str, ...], ...] = ()
    read: tuple[str, ...] = ()
    hide: tuple[str, ...] = ()
    env: tuple[str, ...] = ()  # names


class Machine(Protocol):
    """A workspace is named by its `root`, a path under the home's state/, wherever its files really are."""

    name: str  # empty for this one

    def cell(self, root: Path, needs: Needs) -> "Cell": ...

    def fill(self, root: Path, mirror: "Mirror", head: str, *, tree: str = "", for_agent: bool = False) -> None:
        """A new checkout at `head`, or of `tree` on top of it. What the mirror lacks is in `checkout.OWN` at home."""

    def is_whole(self, root: Path) -> bool:
        """Whether the checkout that was last filled for an agent is on this machine, and can be continued."""

    def clear(self, root: Path, *, keep_home: bool = False) -> None:
        """Remove a workspace, or all of it but the commands' HOME."""

    def carry(self, cell: "Cell", files: Sequence[Path]) -> tuple["Cell", list[str]]:
        """A cell whose commands can read these files of the home, and the paths at which they find them."""

    def history_of(self, checkout: str) -> list[str]:
        """The latest commits of a person's own checkout, newest first."""

    def copy_of(self, checkout: str, since: str) -> bytes:
        """Its files as they are now: a tree's id, a newline, and a pack of what the commit `since` lacks."""

    def close(self) -> None:
        """Whatever still runs there ends."""
