"""What the host asks of a bare repository, and makes in it. None of this checks anything out or reaches a remote."""

import json
import os
import re
import threading
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from dropline import git
from dropline.git import OBJECT_ID
from dropline.programs import Finished, Sink
from dropline.scope import SUBMODULE, Touched
from dropline.util import limits
from dropline.util.text import one_line

# A larger file is streamed, and shown as binary. Git would otherwise hold it in memory several times.
_BIG_FILE_BYTES = 16 * limits.MIB
SETTINGS = f"""\
[core]
\thooksPath = /dev/null
\tfsync = committed
\tquotePath = false
\tbigFileThreshold = {_BIG_FILE_BYTES}
\tpackedGitWindowSize = 16m
\tpackedGitLimit = 64m
[gc]
\tauto = 0
[maintenance]
\tauto = false
"""
_RECENT = 8  # commits that show a repository's style
_SCRATCH_AUTHOR = "Dropline <dropline@localhost>"
_MARKER = r"^(<{7}|>{7}) [0-9a-f]{40}"  # git labels each side of a conflict with its commit
_LABEL = re.compile(rb"(?m)^(<{7}|>{7}) [0-9a-f]{40,64}")
_MOVED_ASIDE = re.compile(r"~[0-9a-f]{40,64}$")  # how git renames a file that a folder is in the way of


@dataclass(frozen=True)
class Merge:
    tree: str  # with conflict markers, where a conflict can have them
    conflicts: tuple[str, ...] = ()


