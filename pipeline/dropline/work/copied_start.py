"""A round that starts from a copy of what a person has not committed yet."""

from msgspec.structs import replace

from dropline import limits, scope
from dropline.errors import DroplineError
from dropline.task.record import Grant
from dropline.text import one_line
from dropline.work.desk import Start
from dropline.work.judge import scopes_of
from dropline.work.site import Site
from dropline.workspace import git
from dropline.workspace.mirror import Mirror


def with_copy(start: Start, site: Site, checkout: str, grant: Grant) -> Start:
    """It starts where the checkout left the base. All that differs from there is the ticket's change, and is judged."""
    mirror = site.mirror
    if not (fork := _last_shared(mirror, site.machine.history_of(checkout), start.base)):
        raise DroplineError(
            f"{checkout} shares no commit with the base of {mirror.repo.url}. Correct `start_from` or `repo`."
        )
    name, _, pack = site.machine.copy_of(checkout, fork).partition(b"\n")
    tree = name.decode(errors="replace")
    if not git.OBJECT_ID.fullmatch(tree) or not mirror.unpack(pack).ok or not mirror.has(tree):
        raise DroplineError(f"git cannot commit what is in {checkout}. Run `git fsck` there.")
    touched = mirror.touched(fork, tree)
    faults = scope.violations(touched, scopes_of(grant, site.repo.scope), site.repo.protected)
    if len(touched) > limits.CHANGE_FILES or mirror.size_of(touched) > limits.CHANGE_BYTES:
        faults = ["they are larger than a change may be"]
    if faults:
        raise DroplineError(
            f"the changes in {checkout} could never be delivered: {one_line('; '.join(faults), 1000)}. "
            "Stash or ignore those files, or widen `scope`."
        )
    return replace(start, base=fork, parents=(fork,), tree=fork, copied=tree)


def _last_shared(mirror: Mirror, history: list[str], base: str) -> str:
    asked = "".join(f"{commit}\n" for commit in history).encode()
    rows = git.word(git.local(mirror.path, "cat-file", "--batch-check", stdin=asked)).splitlines()
    known = [row.split()[0] for row in rows if row.split()[1] == "commit"]
    ahead = git.word(git.local(mirror.path, "rev-list", "--stdin", stdin="\n".join([*known, f"^{base}\n"]).encode()))
    return next((commit for commit in known if commit not in ahead), "")
