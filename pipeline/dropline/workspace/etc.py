"""The part of /etc that a sandbox is shown. The rest holds secrets, which a sandbox started by root could read."""

import functools
import os
import shutil
import stat
from contextlib import suppress
from pathlib import Path

_SHOWN = (
    "alternatives ld.so.cache passwd group nsswitch.conf hosts localtime os-release mime.types protocols services "
    "fonts ssl/certs ssl/cert.pem ssl/openssl.cnf pki/tls/certs pki/ca-trust ca-certificates/extracted "
    "java* python3*/*"
)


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