class Repository:
    def __init__(self, path: Path, env: Mapping[str, str] | None = None) -> None:
        self.path = path
        self.objects = path / "objects"
        self.env = dict(env or {})

    def git(
        self,
        *arguments: str,
        stdin: bytes | int = b"",
        env: Mapping[str, str] | None = None,
        most: int = 4 * limits.OUTPUT_BYTES,
        on_stdout: Sink | None = None,
        check: bool = True,
    ) -> Finished:
        env = {**self.env, **(env or {})}
        return git.local(self.path, *arguments, stdin=stdin, env=env, most=most, on_stdout=on_stdout, check=check)

    def borrowing(self, objects: Path) -> "Repository":
        """The same repository, which can also read this object folder."""
        quoted = json.dumps(str(objects), ensure_ascii=False)  # or a colon would split it
        return Repository(self.path, {**self.env, "GIT_ALTERNATE_OBJECT_DIRECTORIES": quoted})

    def has(self, commit: str) -> bool:
        return self.path.exists() and self.git("cat-file", "-e", f"{commit}^{{tree}}", check=False).ok

    def contains(self, tip: str, commit: str) -> bool:
        return tip == commit or self.git("merge-base", "--is-ancestor", commit, tip, check=False).ok

    def commits_between(self, tips: Sequence[str], head: str) -> list[str]:
        """The commits of `head` that none of the `tips` has, newest first."""
        revisions = [head, *(f"^{tip}" for tip in tips)]
        return git.word(self.git("rev-list", "--topo-order", "--stdin", stdin=git.lines(revisions))).split()

    def touched(self, old: str, new: str, *, with_folders: bool = False) -> list[Touched]:
        if old == new:
            return []
        raw = self.git(
            "diff-tree",
            "-t" if with_folders else "-r",
            "--raw",
            "-z",
            "--no-renames",
            "--ignore-submodules=none",
            old,
            new,
        )
        fields = os.fsdecode(raw.stdout).split("\0")
        touched = []
        for entry, path in zip(fields[0:-1:2], fields[1::2], strict=True):
            old_mode, new_mode, old_blob, blob, _ = entry[1:].split()
            touched.append(Touched(path, old_mode, new_mode, blob, old_blob))
        return touched

    def sizes_of(self, blobs: list[str]) -> dict[str, int]:
        """In bytes, by id. One that is not here is left out."""
        rows = git.word(self.git("cat-file", "--batch-check=%(objectname) %(objectsize)", stdin=git.lines(blobs)))
        return {blob: int(size) for blob, size in re.findall(r"(?m)^(\w+) (\d+)$", rows)}

    def size_of(self, touched: Sequence[Touched]) -> int:
        sizes = self.sizes_of([change.blob for change in touched])
        return sum(sizes.get(change.blob, 0) for change in touched)

    def read_blobs(self, blobs: list[str], sink: Sink) -> None:
        """Stream them one after another, each below a line with its id."""
        if blobs:
            self.git("cat-file", "--batch=%(objectname)", stdin=git.lines(blobs), on_stdout=sink, most=1 << 60)

    def pointers(self, tree: str) -> tuple[dict[str, str], dict[str, str]]:
        """The submodules and the Git LFS files of a tree, whose content lives elsewhere. Each path has its id."""
        rows = [
            row.partition("\t") for row in os.fsdecode(self.git("ls-tree", "-r", "-z", tree).stdout).split("\0")[:-1]
        ]
        ids = {path: entry.split()[2] for entry, _, path in rows}
        submodules = {path: ids[path] for entry, _, path in rows if entry.startswith(SUBMODULE)}
        if not any(path.endswith(".gitattributes") for path in ids):
            return submodules, {}
        filters = self.filters_of([tree], [path for entry, _, path in rows if entry.startswith("100")])
        return submodules, {path: ids[path] for path, name in filters.items() if name == "lfs"}

    def filters_of(self, trees: Sequence[str], paths: Sequence[str]) -> dict[str, str]:
        """The paths that the attributes of any of these trees send through a filter, each with the filter's name."""
        folders = {folder for path in paths for folder in PurePosixPath(path).parents}
        names = b"".join(os.fsencode(path) + b"\0" for path in paths)
        filters = {}
        for tree in self._with_attributes(trees, folders):
            with self._index_of(tree) as env:
                found = self.git("check-attr", "--cached", "--stdin", "-z", "filter", stdin=names, env=env)
            fields = os.fsdecode(found.stdout).split("\0")
            for path, value in zip(fields[0::3], fields[2::3], strict=False):
                if value not in ("unspecified", "unset", "set"):
                    filters[path] = value
        return filters

    def _with_attributes(self, trees: Sequence[str], folders: Collection[PurePosixPath]) -> list[str]:
        """Reading a whole tree into an index is slow, and most have no attributes."""
        if any("\n" in str(folder) for folder in folders):  # such a name cannot be asked about
            return list(trees)
        asked = [f"{tree}:{folder / '.gitattributes'}\n" for tree in trees for folder in folders]
        found = self.git("cat-file", "--batch-check=found", stdin=os.fsencode("".join(asked)))
        return list(trees) if b"found" in found.stdout.split(b"\n") else []

    def tree_with(self, base: str, changes: Sequence[Touched]) -> str:
        # Deletions first, so that a file can take the place of a folder.
        ordered = sorted(changes, key=lambda change: not change.is_deletion)
        rows = b"".join(os.fsencode(f"{change.new_mode} {change.blob}\t{change.path}\0") for change in ordered)
        with self._index_of(base) as env:
            self.git("update-index", "--add", "--replace", "-z", "--index-info", stdin=rows, env=env)
            return git.word(self.git("write-tree", env=env))

    def count_lines(self, old: str, new: str) -> int | None:
        """Added and removed. None if a binary file changed."""
        rows = git.word(self.git("diff-tree", "-r", "--numstat", old, new)).split("\n")
        counts = [count for row in rows for count in row.split("\t")[:2]]
        return sum(map(int, counts)) if all(map(str.isdigit, counts)) else None

    def with_markers(self, old: str, new: str, marker: str = _MARKER) -> list[str]:
        """The files that have conflict markers in `new`, and did not have those in `old`."""
        changed = self.git("diff-tree", "-r", "-z", "--name-only", "--diff-filter=d", f"-G{marker}", old, new)
        paths = [f":(literal){path}" for path in os.fsdecode(changed.stdout).split("\0")[:-1]]
        if not paths:
            return []
        found = self.git("grep", "-zlE", marker, new, "--", *paths, check=False)
        return [row.partition(":")[2] for row in os.fsdecode(found.stdout).split("\0")[:-1]]

    def diff(self, old: str, new: str) -> Finished:
        """A summary, a blank line, and the patch. `cut` is set if it is longer than the limit."""
        options = ("-r", "-M", "--stat=110", "--stat-count=100", "--summary", "-p", "--no-ext-diff", "--no-textconv")
        diff = self.git("diff-tree", *options, old, new, most=limits.DIFF_BYTES, check=False)
        if not diff.ok and diff.cut != "output":
            raise git.failure("git diff-tree", diff)
        return diff

    def patch(self, old: str, new: str) -> bytes:
        """Whole, as `git apply` takes it."""
        options = ("-r", "-M", "-p", "--binary", "--no-ext-diff", "--no-textconv")
        return self.git("diff-tree", *options, old, new, most=4 * limits.CHANGE_BYTES).stdout

    def describe(self, commit: str) -> str:
        return one_line(git.word(self.git("log", "-1", "--abbrev=12", "--format=%h %an: %s", commit)), 200)

    def recent_subjects(self, tip: str) -> tuple[str, ...]:
        found = self.git("log", "--no-merges", f"-{_RECENT}", "--format=%s", tip, check=False)
        return tuple(one_line(subject, 100) for subject in git.word(found).splitlines())

    def conflicts_with(self, commit: str, other: str, objects: Path) -> tuple[str, ...]:
        """`objects` is the folder that has the other commit.

        A big file that both have changed counts as a conflict. To try its merge, git would need six times its size.
        """
        borrowing = self.borrowing(objects)
        if big := borrowing._big_files_changed_by_both(commit, other):
            other = borrowing.commit(borrowing.tree_with(other, big), [other], "With the same big files\n")
        return tuple(sorted({*borrowing.merge(commit, other).conflicts, *(change.path for change in big)}))

    def _big_files_changed_by_both(self, ours: str, theirs: str) -> list[Touched]:
        """The changes that would give `theirs` our versions."""
        big = self._big_among(self.touched(theirs, ours))
        fork = git.word(self.git("merge-base", ours, theirs, check=False)) if big else ""
        for side in (ours, theirs) if fork else ():
            changed = {change.path for change in self.touched(fork, side)}
            big = [change for change in big if change.path in changed]
        return big

    def _big_among(self, changes: Sequence[Touched]) -> list[Touched]:
        """Those that are files on both sides, and big on either."""
        files = [change for change in changes if change.old_mode[:3] == change.new_mode[:3] == "100"]
        if not files:
            return []
        sizes = self.sizes_of([blob for change in files for blob in (change.old_blob, change.blob)])
        big = {blob for blob, size in sizes.items() if size > _BIG_FILE_BYTES}
        return [change for change in files if big & {change.old_blob, change.blob}]

    def commit(self, tree: str, parents: Sequence[str], message: str, author: str = _SCRATCH_AUTHOR) -> str:
        options = [option for parent in parents for option in ("-p", parent)]
        return git.word(
            self.git("commit-tree", f"{tree}^{{tree}}", *options, stdin=message.encode(), env=git.identity(author))
        )

    def merge(self, ours: str, theirs: str) -> Merge:
        """As `git merge` would, from the history that the two commits share."""
        options = ("--write-tree", "--name-only", "-z", "--no-messages", "--allow-unrelated-histories")
        merged = self.git("merge-tree", *options, ours, theirs, check=False)
        tree, *conflicts = os.fsdecode(merged.stdout).split("\0")
        if not OBJECT_ID.fullmatch(tree):
            raise git.failure("merging, which needs git 2.38,", merged)
        conflicts = list(filter(None, conflicts))
        if merged.exit_code and not conflicts:
            conflicts = ["(a folder)"]
        return Merge(tree, tuple(conflicts))

    def replay(self, old: str, new: str, onto: str) -> Merge:
        """Apply the difference between two trees to a third, whatever history they share."""
        if old == onto:
            return Merge(git.word(self.git("rev-parse", f"{new}^{{tree}}")))
        try:
            return self._merge_trees(old, new, onto)
        except git.GitError:
            # The rest of `old` went with a rewritten history. Only the files that differ were kept.
            changes = self.touched(old, new)
            before = self.tree_with(onto, [change.reversed for change in changes])
            return self._merge_trees(before, self.tree_with(before, changes), onto)

    def as_reviewed(self, base: str, commit: str, new_base: str) -> str:
        """The tree of an earlier change on a newer base, to compare with. Its conflict markers are in words."""
        merge = self.replay(base, commit, new_base)
        labels = {b"<": b"the change as it was reviewed", b">": b"the newer base"}
        marked = set(self.with_markers(new_base, merge.tree)) if merge.conflicts else set()
        changes = []
        for change in self.touched(new_base, merge.tree) if marked else ():
            if change.path in marked:
                text = self.git("cat-file", "blob", change.blob, most=4 * limits.CHANGE_BYTES).stdout
                text = _LABEL.sub(lambda found: b"%s %s" % (found[1], labels[found[1][:1]]), text)
                changes.append(replace(change, blob=git.word(self.git("hash-object", "-w", "--stdin", stdin=text))))
        return self.tree_with(merge.tree, changes) if changes else merge.tree

    def _merge_trees(self, base: str, ours: str, theirs: str) -> Merge:
        root = self.commit(base, [], "Base\n")
        return self.merge(self.commit(ours, [root], "Ours\n"), self.commit(theirs, [root], "Theirs\n"))

    def give_way(self, merge: Merge, ours: str, theirs: str) -> tuple[Merge, list[Touched]]:
        """Settle each conflict that has no markers in favour of `theirs`, since nobody would notice it in the tree.

        Returns the merge with the other conflicts, and the changes that would bring our versions back.
        """
        if not merge.conflicts:
            return merge, []
        marked = set(self.with_markers(theirs, merge.tree))
        unmarked = {path for path in merge.conflicts if path not in marked}
        unmarked |= {_MOVED_ASIDE.sub("", path) for path in unmarked}

        def concerned(old: str, new: str) -> list[Touched]:
            folders = tuple(f"{path}/" for path in unmarked)
            return [change for change in self.touched(old, new) if f"{change.path}/".startswith(folders)]

        tree = self.tree_with(merge.tree, concerned(merge.tree, theirs))
        return Merge(tree, tuple(path for path in merge.conflicts if path in marked)), concerned(tree, ours)

    @contextmanager
    def _index_of(self, tree: str) -> Iterator[dict[str, str]]:
        """The environment for an index that holds this tree, and is thrown away."""
        index = self.path / f"index-{threading.get_native_id()}"
        env = {"GIT_INDEX_FILE": str(index)}
        try:
            self.git("read-tree", tree, env=env)
            yield env
        finally:
            index.unlink(missing_ok=True)


def create(path: Path, *, is_sha256: bool, settings: str = "") -> None:
    """An empty bare repository, which appears whole or not at all."""
    draft = path.with_name(f".{path.name}.{threading.get_native_id()}")
    for folder in ("objects/info", "objects/pack", "refs/heads"):
        (draft / folder).mkdir(parents=True, exist_ok=True)
    (draft / "HEAD").write_text("ref: refs/heads/main\n")
    (draft / "config").write_text(
        f"{git.format_settings(is_sha256=is_sha256)}[core]\n\tbare = true\n{SETTINGS}{settings}"
    )
    draft.rename(path)
