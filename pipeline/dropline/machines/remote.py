"""Another machine, as the home uses it. It connects when it is first needed."""

import os
import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import msgspec

from dropline import fs, limits
from dropline.config import Config, tree
from dropline.errors import Transient
from dropline.home import Home
from dropline.machines import messages as m
from dropline.machines import packs
from dropline.machines.kinds import kind_of
from dropline.machines.remote_cell import RemoteCell
from dropline.machines.session import Session
from dropline.text import visible
from dropline.workspace import checkout, local
from dropline.workspace.cell import Cell
from dropline.workspace.machine import Away, Needs
from dropline.workspace.mirror import Mirror
from dropline.workspace.sandbox import Unconfined

ACTIVITY = "far-activity"  # in a ticket's log folder; touched whenever its far processes have been busy
_CARRIED = "carried"


class Remote:
    def __init__(self, home: Home, config: Config, name: str, claim: str = "") -> None:
        """`claim` is the name of the workspace under state/workspaces that it will use."""
        self.home, self.config, self.name, self._claim = home, config, name, claim
        self._session: Session | None = None
        self._refusal: Away | None = None
        self._connecting = threading.Lock()

    @property
    def session(self) -> Session:
        with self._connecting:
            if self._refusal:
                raise self._refusal
            try:
                self._session = self._session or Session(self.home, self.config, self.name, self._claim, self._on_life)
            except Away as away:
                self._refusal = away  # so that tidying up does not wait for it all over again
                raise
            return self._session

    def name_of(self, root: Path) -> str:
        return str(root.relative_to(self.home.state))

    def cell(self, root: Path, needs: Needs) -> Cell:
        settings = self.config.machines[self.name]
        hide = (*needs.hide, *map(_there, needs.hide), f"{settings.folder}/homes")
        needs = Needs(needs.commands, (*map(_there, needs.read), *settings.read), tuple(dict.fromkeys(hide)), needs.env)
        return RemoteCell(Unconfined(), root, machine=self, needs=needs)

    def fill(self, root: Path, mirror: Mirror, head: str, *, tree: str = "", for_agent: bool = False) -> None:
        stamp = os.urandom(8).hex()
        if for_agent:
            checkout.note_elsewhere(root, stamp)
        name = self.name_of(root)
        self.session.call(m.Clear(f"{name}/{checkout.OWN}", False), m.Done)
        for path in sorted(root.glob(f"{checkout.OWN}/pack/*")):
            self._put(path, name, str(path.relative_to(root)), 0o644)

        def check_out(*, is_doubted: bool) -> None:
            base = packs.supply(self.session, mirror, is_doubted=is_doubted)
            self.session.call(m.Fill(name, mirror.path.name, head, tree, for_agent, stamp, base), m.Done)

        try:
            check_out(is_doubted=False)
        except Transient:
            check_out(is_doubted=True)

    def _put(self, source: Path, root: str, path: str, mode: int) -> None:
        with source.open("rb") as file, self.session.ask(m.Put(root, os.fsencode(path), mode)) as channel:
            m.pour_in(channel, file.fileno())
            self.session.expect(channel, m.Done)

    def is_whole(self, root: Path) -> bool:
        stamp = checkout.stamp_elsewhere(root)
        return bool(stamp) and self.session.call(m.IsWhole(self.name_of(root), stamp), m.Done).yes

    def clear(self, root: Path, *, keep_home: bool = False) -> None:
        local.clear(root, keep_home=keep_home)
        self.session.call(m.Clear(self.name_of(root), keep_home), m.Done)

    def carry(self, cell: Cell, files: Sequence[Path]) -> tuple[Cell, list[str]]:
        """A script that the operator keeps in the home goes along, and a command that names it finds it."""
        assert isinstance(cell, RemoteCell)
        named = (Path(word) for argv in cell.needs.commands for word in argv if word.startswith(f"{self.home.root}/"))
        scripts = [path for path in named if os.path.isfile(path) and not self._is_private(path)]
        root, carried = self.name_of(cell.root), {}
        for number, source in enumerate([*files, *scripts]):
            path, mode = f"{_CARRIED}/{number}/{source.name}", 0o755 if os.access(source, os.X_OK) else 0o644
            self._put(source, root, path, mode)
            carried[str(source)] = f"{self.session.facts.state}/{root}/{path}"
        read = (*cell.needs.read, *map(os.path.dirname, carried.values()))
        cell = replace(cell, needs=msgspec.structs.replace(cell.needs, read=read), carried=carried)
        return cell, [carried[str(file)] for file in files]

    def _is_private(self, path: Path) -> bool:
        secrets = [Path(each).resolve() for each in tree.secret_files(self.config)]
        return path.resolve() in secrets or path.resolve().is_relative_to(self.home.state)

    def history_of(self, checkout: str) -> list[str]:
        return self.session.call(m.History(checkout), m.Ids).ids

    def copy_of(self, checkout: str, since: str) -> bytes:
        return self.session.fetch(m.Copy(checkout, since), limits.CHANGE_BYTES + limits.KIB) or b""

    def close(self) -> None:
        if self._session:
            self._session.close()

    def _on_life(self) -> None:
        with suppress(OSError):
            fs.write(self.home.logs / self._claim.partition(".")[0] / ACTIVITY, b".")


def _there(path: str) -> str:
    """What lies in this user's home folder is looked for in the far user's."""
    return f"~/{Path(path).relative_to(Path.home())}" if Path(path).is_relative_to(Path.home()) else str(path)


def probe(home: Home, config: Config, name: str) -> str:
    """What the machine is, in a few words. Raises `Away`."""
    if own_way := getattr(kind_of(config, name), "probe", None):
        return str(own_way(home, config, name))
    session = Session(home, config, name, "", lambda: None)
    session.close()
    return visible(f"{session.facts.system[:60]}, sandbox {session.facts.sandbox[:20]}")
