"""Put an agent's own login into its sandbox for one run."""

from collections.abc import Iterator
from contextlib import contextmanager

from dropline.config.login import Login
from dropline.errors import Transient
from dropline.workspace.cell import Cell

_COPY = 'umask 077; mkdir -p "$(dirname "$HOME/$1")" && cat >"$HOME/$1"'


@contextmanager
def lent(login: Login, cell: Cell) -> Iterator[None]:
    """Copied and removed from inside, because the agent may have left links in its home. Nothing is copied back."""
    try:
        for path, data in login.files.items():
            if not (copying := cell.run(["/bin/sh", "-c", _COPY, "sh", path], stdin=data, timeout=60)).ok:
                raise Transient(f"the login could not be copied into the workspace: {copying.output}")
        yield
    finally:
        if login.files:
            cell.run(["/bin/sh", "-c", 'cd && rm -f -- "$@"', "sh", *login.files], timeout=60)
