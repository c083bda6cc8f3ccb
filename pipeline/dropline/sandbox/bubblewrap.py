"""The sandbox on Linux: what bubblewrap mounts, the part of /etc that it shows, and why it may not start."""

import functools
import os
import re
import shutil
import stat
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from dropline.config.limits import Limits
from dropline.programs import Wrapper
from dropline.sandbox.base import SandboxPolicy, is_under
from dropline.util.limits import MIB

_SHOWN = (
    "alternatives ld.so.cache passwd group nsswitch.conf hosts localtime os-release mime.types protocols services "
    "fonts ssl/certs ssl/cert.pem ssl/openssl.cnf pki/tls/certs pki/ca-trust ca-certificates/extracted "
    "java* python3*/*"
)
SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/nix/store")
# The kernel's own caps lie above the settings, so that our own count sees a command go over and can say why it ended.
_BACKSTOP = 2
_NOBODY = "65534"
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


class Etc:
    """Each mount slows every command, so the single files are shown together, from a folder of copies."""

    def __init__(self, source: Path, copies: Path) -> None:
        self.copies = copies
        self.links: dict[str, str] = {}
        self.folders: dict[str, str] = {}
        self.files: dict[str, str] = {}
        for path in (path for pattern in _SHOWN.split() for path in sorted(source.glob(pattern)) if path.exists()):
            name = str(path.relative_to(source))
            if path.is_symlink() and path.resolve().is_relative_to("/usr"):
                self.links[name] = str(path.resolve())
            else:
                (self.folders if path.is_dir() else self.files)[name] = str(path)

    def mounts(self, *, together: bool) -> list[str]:
        """No other path can be mounted under /etc when they come `together`, except resolv.conf."""
        if together and self._refresh():
            return ["--ro-bind", str(self.copies), "/etc", *_each("--ro-bind-try", self.folders)]
        return [*_each("--symlink", self.links), *_each("--ro-bind-try", self.files | self.folders)]

    def _refresh(self) -> bool:
        """Done for every command, because the originals change and /tmp gets cleaned."""
        try:
            with suppress(FileExistsError):
                os.mkdir(self.copies, 0o700)
            status = os.lstat(self.copies)
            if status.st_uid != os.geteuid() or status.st_mode & ~stat.S_ISGID != stat.S_IFDIR | 0o700:
                return False  # another user may have put it there
            for name, source in self.files.items():
                if _version(source) != _version(f"{self.copies}/{name}"):
                    os.replace(shutil.copy2(source, self._draft(name)), self.copies / name)
            for name, target in self.links.items():
                if _version(target) != _version(f"{self.copies}/{name}"):
                    os.symlink(target, draft := self._draft(name))
                    os.replace(draft, self.copies / name)
            for name in self.folders:
                if not os.path.isdir(f"{self.copies}/{name}"):
                    os.makedirs(self.copies / name, exist_ok=True)
            if not os.path.exists(f"{self.copies}/resolv.conf"):
                (self.copies / "resolv.conf").touch()
        except OSError:
            return False
        return True

    def _draft(self, name: str) -> Path:
        (self.copies / name).parent.mkdir(parents=True, exist_ok=True)
        return self.copies / f".{os.urandom(6).hex()}"


def _each(option: str, sources: dict[str, str]) -> list[str]:
    return [word for name, source in sources.items() for word in (option, source, f"/etc/{name}")]


def _version(path: str) -> tuple[int, int, int] | None:
    try:
        status = os.stat(path)
    except FileNotFoundError:
        return None
    return status.st_size, status.st_mtime_ns, status.st_mode


@functools.cache
def of_this_host() -> Etc:
    return Etc(Path("/etc"), Path(f"/tmp/dropline-etc-{os.geteuid()}"))


class Bubblewrap:
    name = "bubblewrap"

    def __init__(self, program: str, *, can_size: bool = True) -> None:
        self.program = program
        self.can_size = can_size  # old versions lack --size

    def inside(self, part: str, host: Path) -> str:
        return f"/dropline/{part}"

    def shows(self, path: Path, read: tuple[Path, ...]) -> bool:
        return is_under(path, (*SYSTEM, *read))

    def wrapper(self, policy: SandboxPolicy) -> list[str]:
        # The environment is not cleared here: bubblewrap itself is started with the command's own, so that
        # its first process holds no secret and no value shows in `ps`.
        words = [
            *policy.entry,
            self.program,
            "--unshare-all",
            "--die-with-parent",
            "--cap-drop",
            "ALL",
            "--new-session",
        ]
        words += _system_mounts()
        words += of_this_host().mounts(together=not any(is_under(path, ["/etc"]) for path in policy.read))
        size = ["--size", str(_BACKSTOP * policy.limits.memory_mb * MIB)] if self.can_size else []
        words += ["--proc", "/proc", "--dev", "/dev", *size, "--tmpfs", "/tmp"]
        if os.geteuid() == 0:  # root needs no capability to change the kernel's settings
            words += ["--ro-bind", "/proc/sys", "/proc/sys"]
            if policy.is_unprivileged:
                words += ["--unshare-user", "--uid", _NOBODY, "--gid", _NOBODY]
        if policy.has_shared_loopback:
            words.append("--share-net")
        if policy.network:
            words += ["--share-net", "--ro-bind-try", "/etc/resolv.conf", "/etc/resolv.conf"]
        words += _host_mounts(policy.read, policy.hidden)
        for mount in policy.mounts:
            option = "--bind" if mount.is_writable else "--ro-bind"
            words += [option, str(mount.source), self.inside(mount.name, mount.source)]
        words += ["--remount-ro", "/", "--chdir", "/dropline/repo", "--"]
        return Wrapper(words, policy.limits, preamble=_preamble(policy.limits), in_memory=("/tmp", "/dev"))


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
