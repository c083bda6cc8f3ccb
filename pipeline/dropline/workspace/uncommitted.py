"""Copy what a person has in their own checkout. Git writes to an index and an object folder that are thrown away.

No agent has written there, so git runs with that person's settings, which say what is ignored and how lines end.
"""

import os
import shutil
import tempfile
from contextlib import suppress

from dropline import limits
from dropline.errors import DroplineError
from dropline.text import one_line
from dropline.workspace import git, process

_MOST_COMMITS = 5000
_LEAVE_NO_TRACE = ("core.fsmonitor=false", "core.splitIndex=false", "core.hooksPath=/dev/null", "gc.auto=0")


def history_of(checkout: str) -> list[str]:
    return _git(checkout, "rev-list", "--topo-order", f"--max-count={_MOST_COMMITS}", "HEAD", "--").decode().split()


def copy_of(checkout: str, since: str) -> bytes:
    """Ignored files stay behind."""
    places = _git(checkout, "rev-parse", "--path-format=absolute", "--git-path", "index", "--git-path", "objects")
    index, objects = places.splitlines()
    with tempfile.TemporaryDirectory(prefix="dropline-copy-") as scratch:
        os.makedirs(f"{scratch}/objects/info")
        with open(f"{scratch}/objects/info/alternates", "wb") as alternates:
            alternates.write(objects + b"\n")
        with suppress(FileNotFoundError):
            shutil.copy2(os.fsdecode(index), f"{scratch}/index")
        env = {"GIT_INDEX_FILE": f"{scratch}/index", "GIT_OBJECT_DIRECTORY": f"{scratch}/objects"}
        _git(checkout, "add", "-A", env=env)
        tree = _git(checkout, "write-tree", env=env)
        wanted = tree + f"^{since}^{{tree}}\n".encode()
        return tree + _git(checkout, "pack-objects", "-q", "--revs", "--window=0", "--stdout", stdin=wanted, env=env)


def _git(checkout: str, *arguments: str, stdin: bytes = b"", env: dict[str, str] | None = None) -> bytes:
    options = [word for setting in _LEAVE_NO_TRACE for word in ("-c", setting)]
    theirs = {name: value for name, value in os.environ.items() if name[:4] != "GIT_" or name[4:10] == "CONFIG"}
    finished = process.run(
        [git.program(), "-C", os.path.expanduser(checkout), *options, *arguments],
        env=theirs | {"LC_ALL": "C", "GIT_OPTIONAL_LOCKS": "0"} | (env or {}),
        cwd="/",
        stdin=stdin,
        timeout=600,
        apart=True,
        most=limits.CHANGE_BYTES,
        keep=2 * limits.CHANGE_BYTES,
    )
    if finished.cut == "output":
        raise DroplineError(f"the changes in {checkout} are larger than {limits.CHANGE_BYTES // limits.MIB} MiB.")
    if not finished.ok:
        said = one_line(finished.stderr.decode(errors="replace")) or f"git {finished.ending}"
        raise DroplineError(f"cannot copy {checkout} ({said}). `start_from` must name a git checkout with a commit.")
    return finished.stdout
