"""Recognise work that a branch took in other commits, by a squash or a rebase, and merge across that."""

from collections.abc import Sequence

from dropline import git
from dropline.git.repository import Merge, Repository

_MOST_SQUASHES_TRIED = 50


def has_work(commits: Repository, tip: str, commit: str) -> bool:
    """Whether `tip` has this work, in these commits or in others."""
    return commits.contains(tip, commit) or _adds_nothing(commits, commit, tip)


def has_had_work(commits: Repository, tip: str, commit: str) -> bool:
    """Even if it was reverted or changed since."""
    if has_work(commits, tip, commit):
        return True
    fork = fork_of(commits, tip, commit)
    if not fork or not (touched := commits.touched(fork, commit)):
        return False
    # A squash changes all of its files, so any one of them finds it.
    options = ("--first-parent", f"--max-count={_MOST_SQUASHES_TRIED}", f"{fork}..{tip}")
    candidates = git.word(commits.git("rev-list", *options, "--", f":(literal){touched[-1].path}")).split()
    return any(_adds_nothing(commits, commit, candidate) for candidate in candidates)


def fork_of(commits: Repository, one: str, other: str) -> str:
    return git.word(commits.git("merge-base", one, other, check=False))


def shown_again(commits: Repository, head: str, tip: str, landed: Sequence[str]) -> list[str]:
    """Those of the `landed` commits whose work a comparison of `head` with `tip` shows as if it were new."""
    squashed = [commit for commit in landed if commits.contains(head, commit) and not commits.contains(tip, commit)]
    fork = fork_of(commits, head, tip) if squashed else ""
    return [commit for commit in squashed if fork and not has_had_work(commits, fork, commit)]


def merge_after(commits: Repository, head: str, tip: str, landed: Sequence[str]) -> Merge:
    """Merge as if `tip` had taken the `landed` commits themselves, so that their lines do not conflict with a copy."""
    if squashed := shown_again(commits, head, tip, landed):
        tip = commits.commit(tip, [tip, *squashed], "As if merged\n")
    return commits.merge(head, tip)


def _adds_nothing(commits: Repository, commit: str, other: str) -> bool:
    try:
        merge = commits.merge(other, commit)
    except git.GitError:  # its history is gone
        return False
    return not merge.conflicts and not commits.touched(other, merge.tree)
