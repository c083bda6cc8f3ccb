"""A repository's mirror: the one place where the host's git meets what an agent wrote, and only as objects."""

import hashlib
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from dropline import fs
from dropline.config import Repo, is_local
from dropline.errors import DroplineError
from dropline.home import Home
from dropline.workspace import git
from dropline.workspace.git import OBJECT_ID
from dropline.workspace.objects import Objects
from dropline.workspace.process import Finished

_SETTINGS = """\
[core]
\thooksPath = /dev/null
\tfsync = committed
\tquotePath = false
[gc]
\tauto = 0
\tpackRefs = false
[maintenance]
\tauto = false
[fetch]
\trecurseSubmodules = false
[push]
\tfollowTags = false
\tgpgSign = false
"""
# Old histories hold objects that fsck frowns on, such as a commit with a bad time zone. Those are no damage.
_FROWN = re.compile(r"(error|warning) in \w+ [0-9a-f]+: |notice: ")


class Mirror(Objects):
    def __init__(self, home: Home, name: str, repo: Repo) -> None:
        self.repo = repo
        key = f"{re.sub(r'[^A-Za-z0-9_-]', '_', name)[:40]}-{_digest(repo.url)}"
        super().__init__(home.mirrors / f"{key}.git")
        self._lock = home.locks / f"mirror-{key}.lock"

    def base_branch(self) -> str:
        """The configured base, or else the remote's default branch as it was when first asked."""
        if self.repo.base:
            return self.repo.base
        self._ensure()
        note = self.path / "default-branch"
        with suppress(OSError, ValueError):
            if name := note.read_text():
                return name
        listing = self._ask("--symref", self.repo.url, "HEAD")
        if not (head := re.search(r"^ref: refs/heads/(.+)\tHEAD$", listing, re.MULTILINE)):
            raise self._no_base()
        fs.replace(note, head[1].encode())
        return head[1]

    def known(self, branch: str) -> str | None:
        """The branch's tip at the last fetch."""
        return _ref(self.path / "refs" / "fetched" / _digest(branch))

    def known_base(self) -> str | None:
        with suppress(OSError, ValueError):
            return self.known(self.repo.base or (self.path / "default-branch").read_text())
        return None

    def fetch(self, branch: str) -> str | None:
        """The branch's tip on the remote now, with its objects here. None if the remote has no such branch."""
        if (tip := self.known(branch)) and tip == self._local_tip(branch):
            return tip
        self._ensure()
        with self._locked():
            for stale in (*self.path.glob("*.lock"), *self.path.glob("refs/**/*.lock")):
                stale.unlink()  # left by a git that was killed
            refspec = f"+refs/heads/{branch}:refs/fetched/{_digest(branch)}"
            if not self.known(branch):
                (self.path / "refs" / "fetched" / _digest(branch)).unlink(missing_ok=True)
            fetched = git.remote(self.path, "fetch", "-q", "--update-shallow", "--", self.repo.url, refspec)
            if b"couldn't find remote ref" in fetched.stderr:
                return None
            if not fetched.ok:
                raise git.failure(f"fetching {self.repo.url}", fetched)
            if self.known(branch) != tip:
                tags = git.local(self.path, "for-each-ref", "--format=%(objectname) %(refname)", "refs/tags")
                fs.replace(self.path / "tags", tags.stdout, durable=False)
            return self.known(branch)

    def fetch_base(self) -> str:
        if not (tip := self.fetch(self.base_branch())):
            (self.path / "default-branch").unlink(missing_ok=True)
            raise self._no_base()
        return tip

    def _no_base(self) -> DroplineError:
        branch = f'branch "{self.repo.base}"' if self.repo.base else "default branch"
        return DroplineError(f"{self.repo.url} has no {branch}. Push a first commit, or set `base` in dropline.yaml.")

    def push(self, commit: str, branch: str) -> Finished:
        """Never forced."""
        return git.remote(self.path, "push", "--porcelain", "--", self.repo.url, f"{commit}:refs/heads/{branch}")

    def pin(self, task_id: str, commit: str) -> None:
        """Keep a checked commit from being pruned. Written directly, so that no kill can leave a lock behind."""
        fs.replace(self.path / "refs" / "tickets" / task_id, f"{commit}\n".encode())

    def heal(self) -> bool:
        """Set a damaged mirror aside, so that the next use fetches a new one. Returns whether it was damaged."""
        with self._locked():
            # Workers add commits meanwhile, and fsck takes one that it half sees for damage. Real damage lasts.
            if not self.path.exists() or not (complaints := self._complaints()) or not complaints & self._complaints():
                return False
            self.path.rename(self.path.with_suffix(f".damaged-{os.urandom(3).hex()}"))
        return True

    def _complaints(self) -> set[str]:
        fsck = git.local(self.path, "fsck", "--no-dangling", check=False)
        return set() if fsck.ok else {line for line in fsck.output.splitlines() if not _FROWN.match(line)}

    def _ensure(self) -> None:
        if (self.path / "HEAD").exists():
            return
        with self._locked():
            if (self.path / "HEAD").exists():
                return
            # An empty remote does not tell which hash it uses, so no mirror is made for it yet.
            if not (listing := self._ask(self.repo.url, "HEAD", self.repo.base or "HEAD")):
                raise self._no_base()
            is_sha256 = re.match("[0-9a-f]{64}", listing)
            draft = self.path.with_suffix(".new")
            for leftover in (draft, self.path):
                fs.remove_tree(leftover)
            draft.mkdir(parents=True)
            hashing = f"--object-format={'sha256' if is_sha256 else 'sha1'}"
            git.local(draft, "init", "-q", "--bare", "--template=", hashing, env={"GIT_DEFAULT_REF_FORMAT": "files"})
            with (draft / "config").open("a") as settings:
                settings.write(_SETTINGS)
            fs.sync([draft / "config", draft / "HEAD", draft])
            draft.rename(self.path)

    def _ask(self, *arguments: str) -> str:
        options = [word for word in arguments if word == "--symref"]
        listing = git.remote(None, "ls-remote", *options, "--", *arguments[len(options) :], timeout=120)
        if not listing.ok:
            raise git.failure(f"reaching {self.repo.url}", listing)
        return git.word(listing)

    def _local_tip(self, branch: str) -> str | None:
        """For a remote on this disk, its branch's file tells that nothing is new without starting git."""
        if not is_local(self.repo.url):
            return None
        for git_dir in (f"{self.repo.url}/.git", self.repo.url):
            if os.path.lexists(loose := f"{git_dir}/refs/heads/{branch}"):
                return _ref(Path(loose))
            with suppress(OSError), open(f"{git_dir}/packed-refs", errors="replace") as packed:
                return next((row.split()[0] for row in packed if row.endswith(f" refs/heads/{branch}\n")), None)
        return None

    @contextmanager
    def _locked(self) -> Iterator[None]:
        from filelock import FileLock

        with FileLock(self._lock).acquire(poll_interval=0.01):
            yield


def _ref(path: Path) -> str | None:
    with suppress(OSError, ValueError):
        if OBJECT_ID.fullmatch(value := path.read_text().strip()):
            return value
    return None


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]
