"""A cache of a remote's branches and tags. It holds nothing that the remote has not had, so it can be deleted."""

import hashlib
import os
import re
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

import msgspec
from filelock import FileLock
from msgspec.structs import replace

from dropline import git
from dropline.config import Repo
from dropline.git import checkout, pruning, repository
from dropline.git.repository import Repository
from dropline.home import Home
from dropline.util import fs
from dropline.util.errors import DroplineError, suggest
from dropline.util.text import one_line

# With `unpackLimit`, even a small fetch reports its progress.
_SETTINGS = """\
[fetch]
\trecurseSubmodules = false
\tunpackLimit = 1
"""
MOVED_ADVICE = "If the repository was renamed or moved, put its new `url` in dropline.yaml."
_REFSPECS = ("+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*")
_HEADS = "refs/heads/"
_HURRIED_SECONDS = 15  # of silence, while a worker's slot is held and an earlier fetch could serve
_SKIP_SECONDS = 60  # for which workers leave a silent remote alone
# Old histories hold objects that fsck warns of, such as a commit with a bad time zone. Those are no damage.
_FSCK_WARNING = re.compile(r"(error|warning) in \w+ [0-9a-f]+: |notice: ")
_NOT_FOUND = re.compile(r"(?i)does not appear to be a git repository|repository\b.* not (be )?found|could not be found")


class Unreachable(git.GitError):
    """The fault is the remote's or the network's, and not the mirror's."""


class NotFound(Unreachable):
    """The server answers, and has no repository at this URL."""


class NoBase(DroplineError):
    """The remote is empty, or lacks the branch that work starts from."""


class Refs(msgspec.Struct, frozen=True):
    """The remote, as it was when it was last asked."""

    url: str  # a digest, since a URL may hold a password
    base: str  # a task's own branch, the configured one, or else the remote's default
    ids: dict[str, str]  # of each branch and tag, by its full name

    def tip(self, branch: str) -> str | None:
        return self.ids.get(_HEADS + branch)

    @property
    def base_tip(self) -> str:
        return self.ids[_HEADS + self.base]

    @property
    def branches(self) -> list[str]:
        return [name.removeprefix(_HEADS) for name in self.ids if name.startswith(_HEADS)]

    @property
    def tips(self) -> list[str]:
        return [tip for name, tip in self.ids.items() if name.startswith(_HEADS)]

    @property
    def digest(self) -> str:
        return _digest(repr(sorted(self.ids.items())))


