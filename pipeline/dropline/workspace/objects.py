"""What the host asks of a bare repository, and makes in it. None of this checks anything out or reaches a remote."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from dropline import limits
from dropline.config.checks import AUTHOR
from dropline.errors import DroplineError
from dropline.scope import SUBMODULE, Touched
from dropline.workspace import git
from dropline.workspace.git import OBJECT_ID
from dropline.workspace.process import Finished


@dataclass(frozen=True)
class Unfetched:
    """The paths of a tree whose content lives elsewhere."""

    submodules: tuple[str, ...] = ()
    lfs: tuple[str, ...] = ()


@dataclass(frozen=True)
class Merge:
    tree: str  # with conflict markers, where there are conflicts
    conflicts: tuple[str, ...]


class Objects:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.objects = path / "objects"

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
