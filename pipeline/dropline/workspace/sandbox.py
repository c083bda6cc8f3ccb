"""The sandboxes: bubblewrap, and the operator's explicit choice of none."""

import functools
import os
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from dropline.errors import ConfigError
from dropline.workspace import process
from dropline.workspace.settings import Limits

SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/nix/store")
# /etc also holds secrets, which a sandbox started by root could read, so only these are shown.
_ETC = (
    "alternatives ld.so.cache passwd group nsswitch.conf hosts localtime os-release mime.types protocols services "
    "fonts ssl/certs ssl/cert.pem ssl/openssl.cnf pki/tls/certs pki/ca-trust ca-certificates/extracted"
)


@dataclass(frozen=True)
class Walls:
    """Everything that a command may reach."""

    parts: Mapping[str, Path]  # the workspace's folders, by name
    writable: frozenset[str]  # names among `parts`
    read: tuple[Path, ...]  # more of the host, read-only and at its own path
    hidden: tuple[Path, ...]  # stays out of sight even where `read` covers it
    network: bool
    limits: Limits = field(default_factory=Limits)


class Sandbox(Protocol):
    name: str

    def inside(self, part: str, host: Path) -> str:
        """The path at which a command finds one of the workspace's folders."""

    def shows(self, path: Path, read: tuple[Path, ...]) -> bool:
        """Whether a command can see this path of the host."""

    def wrapper(self, walls: Walls) -> list[str]:
        """The words to put before a command, which then starts in the part `repo`."""


class Bubblewrap:
    name = "bubblewrap"

    def __init__(self, program: str) -> None:
        self.program = program

    def inside(self, part: str, host: Path) -> str:
        return f"/dropline/{part}"

    def shows(self, path: Path, read: tuple[Path, ...]) -> bool:
        return any(f"{path}/".startswith(f"{root}/".replace("//", "/")) for root in (*SYSTEM, *read))

    def wrapper(self, walls: Walls) -> list[str]:
        # The environment is not cleared here: bubblewrap itself is started with the command's own, so that
        # its first process holds no secret and no value shows in `ps`.
        words = [self.program, "--unshare-all", "--die-with-parent", "--cap-drop", "ALL", "--new-session"]
        words += [*_system_mounts(), "--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp"]
        if os.geteuid() == 0:  # root needs no capability to change the kernel's settings
            words += ["--ro-bind", "/proc/sys", "/proc/sys"]
        if walls.network:
            words += ["--share-net", "--ro-bind-try", "/etc/resolv.conf", "/etc/resolv.conf"]
        words += _host_mounts(walls.read, walls.hidden)
        for part, host in walls.parts.items():
            words += ["--bind" if part in walls.writable else "--ro-bind", str(host), self.inside(part, host)]
        return [*words, "--remount-ro", "/", "--chdir", "/dropline/repo", "--"]


@functools.cache
def _system_mounts() -> tuple[str, ...]:
    words: list[str] = []
    configured = [path for pattern in ("java*", "python3*") for path in Path("/etc").glob(pattern)]
    for path in (*map(Path, SYSTEM), *(Path("/etc", name) for name in _ETC.split()), *configured):
        if path.is_symlink() and path.resolve().is_relative_to("/usr"):
            words += ["--symlink", str(path.resolve()), str(path)]
        elif path.exists():
            words += ["--ro-bind", str(path), str(path)]
    return tuple(words)


def _host_mounts(read: tuple[Path, ...], hidden: tuple[Path, ...]) -> list[str]:
    """Outer paths come first, so that a script kept in the home can be shown while the rest of it is covered."""
    mounts: dict[str, list[str]] = {}
    shown = [*SYSTEM]
    for path in sorted(map(str, read)):
        covered = any(path.startswith(f"{root}/") for root in shown)
        if not covered or any(path.startswith(f"{secret}/") for secret in hidden):
            # A program that is a link finds its installation only if it stays one.
            is_link = os.path.islink(path) and os.path.isfile(path) and Path(_real(path)) in read
            mounts[path] = ["--symlink", _real(path), path] if is_link else ["--ro-bind-try", path, path]
            shown.append(path)
    for root in shown:
        real = _real(root)
        for secret in hidden:
            if f"{secret}/".startswith(f"{real}/") and secret.exists():
                place = root + str(secret)[len(real) :]
                mounts[place] = ["--tmpfs", place] if secret.is_dir() else ["--ro-bind", os.devnull, place]
    return [word for place in sorted(mounts) for word in mounts[place]]


@functools.cache
def _real(path: str) -> str:
    return os.path.realpath(path)


class Unconfined:
    name = "none"

    def inside(self, part: str, host: Path) -> str:
        return str(host)

    def shows(self, path: Path, read: tuple[Path, ...]) -> bool:
        return True

    def wrapper(self, walls: Walls) -> list[str]:
        return []


@functools.cache
def open_sandbox(choice: str) -> Sandbox:
    """The configured sandbox, once it has been seen to start. `auto` never falls back to none."""
    if choice == "none":
        return Unconfined()
    without = "To run agents with all your own rights instead, write `sandbox: none` in dropline.yaml."
    if not (program := shutil.which("bwrap")):
        raise ConfigError(f"no sandbox: bwrap is not on PATH. Install it (`apt-get install bubblewrap`). {without}")
    sandbox = Bubblewrap(program)
    walls = Walls({"repo": Path("/usr")}, frozenset(), (), (), network=False)
    trial = process.run(["/bin/sh", "-c", ":"], wrapper=sandbox.wrapper(walls), env={}, timeout=20)
    if not trial.ok:
        raise ConfigError(
            f"no sandbox: bubblewrap cannot start here ({trial.output.strip()}). It needs user namespaces: "
            f"see docs/security.md. {without}"
        )
    return sandbox
