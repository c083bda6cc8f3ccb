"""What a stand-in forge does in its bare repository."""

import subprocess
from functools import cache

from homes import git


@cache
def conflicts(bare, base, head):
    """Both are commits."""
    return (
        subprocess.run(["git", "-C", bare, "merge-tree", "--write-tree", base, head], capture_output=True).returncode
        != 0
    )


def merge_into(bare, branch, head, how):
    """`how` is merge, squash or rebase. A conflict fails the test."""
    tip = before = git(bare, "rev-parse", f"refs/heads/{branch}")
    steps = git(bare, "rev-list", "--reverse", "--no-merges", f"{tip}..{head}").split() if how == "rebase" else [head]
    for step in steps:
        tree = git(bare, "merge-tree", "--write-tree", before, step)
        parents = ["-p", tip, "-p", head] if how == "merge" else ["-p", tip]
        message = git(bare, "log", "-1", "--format=%B", step) if how == "rebase" else "Merge a pull request"
        tip = git(bare, "commit-tree", tree, *parents, "-m", message)
    git(bare, "update-ref", f"refs/heads/{branch}", tip, before)
    return tip
