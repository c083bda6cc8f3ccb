"""The place where an agent or a check works: a folder with a checkout, and the sandbox that its commands run in.

`machines.client.RemoteWorkspace` is the same on another machine.
"""

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Self

from msgspec import Struct

from dropline import git, programs
from dropline.config.limits import Limits
from dropline.git import checkout
from dropline.programs import Finished, Sink
from dropline.sandbox import toolchain
from dropline.sandbox.base import Layer, Sandbox, SandboxPolicy
from dropline.util import fs
from dropline.util.errors import DroplineError
from dropline.util.limits import OUTPUT_BYTES

if TYPE_CHECKING:
    from dropline.sandbox.proxy import ModelCalls

OWN_PARTS = ("repo", "home", "out")
SESSION = "session.json"  # beside the parts, where no command can write: it says that `home` holds a conversation


class MachineUnavailable(DroplineError):
    """The machine cannot be used now, through no fault of the ticket's. Not `Transient`, which an agent might retry."""

    def __init__(self, message: str, *, was_cut: bool = False) -> None:
        super().__init__(message)
        self.was_cut = was_cut  # it had been working


class Needs(Struct, frozen=True):
    """What a workspace's commands must be shown. Each machine looks these up for itself."""

    commands: tuple[tuple[str, ...], ...] = ()
    read: tuple[str, ...] = ()
    hide: tuple[str, ...] = ()
    env: tuple[str, ...] = ()  # names


@dataclass(frozen=True)
class Workspace:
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

    @classmethod
    def here(cls, sandbox: Sandbox, root: Path, needs: Needs, hold: tuple[int, ...] = ()) -> Self:
        """On this machine, with the tools that its commands need."""
        read = [
            *toolchain.shown_for([(git.program(),), *needs.commands]),
            *(Path(os.path.expanduser(path)) for path in needs.read),
        ]
        return cls(
            sandbox,
            root,
            read=tuple(dict.fromkeys(read)),
            hidden=tuple(Path(os.path.expanduser(path)).resolve() for path in needs.hide),
            env={name: os.environ[name] for name in needs.env if name in os.environ},
            hold=hold,
        )

    def fill(self, mirror: checkout.ObjectStore, head: str, *, tree: str = "", for_agent: bool = False) -> None:
        """A new checkout at `head`, or of `tree` on top of it. What the mirror lacks must be in `checkout.OWN`."""
        checkout.fill(self.root, mirror, head, tree=tree, for_agent=for_agent)

    def is_whole(self) -> bool:
        """Whether the checkout that was last filled for an agent is still there, and can be continued."""
        try:
            return checkout.is_whole(self.root)
        except OSError:
            return False

    def clear(self, *, keep_home: bool = False) -> None:
        """Remove it, or all of it but the commands' HOME."""
        if not keep_home:
            fs.remove_tree(self.root)
        elif self.root.exists():
            for path in (*self.root.iterdir(), self.root / "home" / ".cache"):
                if path.name not in (SESSION, "home"):
                    fs.remove_tree(path)

    def with_files(self, files: Sequence[Path]) -> tuple[Self, list[str]]:
        """The same workspace with these files of the home readable, and the paths at which commands find them."""
        return replace(self, read=(*self.read, *files)), list(map(str, files))

    def history_of(self, their_checkout: str) -> list[str]:
        """The latest commits of a person's own checkout on this machine, newest first."""
        return checkout.history_of(their_checkout)

    def copy_of(self, their_checkout: str, since: str) -> bytes:
        """Its files as they are now: a tree's id, a newline, and a pack of what the commit `since` lacks."""
        return checkout.copy_of(their_checkout, since)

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
        try:  # a command chose what is at this path, so a link, a pipe or a huge file must do no harm
            data = fs.read_plain(self.root / "out" / name, most + 1)[0]
            if len(data) <= most:
                return data
        except FileNotFoundError:
            return None
        except OSError:
            pass
        raise DroplineError(f"it must be a plain file of at most {most} bytes")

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
        wrapper, plain = self.confined(writable=writable, extra_part=extra_part)
        env, hold = {**plain, **self.env, **(env or {})}, self.hold
        hosts = self.hosts_for(extra_part)
        with ExitStack() as stack:
            if hosts or model_calls:
                from dropline.sandbox.proxy import Proxy  # here, so that other commands pay nothing for it

                proxy = stack.enter_context(closing(Proxy(hosts, self.on_refusal, model_calls)))
                argv, env, hold = proxy.wrap(argv), env | proxy.environment(), (*hold, proxy.descriptor)
            return programs.run(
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

    def confined(self, *, writable: bool = True, extra_part: str | None = None) -> tuple[list[str], dict[str, str]]:
        """The words to put before a command, and the environment that every command has."""
        layers = [Layer(part, self.root / part, writable or part != "repo") for part in OWN_PARTS]
        if extra_part:
            layers.append(Layer(extra_part, self.root / extra_part, is_writable=True))
        for borrowed in ("objects", checkout.OWN):
            if os.path.isdir(self.root / borrowed):
                layers.append(Layer(borrowed, (self.root / borrowed).resolve()))
        policy = SandboxPolicy(tuple(layers), self.read, self.hidden, self.network, self.limits)
        wrapper = self.sandbox.wrapper(policy)
        path = toolchain.search_path(self.sandbox, self.read)
        env = {"PATH": path, "HOME": self.inside("home"), "LANG": "C.UTF-8", "TERM": "dumb", "NO_COLOR": "1"}
        return wrapper, env
