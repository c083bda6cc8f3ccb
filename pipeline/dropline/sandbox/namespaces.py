"""The overlays and the loopback that the commands of one workspace share.

Each command has a sandbox of its own. Two mounts of one overlay would not see each other's writes, and a service would
be out of reach. So both are made once, in namespaces that open descriptors keep alive, and each sandbox enters those.
"""

import os
import shutil
import subprocess
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from dropline.programs import KILLED_CODES
from dropline.util.errors import DroplineError, Killed
from dropline.util.text import one_line

_KINDS = {"user": "user", "mount": "mnt", "net": "net"}  # nsenter's name, and the kernel's
_HOST = ("--unshare-user", "--dev-bind", "/", "/")


class CannotShare(DroplineError):
    """This machine cannot mount an overlay, or start one sandbox inside another."""


def _failure(stderr: bytes, exit_code: int) -> DroplineError:
    return Killed("bwrap") if exit_code in KILLED_CODES else CannotShare(one_line(stderr.decode(errors="replace")))


@dataclass(frozen=True)
class Overlay:
    lower: tuple[Path, ...]
    folder: Path  # takes the writes, and is where the merged view appears

    @property
    def scratch(self) -> Path:
        return self.folder.with_name(f"{self.folder.name}.overlay")


class Held:
    """Namespaces with no process in them. They end with `close`, or with this process."""

    def __init__(self, bwrap: str, outer: Sequence[str], options: Sequence[str], kinds: Sequence[str]) -> None:
        self._nsenter = shutil.which("nsenter") or ""
        if not self._nsenter:
            raise CannotShare("nsenter is not on PATH. Install util-linux.")
        argv = [*outer, bwrap, *_HOST, *options, "--", "/bin/sh", "-c", "echo $$; read -r _"]
        pipe = subprocess.PIPE
        with subprocess.Popen(argv, stdin=pipe, stdout=pipe, stderr=pipe, env={}, cwd="/") as child:
            assert child.stdout
            assert child.stderr
            pid = child.stdout.readline().decode().strip()
            if not pid:
                raise _failure(child.stderr.read(), child.wait())
            self._descriptors = {kind: os.open(f"/proc/{pid}/ns/{_KINDS[kind]}", os.O_RDONLY) for kind in kinds}

    @property
    def entry(self) -> list[str]:
        """The words that start a program in them."""
        options = [f"--{kind}=/proc/{os.getpid()}/fd/{number}" for kind, number in self._descriptors.items()]
        return [self._nsenter, "--preserve-credentials", *options, "--"]

    def require_nesting(self, bwrap: str) -> None:
        argv = [*self.entry, bwrap, "--unshare-all", "--ro-bind", "/", "/", "--proc", "/proc", "/bin/sh", "-c", ":"]
        tried = subprocess.run(argv, capture_output=True, env={}, cwd="/", check=False)
        if tried.returncode:
            self.close()
            raise _failure(tried.stderr, tried.returncode)

    def close(self) -> None:
        while self._descriptors:
            os.close(self._descriptors.popitem()[1])


def mount(bwrap: str, overlays: Sequence[Overlay]) -> Held:
    options = []
    for overlay in overlays:
        overlay.scratch.mkdir(exist_ok=True)
        for lower in overlay.lower:
            options += ["--overlay-src", str(lower)]
        options += ["--overlay", str(overlay.folder), str(overlay.scratch), str(overlay.folder)]
    held = Held(bwrap, (), options, ("user", "mount"))
    held.require_nesting(bwrap)
    return held


@dataclass
class _Open:
    overlays: Held | None = None
    loopback: Held | None = None
    loopback_name: str = ""
    lock: int | None = None  # keeps the layer under the overlays from being evicted

    def close(self) -> None:
        for held in (self.loopback, self.overlays):
            if held:
                held.close()
        if self.lock is not None:
            os.close(self.lock)


class Namespaces:
    """Those that this process holds, by workspace. Any thread may use it."""

    def __init__(self) -> None:
        self._open: dict[Path, _Open] = {}
        self.guard = threading.RLock()

    def has_overlays(self, root: Path) -> bool:
        return root in self._open and self._open[root].overlays is not None

    def add_overlays(self, root: Path, overlays: Held, lock: int) -> None:
        with self.guard:
            self.release(root).close()
            self._open[root] = _Open(overlays, lock=lock)

    def entry(self, bwrap: str, root: Path, loopback: str) -> list[str]:
        """The words that go before a sandbox. A new name gives a new loopback, on which no port is still taken."""
        with self.guard:
            shared = self._open.setdefault(root, _Open())
            mounted = shared.overlays.entry if shared.overlays else []
            if not loopback:
                return mounted
            if not shared.loopback or shared.loopback_name != loopback:
                held = Held(bwrap, mounted, ["--unshare-net"], tuple(_KINDS))
                held.require_nesting(bwrap)
                if shared.loopback:
                    shared.loopback.close()
                shared.loopback, shared.loopback_name = held, loopback
            return shared.loopback.entry

    def release(self, root: Path) -> _Open:
        """The caller closes it."""
        with self.guard:
            return self._open.pop(root, _Open())

    def close(self) -> None:
        for root in list(self._open):
            self.release(root).close()
