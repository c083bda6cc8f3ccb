"""A folder with a checkout in it, and the walls around every command that runs there."""

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from dropline import fs
from dropline.config.limits import Limits
from dropline.errors import DroplineError
from dropline.limits import OUTPUT_BYTES
from dropline.workspace import git, process
from dropline.workspace.checkout import OWN
from dropline.workspace.process import Finished, Sink
from dropline.workspace.sandbox import Sandbox, Walls
from dropline.workspace.toolchain import search_path

if TYPE_CHECKING:
    from dropline.proxy.proxy import ModelCalls

OWN_PARTS = ("repo", "home", "out")
SESSION = "session.json"  # beside the parts, where no command can write: it says that `home` holds a conversation


@dataclass(frozen=True)
class Cell:
    """`root` holds `repo` (the checkout), `home` (the commands' HOME) and `out` (results and long output).

    The host must treat all three as hostile: it follows no link in them and runs nothing from them.
    """

    sandbox: Sandbox
    root: Path
    read: tuple[Path, ...] = ()
    hidden: tuple[Path, ...] = ()
    network: bool = False
    env: Mapping[str, str] = field(default_factory=dict)
    hold: tuple[int, ...] = ()  # descriptors that stay open for as long as any command's process lives
    limits: Limits = field(default_factory=Limits)
    hosts: tuple[str, ...] = ()  # what commands may reach through the proxy when `network` is off
    on_refusal: Callable[[str], None] = lambda host: None

    @property
    def python(self) -> str:
        """Dropline's own, on the machine where the commands run."""
        return sys.executable

    @property
    def git(self) -> str:
        return git.program()

    @property
    def is_confined(self) -> bool:
        return self.sandbox.name != "none"

    def take(self, name: str, most: int) -> bytes | None:
        """A file that a command left in `out`, or None. Raises `DroplineError` unless it is plain and small enough."""
        return take(self.root, name, most)

    def surely_lacks(self, name: str) -> bool:
        """Whether the checkout is on this machine, with nothing of that name at its top. No link is followed."""
        return os.path.isdir(repo := f"{self.root}/repo") and not os.path.lexists(f"{repo}/{name}")

    def hosts_for(self, extra_part: str | None) -> tuple[str, ...]:
        return () if self.network or extra_part else self.hosts  # only Dropline's own commands have an extra part

    def inside(self, part: str) -> str:
        """The path of a part as commands see it."""
        return self.sandbox.inside(part, self.root / part)

    def run(
        self,
        argv: Sequence[str],
        *,
        timeout: float,
        stdin: bytes | int = b"",
        writable: bool = True,
        env: Mapping[str, str] | None = None,
        extra_part: str | None = None,
        apart: bool = False,
        on_stdout: Sink | None = None,
        on_stderr: Sink | None = None,
        most: int = OUTPUT_BYTES,
        model_calls: "ModelCalls | None" = None,
    ) -> Finished:
        """Run a command in the checkout. Unless `writable`, the checkout is read-only; `home` and `out` never are."""
        wrapper, plain = self.walled(writable=writable, extra_part=extra_part)
        env, hold = {**plain, **self.env, **(env or {})}, self.hold
        hosts = self.hosts_for(extra_part)
        with ExitStack() as stack:
            if hosts or model_calls:
                from dropline.proxy.proxy import Proxy  # here, so that other commands pay nothing for it

                doorway = stack.enter_context(closing(Proxy(hosts, self.on_refusal, model_calls)))
                argv, env, hold = doorway.wrap(argv), env | doorway.environment(), (*hold, doorway.descriptor)
            return process.run(
                argv,
                wrapper=wrapper,
                env=env,
                # The wrapper runs on the host, where a relative LD_LIBRARY_PATH must not find the agent's files.
                cwd="/" if wrapper else os.fspath(self.root / "repo"),
                timeout=timeout,
                stdin=stdin,
                hold=hold,
                apart=apart,
                on_stdout=on_stdout,
                on_stderr=on_stderr,
                most=most,
            )

    def walled(self, *, writable: bool = True, extra_part: str | None = None) -> tuple[list[str], dict[str, str]]:
        """The words to put before a command, and the environment that every command has."""
        parts = {part: self.root / part for part in (*OWN_PARTS, *filter(None, [extra_part]))}
        may_write = frozenset(parts) - (set() if writable else {"repo"})
        for borrowed in ("objects", OWN):
            if os.path.isdir(self.root / borrowed):
                parts[borrowed] = (self.root / borrowed).resolve()
        walls = Walls(parts, may_write, self.read, self.hidden, self.network, self.limits)
        wrapper = self.sandbox.wrapper(walls)
        path = search_path(self.sandbox, self.read)
        env = {"PATH": path, "HOME": self.inside("home"), "LANG": "C.UTF-8", "TERM": "dumb", "NO_COLOR": "1"}
        return wrapper, env


def take(root: Path, name: str, most: int) -> bytes | None:
    """A command chose what is at this path, so a link, a pipe or a huge file must do no harm."""
    try:
        if len(data := fs.read_plain(root / "out" / name, most + 1)[0]) <= most:
            return data
    except FileNotFoundError:
        return None
    except OSError:
        pass
    raise DroplineError(f"it must be a plain file of at most {most} bytes")
