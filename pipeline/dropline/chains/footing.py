"""The commit that a ticket builds on: its parents' work, joined in the mirror."""

from collections.abc import Iterable

from dropline.errors import DroplineError
from dropline.task.record import Record
from dropline.text import one_line
from dropline.workspace import git
from dropline.workspace.mirror import Mirror


class ParentsConflict(DroplineError):
    """Only a person can say which parent gives way."""


def joined(mirror: Mirror, commits: Iterable[str], task_id: str, author: str) -> str:
    """A commit that contains them all. Where one already contains the rest, it is that one."""
    head, *others = dict.fromkeys(filter(None, commits))
    if lost := [commit for commit in (head, *others) if not mirror.has(commit)]:
        raise DroplineError(f"a parent's commit {lost[0][:12]} is no longer in the mirror. Retry that parent first.")
    for other in others:
        if mirror.contains(other, head):
            head = other
        elif not mirror.contains(head, other):
            if (merge := mirror.merge(head, other)).conflicts:
                raise ParentsConflict(f"its parents' changes conflict in {one_line(', '.join(merge.conflicts))}")
            message = f"Join the parents of task {task_id}\n\nDropline-Task: {task_id}\n"
            head = mirror.commit(merge.tree, (head, other), message, author)
    return head


def still_holds_base(mirror: Mirror, tip: str, record: Record) -> bool:
    """False if the branch was rewritten under the ticket. The commits that join parents are on no branch."""
    if not record.built_on:
        return mirror.contains(tip, record.base)
    return not git.local(mirror.path, "rev-list", "-1", "--no-merges", record.base, f"^{tip}").stdout
