"""What a sandbox is asked to hold, and what every sandbox can do."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from dropline.config.limits import Limits

ANY_HOST = "*"  # in a list of hosts; no configuration can say it


@dataclass(frozen=True)
class Mount:
    """A folder of the workspace, as the sandbox shows it."""

    name: str  # such as "repo" or "home"
    source: Path
    is_writable: bool = False


@dataclass(frozen=True)
class SandboxPolicy:
    """Everything that a command may reach."""

    mounts: tuple[Mount, ...]  # in this order
    read: tuple[Path, ...]  # more of the host, read-only and at its own path
    hidden: tuple[Path, ...]  # stays out of sight even where `read` covers it
    network: bool
    limits: Limits = field(default_factory=Limits)
    entry: tuple[str, ...] = ()  # the words that enter the namespaces which the workspace's commands share
    has_shared_loopback: bool = False  # among those
    is_unprivileged: bool = False  # never root, which servers such as PostgreSQL refuse to be


class Sandbox(Protocol):
    name: str

    def inside(self, part: str, host: Path) -> str:
        """The path at which a command finds one of the workspace's folders."""

    def shows(self, path: Path, read: tuple[Path, ...]) -> bool:
        """Whether a command can see this path of the host."""

    def wrapper(self, policy: SandboxPolicy) -> list[str]:
        """The words to put before a command, which then starts in the part `repo`.

        They carry the limits to `process.run`, so pass on the list itself and not a copy.
        """


def is_under(path: Path | str, roots: Iterable[Path | str]) -> bool:
    return f"{path}/".startswith(tuple(f"{root}/".replace("//", "/") for root in roots))


def is_loopback(host: str) -> bool:
    """With or without a port."""
    return bool(re.fullmatch(r"(localhost|127(\.\d+){3}|\[::1\])(:\d+)?", host))
