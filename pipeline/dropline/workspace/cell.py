"""A folder with a checkout in it, and the walls around every command that runs there."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from dropline.limits import OUTPUT_BYTES
from dropline.workspace import process
from dropline.workspace.process import Finished, Sink
from dropline.workspace.sandbox import Sandbox, Walls
from dropline.workspace.settings import Limits
from dropline.workspace.toolchain import search_path

OWN_PARTS = ("repo", "home", "out")


@dataclass(frozen=True)
class Cell:
    """`root` holds `repo` (the checkout), `home` (the commands' HOME) and `out` (results and long output).

    The host must treat all three as hostile: it follows no link in them and runs nothing from them.
    """

    sandbox: Sandbox
    root: Path
    objects: Path | None = None  # the mirror's objects, which the checkout borrows
    read: tuple[Path, ...] = ()
    hidden: tuple[Path, ...] = ()
    network: bool = False
    env: Mapping[str, str] = field(default_factory=dict)
    hold: tuple[int, ...] = ()  # descriptors that stay open for as long as any command's process lives
    limits: Limits = field(default_factory=Limits)

    def inside(self, part: str) -> str:
        """The path of a part as commands see it."""
        return self.sandbox.inside(part, self.root / part)

    def run(
        self,
        argv: Sequence[str],
        *,
        timeout: float,
        stdin: bytes = b"",
        writable: bool = True,
        env: Mapping[str, str] | None = None,
        extra_part: str | None = None,
        apart: bool = False,
        on_stdout: Sink | None = None,
        on_stderr: Sink | None = None,
        most: int = OUTPUT_BYTES,
    ) -> Finished:
        """Run a command in the checkout. Unless `writable`, the checkout is read-only; `home` and `out` never are."""
        parts = {part: self.root / part for part in (*OWN_PARTS, *filter(None, [extra_part]))}
        may_write = frozenset(parts) - (set() if writable else {"repo"})
        if self.objects:
            parts["objects"] = self.objects
        walls = Walls(parts, may_write, self.read, self.hidden, self.network, self.limits)
        wrapper = self.sandbox.wrapper(walls)
        return process.run(
            argv,
            wrapper=wrapper,
            env={**self._plain_environment(), **self.env, **(env or {})},
            # The wrapper runs on the host, where a relative LD_LIBRARY_PATH must not find the agent's files.
            cwd="/" if wrapper else os.fspath(self.root / "repo"),
            timeout=timeout,
            stdin=stdin,
            hold=self.hold,
            apart=apart,
            on_stdout=on_stdout,
            on_stderr=on_stderr,
            most=most,
        )

    def _plain_environment(self) -> dict[str, str]:
        path = search_path(self.sandbox, self.read)
        return {"PATH": path, "HOME": self.inside("home"), "LANG": "C.UTF-8", "TERM": "dumb", "NO_COLOR": "1"}
