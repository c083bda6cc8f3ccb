"""A person's own clone of a ticket: make it, and read what they have done in it.

No agent has written in it, so git runs there with that person's settings.
"""

import os
import tempfile
from dataclasses import dataclass
from pathlib import Path

from dropline import git
from dropline.git.commits import TicketCommits
from dropline.programs import Finished
from dropline.util import fs
from dropline.util.errors import DroplineError

_SECTION = "dropline"
_IN_PROGRESS = ("MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD", "rebase-merge", "rebase-apply")
_NO_HOOKS = ("-c", "core.hooksPath=/dev/null", "-c", "core.fsmonitor=false")


@dataclass(frozen=True)
class Clone:
    path: Path

    def git(self, *arguments: str, env: dict[str, str] | None = None, check: bool = True) -> Finished:
        finished = git.remote(None, "-C", str(self.path), *_NO_HOOKS, *arguments, env=env)
        if check and not finished.ok:
            raise DroplineError(str(git.failure(f"git {arguments[0]} in {self.path}", finished)))
        return finished

    def setting(self, name: str) -> str:
        return git.word(self.git("config", "--local", f"{_SECTION}.{name}", check=False))

    @classmethod
    def find(cls, folder: Path) -> "Clone":
        top = git.word(cls(folder.absolute()).git("rev-parse", "--show-toplevel", check=False))
        if not top or not cls(Path(top)).setting("task"):
            raise DroplineError(f"{folder} is not a ticket's clone. Make one with `dropline checkout TASK DIR`.")
        return cls(Path(top))

    def require_settled(self) -> None:
        git_dir = Path(git.word(self.git("rev-parse", "--absolute-git-dir")))
        if any((git_dir / name).exists() for name in _IN_PROGRESS) or self.git("ls-files", "--unmerged").stdout:
            raise DroplineError(f"{self.path} is in the middle of a merge or a rebase. Finish or abort it first.")

    def head_with_edits(self, message: str, fallback_author: str) -> str:
        """HEAD, or a commit on top of it with all that is uncommitted. The branch, index and files stay as they are."""
        head = git.word(self.git("rev-parse", "HEAD"))
        index = git.word(self.git("rev-parse", "--path-format=absolute", "--git-path", "index"))
        with tempfile.TemporaryDirectory(prefix="dropline-submit-") as scratch:
            env = {"GIT_INDEX_FILE": f"{scratch}/index"}
            fs.write(env["GIT_INDEX_FILE"], fs.read(index))
            os.utime(env["GIT_INDEX_FILE"], ns=(0, os.stat(index).st_mtime_ns))  # git trusts no entry newer than that
            self.git("add", "--all", env=env)
            tree = git.word(self.git("write-tree", env=env))
        if tree == git.word(self.git("rev-parse", "HEAD^{tree}")):
            return head
        who = {name: value for name, value in os.environ.items() if name.startswith(("GIT_AUTHOR", "GIT_COMMITTER"))}
        if not self.git("var", "GIT_COMMITTER_IDENT", env=who, check=False).ok:
            who = git.identity(fallback_author)
        return git.word(self.git("commit-tree", "--no-gpg-sign", tree, "-p", head, "-m", message, env=who))

    def hand_over(self, head: str, commits: TicketCommits) -> None:
        fetch = ("fetch", "-q", "--no-tags", "--no-write-fetch-head", "--", str(self.path), head)
        fetched = git.remote(
            commits.path, "-c", "protocol.version=2", "-c", "fetch.fsckObjects", *fetch, env=commits.env
        )
        if not fetched.ok:
            raise DroplineError(str(git.failure(f"reading {self.path}", fetched)))

    def move_to(self, head: str) -> None:
        """Its edits are now that commit, so the next `submit` starts from there."""
        self.git("reset", "-q", "--mixed", head)


def make(path: Path, commits: TicketCommits, commit: str, branch: str, settings: dict[str, str]) -> None:
    """It has its own objects, and `origin` is the repository's remote."""
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise DroplineError(f"{path} is not empty. Name a new or an empty folder.")
    was_there = path.exists()
    path.mkdir(parents=True, exist_ok=True)
    clone, mirror = Clone(path), commits.mirror
    try:
        hash_name = "sha256" if len(commit) == 64 else "sha1"
        clone.git("init", "-q", "--template=", f"--object-format={hash_name}", f"--initial-branch={branch}")
        fetch = ("-c", "protocol.version=2", "fetch", "-q", "--no-write-fetch-head", "--update-shallow", "--")
        clone.git(*fetch, str(mirror.path), "+refs/heads/*:refs/remotes/origin/*", "+refs/tags/*:refs/tags/*")
        clone.git(*fetch, str(commits.path), commit)
        clone.git("remote", "add", "origin", mirror.repo.url)
        for name, value in settings.items():
            clone.git("config", f"{_SECTION}.{name}", value)
        # Without the person's settings, since the ticket's .gitattributes could name any filter that those define.
        git.local(path / ".git", "reset", "-q", "--hard", commit, env={"GIT_WORK_TREE": str(path)})
    except BaseException:
        for made in list(path.iterdir()) if was_there else [path]:
            fs.remove_tree(made)
        raise
