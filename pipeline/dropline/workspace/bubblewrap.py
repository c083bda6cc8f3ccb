"""The sandbox on Linux."""

import functools
import os
import re
from collections.abc import Mapping
from pathlib import Path

from dropline.config.limits import Limits
from dropline.limits import MIB
from dropline.workspace import etc
from dropline.workspace.process import Wrapper
from dropline.workspace.walls import Walls, is_under

SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/nix/store")
# The kernel's own caps lie above the settings, so that the census sees a command go over and can say why it ended.
_BACKSTOP = 2
_KEEP = "Put the same setting in a file under /etc/sysctl.d/ to keep it after a restart."
_SWITCHES = {
    "user.max_user_namespaces": ("0", f"Run `sudo sysctl user.max_user_namespaces=10000`. {_KEEP}"),
    "kernel.unprivileged_userns_clone": ("0", f"Run `sudo sysctl kernel.unprivileged_userns_clone=1`. {_KEEP}"),
    "kernel.userns_restrict": ("1", f"Run `sudo sysctl kernel.userns_restrict=0`. {_KEEP}"),
    "kernel.apparmor_restrict_unprivileged_userns": (
        "1",
        "Allow them for bubblewrap alone: write `abi <abi/4.0>, profile bwrap {program} flags=(unconfined) "
        "{{ userns, }}` to /etc/apparmor.d/bwrap, and run `sudo apparmor_parser -r /etc/apparmor.d/bwrap`.",
    ),
}


class Bubblewrap:
    name = "bubblewrap"

    def __init__(self, program: str, *, can_size: bool = True) -> None:
        self.program = program
        self.can_size = can_size  # old versions lack --size

    def inside(self, part: str, host: Path) -> str:
        return f"/dropline/{part}"

    def shows(self, path: Path, read: tuple[Path, ...]) -> bool:
        return is_under(path, (*SYSTEM, *read))

    def wrapper(self, walls: Walls) -> list[str]:
        # The environment is not cleared here: bubblewrap itself is started with the command's own, so that
        # its first process holds no secret and no value shows in `ps`.
        words = [self.program, "--unshare-all", "--die-with-parent", "--cap-drop", "ALL", "--new-session"]
        words += _system_mounts()
        words += etc.of_this_host().mounts(together=not any(is_under(path, ["/etc"]) for path in walls.read))
        size = ["--size", str(_BACKSTOP * walls.limits.memory_mb * MIB)] if self.can_size else []
        words += ["--proc", "/proc", "--dev", "/dev", *size, "--tmpfs", "/tmp"]
        if os.geteuid() == 0:  # root needs no capability to change the kernel's settings
            words += ["--ro-bind", "/proc/sys", "/proc/sys"]
        if walls.network:
            words += ["--share-net", "--ro-bind-try", "/etc/resolv.conf", "/etc/resolv.conf"]
        words += _host_mounts(walls.read, walls.hidden)
        for layer in walls.layers:
            option = "--bind" if layer.is_writable else "--ro-bind"
            words += [option, str(layer.source), self.inside(layer.name, layer.source)]
        words += ["--remount-ro", "/", "--chdir", "/dropline/repo", "--"]
        return Wrapper(words, walls.limits, preamble=_preamble(walls.limits), in_memory=("/tmp", "/dev"))


def _preamble(limits: Limits) -> str:
    """If the host runs out of memory between two counts, the kernel takes these processes first."""
    steps = "echo 1000 >/proc/self/oom_score_adj;"
    # Before Linux 5.14 this cap counted all the user's processes, and not those of the sandbox alone.
    if tuple(map(int, re.findall(r"\d+", os.uname().release)[:2])) >= (5, 14):
        most = _BACKSTOP * limits.processes
        steps += f" ulimit -u {most} || ulimit -p {most};"  # bash's spelling, then dash's
    return f"{{ {steps} }} 2>/dev/null; "


@functools.cache
def _system_mounts() -> tuple[str, ...]:
    words: list[str] = []
    for path in map(Path, SYSTEM):
        if path.is_symlink() and path.resolve().is_relative_to("/usr"):
            words += ["--symlink", str(path.resolve()), str(path)]
        elif path.exists():
            words += ["--ro-bind", str(path), str(path)]
    return tuple(words)


@functools.cache
def _system_paths() -> dict[str, str]:
    return {path: os.path.realpath(path) for path in SYSTEM}


def _host_mounts(read: tuple[Path, ...], hidden: tuple[Path, ...]) -> list[str]:
    """Outer paths come first, so that a script kept in the home can be shown while the rest of it is covered."""
    mounts: dict[str, list[str]] = {}
    shown = dict(_system_paths())  # each with where it really is
    for path in sorted(map(str, read)):
        covered = any(path.startswith(f"{root}/") for root in shown)
        if not covered or any(path.startswith(f"{secret}/") for secret in hidden):
            # A program that is a link finds its installation only if it stays one.
            real = shown[path] = os.path.realpath(path)
            is_link = os.path.islink(path) and os.path.isfile(path) and Path(real) in read
            mounts[path] = ["--symlink", real, path] if is_link else ["--ro-bind-try", path, path]
    for root, real in shown.items():
        for secret in hidden:
            if f"{secret}/".startswith(f"{real}/") and secret.exists():
                place = root + str(secret)[len(real) :]
                mounts[place] = ["--tmpfs", place] if secret.is_dir() else ["--ro-bind", os.devnull, place]
    # A cover that stayed writable would be memory that no limit counts.
    sealed = [word for place in mounts if mounts[place][0] == "--tmpfs" for word in ("--remount-ro", place)]
    return [*(word for place in sorted(mounts) for word in mounts[place]), *sealed]


def read_switches(folder: Path = Path("/proc/sys")) -> dict[str, str]:
    """The settings by which distributions restrict user namespaces, as far as this kernel has them."""
    paths = {name: folder / name.replace(".", "/") for name in _SWITCHES}
    return {name: path.read_text().strip() for name, path in paths.items() if os.access(path, os.R_OK)}


def advice(switches: Mapping[str, str], program: str) -> str:
    fixes = [
        f"It needs user namespaces, and {name} is {bad}. {fix.format(program=program)}"
        for name, (bad, fix) in _SWITCHES.items()
        if switches.get(name) == bad
    ]
    return " ".join(fixes) or (
        "It needs user namespaces, which no kernel setting here forbids. In a container, have its runtime allow them "
        "and the mounting of /proc. Under systemd, remove RestrictNamespaces from the unit."
    )
