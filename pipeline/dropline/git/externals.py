"""What a tree only points at: its submodules and its Git LFS files. The host fetches them, with its own credentials.

An address is taken only from the remote's base, so no change can send those credentials elsewhere. What is fetched
stays in the mirror, as one pack for each commit of a submodule and each LFS file.
"""

import hashlib
import os
import posixpath
import re
import shutil
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from filelock import FileLock

from dropline import git
from dropline.git import repository
from dropline.git.checkout import Externals, Submodule
from dropline.git.mirror import Mirror
from dropline.git.repository import Repository
from dropline.util import fs
from dropline.util.errors import DroplineError
from dropline.util.text import one_line

_POINTER = re.compile(rb"version https://\S+\n(?:ext-.*\n)*oid sha256:([0-9a-f]{64})\nsize \d+\n")
_POINTER_BYTES = 1024


@dataclass
class Fetcher:
    mirror: Mirror
    lock: Path
    packs: list[Path] = field(default_factory=list)  # that hold all that was found, each without its suffix
    missing: dict[str, str] = field(default_factory=dict)  # why, by path

    @property
    def _folder(self) -> Path:
        return self.mirror.path / "externals"

    def find(self, commits: Repository, tree: str, base_under: Callable[[], str]) -> Externals:
        """Those of `tree`. Whatever cannot be had is noted as `missing`."""
        links, lfs_files = commits.pointers(tree)
        if not links and not lfs_files:
            return Externals()
        base = base_under()
        with FileLock(self.lock).acquire(poll_interval=0.02):
            submodules = self._submodules(self.mirror, base, links, self.mirror.repo.url, "")
            return Externals(tuple(submodules), self._lfs_files(commits, lfs_files, base))

    def _submodules(self, owner: Repository, base: str, links: dict[str, str], url: str, top: str) -> list[Submodule]:
        found = []
        addresses = _addresses(owner, base) if links else {}
        for path, commit in links.items():
            place = posixpath.join(top, path)
            try:
                if path not in addresses:
                    raise DroplineError("the base's .gitmodules has no address for it")
                address = resolve(addresses[path], url)
                inner = self._fetch_commit(address, commit)
            except DroplineError as error:
                self.missing[place] = one_line(str(error), 300)
                continue
            found.append(Submodule(os.fsencode(place), commit))
            found += self._submodules(inner, commit, inner.pointers(commit)[0], address, place)
        return found

    def _fetch_commit(self, url: str, commit: str) -> Repository:
        inner = Repository(self._folder / f"{hashlib.sha256(os.fsencode(url)).hexdigest()[:16]}.git")
        if not inner.path.exists():
            repository.create(inner.path, is_sha256=len(commit) == 64)
        if not inner.has(commit):
            # As git itself has it: a repository on a server may not name a folder of this machine.
            local = "always" if _is_local(self.mirror.repo.url) else "never"
            fetch = ("-c", f"protocol.file.allow={local}", "fetch", "--progress", "--no-tags", "--no-write-fetch-head")
            for stale in inner.path.glob("*.lock"):
                stale.unlink()  # left by a git that was killed
            for wanted in (("--depth=1", "--", url, commit), ("--", url, "+refs/*:refs/all/*")):
                fetched = git.remote(
                    inner.path, *fetch, *wanted, silence=self.mirror.silence, env={"GIT_PROTOCOL_FROM_USER": "0"}
                )
                if fetched.ok or fetched.cut:  # not every server hands out a commit by its id
                    break
            if not fetched.ok:
                raise git.failure(f"fetching {url}", fetched)
            if not inner.has(commit):
                raise DroplineError(f"{url} has no commit {commit[:12]}")
        if not self._add_pack(commit):
            objects = inner.git("rev-list", "--objects", "--no-object-names", "-1", commit).stdout
            self._pack(inner, commit, objects)
        return inner

    def _lfs_files(self, commits: Repository, blobs: dict[str, str], base: str) -> tuple[tuple[bytes, str], ...]:
        sizes = commits.sizes_of(list(blobs.values()))
        small = [path for path, blob in blobs.items() if sizes[blob] < _POINTER_BYTES]
        contents = bytearray()
        commits.read_blobs([blobs[path] for path in small], contents.extend)
        pointers = dict(re.findall(rb"(?m)^([0-9a-f]{40,64})\n" + _POINTER.pattern, contents))
        wanted = {path: pointers[blobs[path].encode()].decode() for path in small if blobs[path].encode() in pointers}
        why = "the base does not have it"
        if not all(self._blob_file(oid).exists() for oid in wanted.values()):
            why = self._fetch_lfs(base, set(wanted.values())) or why
        found = []
        for path, oid in wanted.items():
            if self._blob_file(oid).exists() and self._add_pack(oid):
                found.append((os.fsencode(path), self._blob_file(oid).read_text()))
            else:
                self.missing[path] = why
        return tuple(found)

    def _blob_file(self, oid: str) -> Path:
        return self._folder / oid / "blob"

    def _fetch_lfs(self, base: str, oids: set[str]) -> str:
        """Why it failed, if it did."""
        if not shutil.which("git-lfs"):
            return "git-lfs is not installed (`apt-get install git-lfs`)"
        with tempfile.TemporaryDirectory(dir=self.mirror.path) as name:
            scratch = Repository(Path(name, "lfs.git"))
            repository.create(scratch.path, is_sha256=len(base) == 64)
            (scratch.objects / "info" / "alternates").write_bytes(os.fsencode(f"{self.mirror.objects}\n"))
            scratch.git("update-ref", "HEAD", base)  # for its .lfsconfig
            url = self.mirror.repo.url
            remote = ("-c", f"remote.origin.url={Path(url).as_uri() if url.startswith('/') else url}")
            fetched = git.remote(
                scratch.path,
                *(*remote, "lfs", "fetch", "origin", base),
                silence=self.mirror.silence,
                env={"GIT_LFS_FORCE_PROGRESS": "1"},
            )
            for path in scratch.path.glob("lfs/objects/*/*/*"):
                if path.name in oids and not self._blob_file(path.name).exists():
                    blob = git.word(scratch.git("hash-object", "-w", "--no-filters", str(path)))
                    self._pack(scratch, path.name, git.lines([blob]))
                    fs.replace(self._blob_file(path.name), blob.encode())
        return "" if fetched.ok else one_line(str(git.failure("git lfs fetch", fetched)), 300)

    def _add_pack(self, name: str) -> bool:
        found = [index.with_suffix("") for index in (self._folder / name).glob("pack-*.idx")]
        self.packs += found
        return bool(found)

    def _pack(self, source: Repository, name: str, objects: bytes) -> None:
        (self._folder / name).mkdir(parents=True, exist_ok=True)
        source.git("pack-objects", "-q", str(self._folder / name / "pack"), stdin=objects)
        self._add_pack(name)

    def link_into(self, objects: Path) -> None:
        for pack in set(self.packs):
            (objects / "pack").mkdir(parents=True, exist_ok=True)
            for suffix in (".pack", ".idx"):
                os.link(pack.with_suffix(suffix), objects / "pack" / f"{pack.name}{suffix}")


def _addresses(owner: Repository, commit: str) -> dict[str, str]:
    """By path."""
    listed = owner.git("config", "-z", f"--blob={commit}:.gitmodules", "--list", check=False).stdout
    values = dict(os.fsdecode(row).partition("\n")[::2] for row in listed.split(b"\0"))
    names = [key.removesuffix(".path") for key in values if key.endswith(".path")]
    return {values[f"{name}.path"].rstrip("/"): values[f"{name}.url"] for name in names if f"{name}.url" in values}


def resolve(address: str, owner: str) -> str:
    """An address that starts with a dot is relative to that of the repository which holds it."""
    if not address.startswith(("./", "../")):
        return address
    host, path = re.split(r"(^\w+://[^/]*|^[^/:]+:|^)", owner, maxsplit=1)[1:]
    return host + posixpath.normpath(posixpath.join(path, address))


def _is_local(url: str) -> bool:
    return url.startswith(("/", "file://"))
