"""What the far side keeps for one home: objects that it was sent, and workspaces. All of it can be deleted."""

import fcntl
import os
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from dropline import git, programs
from dropline.machines import messages as m
from dropline.machines.link import Channel
from dropline.util import fs
from dropline.util.errors import Transient

_HANDOVER_SECONDS = 30
_UNUSED_SECONDS = 30 * 86400
_MOST_PACKS = 50
_MOST_OFFERED = 1000


class Cache:
    """The objects of one mirror. `whole` lists those that are here with all that they refer to."""

    def __init__(self, state: Path, name: str) -> None:
        self.path = state / "caches" / name
        self.objects = self.path / "objects"

    def ids(self) -> list[str]:
        with suppress(OSError, ValueError):
            return list(filter(git.OBJECT_ID.fullmatch, (self.path / "whole").read_text().split()))
        return []

    def update(self, channel: Channel, request: m.Objects) -> None:
        with _locked(self.path.with_suffix(".lock")):
            if not self.ids() or (request.is_doubted and self._is_damaged(request.wanted[:1])):
                self._make(is_sha256=len(request.wanted[0]) == 64)
            known = self.ids()
            lacking = set(request.wanted).difference(known)
            m.send(channel, m.Ids(list({*known[-_MOST_OFFERED:], *request.wanted} - lacking)))
            if lacking:
                self._take_pack(channel)
                fs.append_lines(self.path / "whole", "".join(f"{name}\n" for name in lacking).encode())
            for name, data in request.files.items():
                fs.replace(self.path / name, data, durable=False)
            if len(list(self.objects.glob("pack/*.pack"))) > _MOST_PACKS:
                git.local(self.path, "repack", "-q", "-a", "-d", "--keep-unreachable", "--no-write-bitmap-index")
            os.utime(self.path)

    def _is_damaged(self, wanted: Sequence[str]) -> bool:
        """Other tickets may be using it, so it is not thrown away on a guess."""
        return not git.local(self.path, "fsck", "--no-dangling", *wanted, check=False).ok

    def _make(self, *, is_sha256: bool) -> None:
        fs.remove_tree(self.path)
        self.path.mkdir()
        git.local(self.path, "init", "-q", "--bare", "--template=", f"--object-format=sha{256 if is_sha256 else 1}")

    def _take_pack(self, channel: Channel) -> None:
        with tempfile.TemporaryFile(dir=self.path) as pack:
            if not m.pour_out(channel, pack.fileno()):
                raise Transient("the pack was cut short")
            os.lseek(pack.fileno(), 0, os.SEEK_SET)
            env = {**git.ISOLATED, "GIT_DIR": str(self.path)}
            argv = [git.program(), "index-pack", "--stdin"]
            if not (indexed := programs.run(argv, env=env, cwd="/", stdin=pack.fileno(), timeout=1800, apart=True)).ok:
                raise git.failure("git index-pack", indexed)


class Lease:
    """One link at a time has a workspace. The newest wins, as the home has given up on any older one."""

    def __init__(self, state: Path, name: str) -> None:
        self._path, self._token = state / "leases" / name, os.urandom(8).hex().encode()
        fs.write(self._path, self._token)
        self._held = os.open(self._path, os.O_RDONLY)  # until this process ends
        deadline = time.monotonic() + _HANDOVER_SECONDS
        while not _try_lock(self._held):
            if time.monotonic() > deadline:
                raise Transient("the processes of an earlier attempt have not ended yet")
            time.sleep(0.02)

    def is_wanted_by_another(self) -> bool:
        return os.pread(self._held, 64, 0) != self._token


def sweep(state: Path, wanted: Sequence[str]) -> None:
    """Remove the workspaces that the home has let go of, and what no home has used for a month."""
    os.utime(state)
    for name in {path.name for kind in ("workspaces", "leases") for path in state.glob(f"{kind}/*")} - set(wanted):
        lease = state / "leases" / name
        lease.parent.mkdir(exist_ok=True)
        with suppress(OSError), lease.open("ab") as held:
            if _try_lock(held.fileno()):
                fs.remove_tree(state / "workspaces" / name)
                if _is_unused(lease, 3600):  # a link that is just taking it has written to it
                    lease.unlink()
    for path in (*state.glob("caches/*.git"), *state.parent.iterdir()):
        if _is_unused(path, _UNUSED_SECONDS):
            fs.remove_tree(path)


def _is_unused(path: Path, seconds: float) -> bool:
    with suppress(OSError):
        return path.stat().st_mtime < time.time() - seconds
    return False


def _try_lock(descriptor: int) -> bool:
    with suppress(BlockingIOError):
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield
