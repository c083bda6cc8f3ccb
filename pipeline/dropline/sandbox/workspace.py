"""The place where an agent or a check works: a folder with a checkout, and the sandbox that its commands run in.

`machines.client.RemoteWorkspace` is the same on another machine.
"""

import os
import shlex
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
from dropline.sandbox import layers, toolchain
from dropline.sandbox.base import ANY_HOST, Mount, Sandbox, SandboxPolicy, is_loopback
from dropline.sandbox.bubblewrap import Bubblewrap
from dropline.sandbox.layers import Made, Retention
from dropline.sandbox.namespaces import Namespaces
from dropline.util import fs
from dropline.util.errors import DroplineError
from dropline.util.limits import OUTPUT_BYTES

if TYPE_CHECKING:
    from dropline.sandbox.proxy import ModelCalls, Proxy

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
    on_connection: Callable[[str], None] = lambda host: None
    is_setup: bool = False  # it has the proxy even with no hosts, so that a refusal is named
    loopback: str = ""  # commands with the same name here share one
    is_unprivileged: bool = False
    state: Path | None = None  # of this machine, where its layers are
    shared: Namespaces = field(default_factory=Namespaces)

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
        self._unmount()
        checkout.fill(self.root, mirror, head, tree=tree, for_agent=for_agent)

    def add_externals(self, externals: checkout.Externals) -> None:
        checkout.add_externals(self.root, externals)

    def _unmount(self) -> None:
        self.shared.release(self.root).close()
        for path in (self.root / layers.LINK, *self.root.glob("*.overlay")):
            fs.remove_tree(path)

    @property
    def host(self) -> str:
        """Tells apart the machines, and the sets of tools, that an install may depend on."""
        path = toolchain.search_path(self.sandbox, tuple(toolchain.shown_for([])))
        return f"{self.sandbox.name} {path}"

    @property
    def has_own_paths(self) -> bool:
        """Whether its commands find it at the same paths as every other workspace's do, on a loopback of their own."""
        return bool(self._bwrap)

    @property
    def _bwrap(self) -> str:
        return self.sandbox.program if isinstance(self.sandbox, Bubblewrap) else ""

    def seal(self, layer: str, made: Made, retention: Retention) -> int:
        """Turn what `setup` has made here into a layer, and return its size."""
        return layers.seal(self.root, self._layer(layer), made, retention)

    def attach(self, layer: str, *, only_downloads: bool = False) -> bool:
        """Give the fresh checkout a view of a layer. False if there is no sound one of that name."""
        return layers.attach(self.root, self._layer(layer), self._bwrap, self.shared, only_downloads=only_downloads)

    def _layer(self, name: str) -> Path:
        assert self.state
        return self.state / layers.FOLDER / name

    def is_installed(self) -> bool:
        """False if the layer under it has gone since it was attached."""
        return not (self.root / layers.LINK).exists() or self._mount()

    def _mount(self) -> bool:
        return bool(self._bwrap) and layers.mount(self.root, self._bwrap, self.shared)

    def with_loopback(self) -> Self:
        """Its commands reach each other on a new loopback. The rest of the network is then behind the proxy."""
        if not self.has_own_paths:
            return replace(self, network=True)
        hosts = (ANY_HOST,) if self.network else self.hosts
        return replace(self, loopback=os.urandom(4).hex(), network=False, hosts=hosts)

    def is_whole(self) -> bool:
        """Whether the checkout that was last filled for an agent is still there, and can be continued."""
        try:
            return checkout.is_whole(self.root)
        except OSError:
            return False

    def clear(self, *, keep_home: bool = False) -> None:
        """Remove it, or all of it but the commands' HOME."""
        # Unmounting flushes the disk, which is quicker once the files are gone.
        with closing(self.shared.release(self.root)):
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

    def _proxy_settings(self, extra_part: str | None) -> dict[str, str]:
        """The variables that lead a command to the proxy. Empty if it is not to use one."""
        if extra_part:  # only Dropline's own commands have one
            return {}
        if self.network and ANY_HOST not in self.hosts:
            return {}
        if not self.hosts and not self.is_setup:
            return {}
        from dropline.sandbox import proxy_socket  # here, so that other commands pay nothing for it

        # A private index may well be on the host's loopback.
        is_local = any(host == ANY_HOST or is_loopback(host) for host in self.hosts)
        return proxy_socket.environment(with_loopback=self.is_setup and is_local)

    def _proxy(self, model_calls: "ModelCalls | None") -> "Proxy":
        from dropline.sandbox.proxy import Hosts, Proxy  # here, so that other commands pay nothing for it

        return Proxy(Hosts(self.hosts, self.on_refusal, self.on_connection), model_calls)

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
        to_proxy, hold = self._proxy_settings(extra_part), self.hold
        env = {**plain, **self.env, **(env or {}), **to_proxy}
        if not self.network and "https_proxy" not in env:
            env.setdefault("UV_OFFLINE", "1")  # in a new checkout `uv run` builds again, and must do so from its cache
        with ExitStack() as stack:
            if to_proxy or model_calls:
                proxy = stack.enter_context(closing(self._proxy(model_calls)))
                argv, hold = proxy.wrap(argv), (*hold, proxy.descriptor)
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
        mounts = [Mount(part, self.root / part, writable or part != "repo") for part in OWN_PARTS]
        if extra_part:
            mounts.append(Mount(extra_part, self.root / extra_part, is_writable=True))
        for borrowed in ("objects", checkout.OWN):
            if os.path.isdir(self.root / borrowed):
                mounts.append(Mount(borrowed, (self.root / borrowed).resolve()))
        self._mount()
        policy = SandboxPolicy(
            tuple(mounts),
            self.read,
            self.hidden,
            self.network,
            self.limits,
            tuple(self.shared.entry(self._bwrap, self.root, self.loopback)),
            has_shared_loopback=bool(self.loopback),
            is_unprivileged=self.is_unprivileged,
        )
        path = toolchain.search_path(self.sandbox, self.read)
        if ":" not in self.inside("out"):
            path += f":{self.inside('out')}/bin"  # has `dropline-setup`
        env = {"PATH": path, "HOME": self.inside("home"), "LANG": "C.UTF-8", "TERM": "dumb"}
        if not writable:
            env |= _caches_under(f"{self.inside('home')}/.cache")
        return self.sandbox.wrapper(policy), toolchain.variables() | env


def _caches_under(folder: str) -> dict[str, str]:
    """For a read-only checkout, in which these tools would fail for want of a place for their caches."""
    names = ("RUFF_CACHE_DIR", "MYPY_CACHE_DIR", "HYPOTHESIS_STORAGE_DIRECTORY", "CARGO_TARGET_DIR", "COVERAGE_FILE")
    caches = {name: f"{folder}/{name.lower()}" for name in names}
    return caches | {"PYTEST_ADDOPTS": shlex.join(["-o", f"cache_dir={folder}/pytest"])}