class Mirror(Repository):
    def __init__(self, home: Home, name: str, repo: Repo, silence: float = git.SILENCE_SECONDS) -> None:
        key = quote(name, safe="")
        super().__init__(home.mirrors / f"{key}.git")
        self.removed = self.path / pruning.REMOVED
        self._fetching = self.path / "fetching"  # lists the base's earlier tips, until a fetch has ended well
        self._home = home
        self.repo = repo
        self.silence = min(max(silence, 5), git.SILENCE_SECONDS)
        self._lock = home.locks / f"mirror-{key}.lock"
        self._repacking = home.locks / f"mirror-{key}.repack"
        self._was_silent = home.locks / f"mirror-{key}.silent"
        self._task_base = ""

    def use_base(self, branch: str) -> None:
        """Answer with a task's own base, if it has one. What is stored, and so what other tasks see, stays the same."""
        self._task_base = branch

    def known(self) -> Refs | None:
        """From the last fetch, unless the repository's `url` or `base` has changed since."""
        refs = self._stored()
        if refs and self._task_base:
            return replace(refs, base=self._task_base) if refs.tip(self._task_base) else None
        return refs

    def _stored(self) -> Refs | None:
        refs = fs.load_json(self.path / "refs.json", Refs, ignoring=OSError)
        if refs and refs.url == _digest(self.repo.url) and self.repo.base in (None, refs.base):
            return refs
        return None

    def known_base(self) -> str | None:
        refs = self.known()
        return refs.base_tip if refs else None

    def base_branch(self) -> str:
        return self._task_base or self.repo.base or (self.known() or self.fetch()).base

    def fetch_base(self) -> str:
        return self.fetch().base_tip

    def fetch(self, *, in_a_hurry: bool = False) -> Refs:
        """The remote as it is now, with its objects here. A caller in a hurry gives up early on a silent one."""
        refs = self._fetch(in_a_hurry)
        if self._task_base and not refs.tip(self._task_base):
            hint = suggest(self._task_base, refs.branches)
            raise NoBase(f'{self.repo.url} has no branch "{self._task_base}", which is this task\'s `base`. {hint}')
        return replace(refs, base=self._task_base or refs.base)

    def fetch_or_known(self, on_outage: Callable[[str], object] = lambda cause: None) -> Refs:
        """For work that can start while the remote is away: the base as last fetched will do."""
        try:
            return self.fetch(in_a_hurry=True)
        except Unreachable as error:
            if not (known := self.known()):
                raise
            on_outage(str(error))
            return known

    def _fetch(self, in_a_hurry: bool) -> Refs:
        silence = self.silence
        if in_a_hurry and not self._may_probe():
            raise Unreachable(f"reaching {self.repo.url} failed: it was silent a moment ago")
        if in_a_hurry and self.known():
            silence = min(silence, _HURRIED_SECONDS)
        refs = self._list(silence)
        if self._is_up_to_date(refs):
            return refs
        with FileLock(self._lock).acquire(poll_interval=0.01):
            if self._is_up_to_date(refs):
                return refs
            try:
                return self._download(refs, silence)
            except git.GitError:
                if _age(self._was_silent) < silence or not self._discard_if_damaged():
                    raise
                return self._download(refs, silence)

    def _is_up_to_date(self, refs: Refs) -> bool:
        return refs == self._stored() and not self._fetching.exists()

    def _may_probe(self) -> bool:
        """After a silence, one caller a minute finds out whether it lasts, and the others do not wait with it."""
        if not self._was_silent.exists():
            return True
        with FileLock(self._was_silent.with_suffix(".probe")).acquire(poll_interval=0.01):
            if _age(self._was_silent) < _SKIP_SECONDS:
                return False
            with suppress(FileNotFoundError):
                os.utime(self._was_silent)
            return True

    def _list(self, silence: float) -> Refs:
        # Only the whole list names the default branch. On a forge it has every pull request too.
        options = ("--heads", "--tags") if self.repo.base else ("--symref",)
        listing = self._reach("reaching", None, silence, "ls-remote", *options, "--", self.repo.url)
        default = re.search(r"(?m)^ref: refs/heads/(.+)\tHEAD$", listing)
        return self._refs_in(listing, self.repo.base or (default[1] if default else ""))

    def _download(self, listed: Refs, silence: float) -> Refs:
        self.create(is_sha256=len(listed.base_tip) == 64)
        for pattern in ("*.lock", "refs/**/*.lock", "objects/pack/*.keep"):
            for stale in self.path.glob(pattern):
                stale.unlink()  # left by a git that was killed
        before = fs.load_json(self.path / "refs.json", Refs, ignoring=OSError)
        was_cut_short = self._fetching.exists()
        old_base = before.tip(listed.base) if before and before.url == listed.url else None
        fs.append_lines(self._fetching, git.lines([old_base or "none"]))
        options = ("--progress", "--prune", "--update-shallow", "--no-write-fetch-head")
        self._reach("fetching", self.path, silence, "fetch", *options, "--", self.repo.url, *_REFSPECS)
        old_tips = set(before.ids.values()) if before else set()
        removed = pruning.unreachable(self) if was_cut_short else pruning.removed_with(self, old_tips)
        refs = self.note_refs(listed.base)  # before pruning, so that no new checkout names what is about to go
        if removed or was_cut_short:
            self._prune(removed, is_from_base=not set(self._fetching.read_text().split()).isdisjoint(removed))
        self._fetching.unlink()
        return refs

    def _prune(self, objects: list[str], *, is_from_base: bool) -> None:
        """What was purged from the base is kept for no ticket but those that are under way on it."""
        with FileLock(self._repacking).acquire(poll_interval=0.01):
            borrowers = pruning.borrowers(self, self._home.workspaces, objects)
            for root in borrowers:
                pruning.lend(self, objects, root / checkout.OWN)
            if is_from_base:
                for folder in pruning.tickets_under_way(self, self._home.workspaces, self._home.commits, borrowers):
                    pruning.lend(self, objects, folder)
                pruning.expire(self, days=0)
            else:
                pruning.set_aside(self, objects)
            fs.replace(self.path / pruning.STAMP, pruning.new_stamp(), durable=False)
            pruning.prune(self, objects)

    def repack(self) -> None:
        """Each fetch adds a pack. The grace period protects a fetch that is under way."""
        with FileLock(self._repacking).acquire(poll_interval=0.01):
            self.git("gc", "--quiet", f"--prune={pruning.GRACE_DAYS}.days.ago", check=False)
            pruning.expire(self, days=pruning.GRACE_DAYS)

    def _reach(self, doing: str, git_dir: Path | None, silence: float, *arguments: str) -> str:
        finished = git.remote(git_dir, *arguments, silence=silence)
        if finished.cut == "silence":
            fs.replace(self._was_silent, b"", durable=False)
        else:
            self._was_silent.unlink(missing_ok=True)
        if not finished.ok:
            kind = NotFound if _NOT_FOUND.search(git.complaint(finished)) else Unreachable
            raise git.failure(f"{doing} {self.repo.url}", finished, kind)
        return git.word(finished)

    def create(self, *, is_sha256: bool) -> None:
        """Unless it exists, and uses the same hash."""
        try:
            if (b"sha256" in (self.path / "config").read_bytes()) == is_sha256:
                return
        except (FileNotFoundError, NotADirectoryError):
            pass
        fs.remove_tree(self.path)
        repository.create(self.path, is_sha256=is_sha256, settings=_SETTINGS)
        self.removed.mkdir(exist_ok=True)
        fs.write(self.path / pruning.STAMP, pruning.new_stamp())

    def note_refs(self, base: str) -> Refs:
        """Write down the refs that are here now, for `known` and as a clone would name them."""
        refs = self._refs_in(git.word(self.git("for-each-ref", "--format=%(objectname)%09%(refname)")), base)
        rows = [f"{refs.base_tip} refs/remotes/origin/HEAD"]
        # The base comes first, since another machine is sent only the start of a very long list.
        for name in sorted(refs.ids, key=lambda name: name != _HEADS + base):
            rows.append(f"{refs.ids[name]} {re.sub(f'^{_HEADS}', 'refs/remotes/origin/', name)}")
        fs.replace(self.path / checkout.REFS, git.lines(rows), durable=False)
        fs.replace(self.path / "refs.json", msgspec.json.encode(refs), durable=False)
        return refs

    def _refs_in(self, listing: str, base: str) -> Refs:
        rows = re.findall(r"(?m)^([0-9a-f]+)\t(refs/(?:heads|tags)/[^^\n]+)$", listing)
        refs = Refs(_digest(self.repo.url), base, {name: tip for tip, name in rows})
        if refs.tip(base):
            return refs
        missing = f'branch "{base}"' if base else "default branch"
        if not refs.branches:
            raise NoBase(f"{self.repo.url} is empty, and has no {missing}. Push a first commit.")
        raise NoBase(
            f"{self.repo.url} has no {missing}. "
            f"Push one, or set `base` in dropline.yaml to one that it has: {one_line(', '.join(refs.branches))}"
        )

    def heal(self) -> bool:
        """Set a damaged mirror aside, so that the next fetch makes a new one. Returns whether it is gone."""
        with FileLock(self._lock).acquire(poll_interval=0.01):
            return not self.path.exists() or self._discard_if_damaged()

    def _discard_if_damaged(self) -> bool:
        fsck = self.git("fsck", "--no-dangling", check=False)
        if fsck.ok or all(map(_FSCK_WARNING.match, fsck.output.splitlines())):
            return False
        # Not deleted yet, since running agents have it mounted.
        self.path.rename(self.path.with_suffix(f".damaged-{os.urandom(3).hex()}"))
        return True


def _age(path: Path) -> float:
    try:
        return abs(time.time() - path.stat().st_mtime)
    except FileNotFoundError:
        return float("inf")


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()[:12]
