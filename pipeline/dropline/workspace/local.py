"""The machine that this process runs on. The far side of another machine is one of these too."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from dropline import fs
from dropline.workspace import checkout, git, toolchain
from dropline.workspace.cell import SESSION, Cell
from dropline.workspace.checkout import Store
from dropline.workspace.machine import Needs
from dropline.workspace.sandbox import Sandbox


@dataclass
class Local:
    sandbox: Sandbox
    hold: tuple[int, ...] = ()
    name: str = ""

    def cell(self, root: Path, needs: Needs) -> Cell:
        read = [
            *toolchain.shown_for([(git.program(),), *needs.commands]),
            *(Path(os.path.expanduser(path)) for path in needs.read),
        ]
        return Cell(
            self.sandbox,
            root,
            read=tuple(dict.fromkeys(read)),
            hidden=tuple(Path(os.path.expanduser(path)).resolve() for path in needs.hide),
            env={name: os.environ[name] for name in needs.env if name in os.environ},
            hold=self.hold,
        )

    def fill(self, root: Path, mirror: Store, head: str, *, tree: str = "", for_agent: bool = False) -> None:
        checkout.fill(root, mirror, head, tree=tree, for_agent=for_agent)

    def is_whole(self, root: Path) -> bool:
        with suppress(OSError):
            return checkout.is_whole(root)
        return False

    def clear(self, root: Path, *, keep_home: bool = False) -> None:
        clear(root, keep_home=keep_home)

    def carry(self, cell: Cell, files: Sequence[Path]) -> tuple[Cell, list[str]]:
        return replace(cell, read=(*cell.read, *files)), list(map(str, files))

    def history_of(self, checkout: str) -> list[str]:
        from dropline.workspace import uncommitted

        return uncommitted.history_of(checkout)

    def copy_of(self, checkout: str, since: str) -> bytes:
        from dropline.workspace import uncommitted

        return uncommitted.copy_of(checkout, since)

    def close(self) -> None:
        pass


def clear(root: Path, *, keep_home: bool) -> None:
    if not keep_home:
        fs.remove_tree(root)
    elif root.exists():
        for path in (*root.iterdir(), root / "home" / ".cache"):
            if path.name not in (SESSION, "home"):
                fs.remove_tree(path)
