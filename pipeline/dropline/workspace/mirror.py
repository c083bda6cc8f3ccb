"""A repository's mirror: the one place where the host's git meets what an agent wrote, and only as objects."""

import hashlib
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from dropline import fs, limits
from dropline.config import Repo, is_local
from dropline.config.checks import AUTHOR
from dropline.errors import DroplineError
from dropline.home import Home
from dropline.scope import SUBMODULE, Touched
from dropline.workspace import git
from dropline.workspace.git import OBJECT_ID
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


@dataclass(frozen=True)
class Unfetched:
    """The paths of a tree whose content lives elsewhere."""

    submodules: tuple[str, ...] = ()
    lfs: tuple[str, ...] = ()


@dataclass(frozen=True)
class Merge:
    tree: str  # with conflict markers, where there are conflicts
    conflicts: tuple[str, ...]


class Mirror:
    def __init__(self, home: Home, name: str, repo: Repo) -> None:
        self.repo = repo
        key = f"{re.sub(r'[^A-Za-z0-9_-]', '_', name)[:40]}-{_digest(repo.url)}"
        self.path = home.mirrors / f"{key}.git"
        self.objects = self.path / "objects"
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

    def has(self, commit: str) -> bool:
        return self.path.exists() and git.local(self.path, "cat-file", "-e", f"{commit}^{{tree}}", check=False).ok

    def contains(self, tip: str, commit: str) -> bool:
        return tip == commit or git.local(self.path, "merge-base", "--is-ancestor", commit, tip, check=False).ok

    def unpack(self, pack: bytes) -> Finished:
        """`--strict` refuses trees that would be dangerous to check out, such as one that holds `.git`."""
        return git.local(self.path, "unpack-objects", "-q", "--strict", stdin=pack, check=False)

    def touched(self, old: str, new: str) -> list[Touched]:
        raw = git.local(
            self.path, "diff-tree", "-r", "--raw", "-z", "--no-renames", "--ignore-submodules=none", old, new
        )
        fields = os.fsdecode(raw.stdout).split("\0")
        rows = zip((field[1:].split() for field in fields[0:-1:2]), fields[1::2], strict=True)
        return [Touched(path, modes[0], modes[1], modes[3]) for modes, path in rows]

    def size_of(self, touched: Sequence[Touched]) -> int:
        blobs = "".join(f"{change.blob}\n" for change in touched).encode()
        sizes = git.word(git.local(self.path, "cat-file", "--batch-check=%(objectsize)", stdin=blobs))
        return sum(int(size) for size in sizes.split("\n") if size.isdigit())

    def unfetched(self, tree: str) -> Unfetched:
        rows = os.fsdecode(git.local(self.path, "ls-tree", "-r", "-z", tree).stdout).split("\0")[:-1]
        modes = {row.partition("\t")[2]: row[:6] for row in rows}
        submodules = tuple(path for path, mode in modes.items() if mode == SUBMODULE)
        return Unfetched(submodules, tuple(self.stored_in_lfs(tree, list(modes))))

    def stored_in_lfs(self, tree: str, paths: Sequence[str]) -> list[str]:
        names = b"".join(os.fsencode(path) + b"\0" for path in paths)
        with self._index_of(tree) as env:
            found = git.local(self.path, "check-attr", "--cached", "--stdin", "-z", "filter", stdin=names, env=env)
        fields = os.fsdecode(found.stdout).split("\0")
        return [path for path, value in zip(fields[0::3], fields[2::3], strict=False) if value == "lfs"]

    def tree_with(self, base: str, changes: Sequence[Touched]) -> str:
        rows = b"".join(os.fsencode(f"{change.new_mode} {change.blob}\t{change.path}\0") for change in changes)
        with self._index_of(base) as env:
            git.local(self.path, "update-index", "--add", "--replace", "-z", "--index-info", stdin=rows, env=env)
            return git.word(git.local(self.path, "write-tree", env=env))

    def count_lines(self, old: str, new: str) -> int | None:
        """Added and removed. None if a binary file changed."""
        rows = git.word(git.local(self.path, "diff-tree", "-r", "--numstat", old, new)).split("\n")
        counts = [count for row in rows for count in row.split("\t")[:2]]
        return sum(map(int, counts)) if all(map(str.isdigit, counts)) else None

    def with_markers(self, tree: str, paths: Sequence[bytes], sides: Sequence[str]) -> list[str]:
        """Those of the paths that still hold the marks of a conflict between these commits."""
        literal = [f":(literal){os.fsdecode(path)}" for path in paths]
        marks = "^(<{7}|>{7}) (" + "|".join(sides) + ")"
        found = git.local(self.path, "grep", "-lE", marks, tree, "--", *literal, check=False)
        return [row.partition(":")[2] for row in git.word(found).splitlines()]

    def diff(self, old: str, new: str) -> Finished:
        """A summary, a blank line, and the patch. `cut` is set if it is longer than the limit."""
        options = ("-r", "-M", "--stat=110", "--stat-count=100", "--summary", "-p", "--no-ext-diff", "--no-textconv")
        diff = git.local(self.path, "diff-tree", *options, old, new, most=limits.DIFF_BYTES, check=False)
        if not diff.ok and diff.cut != "output":
            raise git.failure("git diff-tree", diff)
        return diff

    def changed_lines(self, old: str, new: str) -> bytes:
        """A patch with no context, in which binary files are spelled out too."""
        return git.local(self.path, "diff-tree", "-r", "--text", "-U0", old, new, most=3 * limits.CHANGE_BYTES).stdout

    def commit(self, tree: str, parents: Sequence[str], message: str, author: str) -> str:
        who = AUTHOR.fullmatch(author)
        assert who, "checked with the configuration"
        env = {
            f"GIT_{role}_{part}": who[n] for role in ("AUTHOR", "COMMITTER") for n, part in ((1, "NAME"), (2, "EMAIL"))
        }
        options = [option for parent in parents for option in ("-p", parent)]
        return git.word(git.local(self.path, "commit-tree", tree, *options, stdin=message.encode(), env=env))

    def merge(self, ours: str, theirs: str) -> Merge:
        merged = git.local(
            self.path, "merge-tree", "--write-tree", "--name-only", "-z", "--no-messages", ours, theirs, check=False
        )
        tree, *conflicts = os.fsdecode(merged.stdout).split("\0")
        if not OBJECT_ID.fullmatch(tree):
            raise DroplineError(
                f"{git.failure('git merge-tree', merged)}\nMerging needs git 2.38 and a shared history."
            )
        unnamed = ["(a folder)"] if merged.exit_code else []
        return Merge(tree, tuple(filter(None, conflicts)) or tuple(unnamed))

    def pin(self, task_id: str, commit: str) -> None:
        """Keep a checked commit from being pruned. Written directly, so that no kill can leave a lock behind."""
        fs.replace(self.path / "refs" / "tickets" / task_id, f"{commit}\n".encode())

    def heal(self) -> bool:
        """Set a damaged mirror aside, so that the next use fetches a new one. Returns whether it was damaged."""
        with self._locked():
            if not self.path.exists():
                return False
            fsck = git.local(self.path, "fsck", "--no-dangling", check=False)
            if fsck.ok or all(map(_FROWN.match, fsck.output.splitlines())):
                return False
            self.path.rename(self.path.with_suffix(f".damaged-{os.urandom(3).hex()}"))
        return True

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
    def _index_of(self, tree: str) -> Iterator[dict[str, str]]:
        """The environment for an index that holds this tree, and is thrown away."""
        index = self.path / f"index-{os.getpid()}"
        env = {"GIT_INDEX_FILE": str(index)}
        try:
            git.local(self.path, "read-tree", tree, env=env)
            yield env
        finally:
            index.unlink(missing_ok=True)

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
