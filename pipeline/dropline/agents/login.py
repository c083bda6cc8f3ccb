"""An agent's own subscription login: the one secret that the operator may choose to put into the sandbox."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from dropline import limits
from dropline.errors import ConfigError, Transient

if TYPE_CHECKING:
    from dropline.workspace.cell import Cell

_TOKEN = re.compile(r"[\w.~+/=-]{24,}")
_COPY = 'umask 077; mkdir -p "$(dirname "$HOME/$1")" && cat >"$HOME/$1"'


@dataclass(frozen=True, repr=False)
class Login:
    files: Mapping[str, bytes]  # by their path from the user's home folder
    env: Mapping[str, str]

    @classmethod
    def from_files(cls, paths: Iterable[str], agent: str, how_to_log_in: str) -> "Login":
        """Raises `ConfigError` if the agent is logged out."""
        files = {}
        for written in paths:
            try:
                with Path(written).expanduser().open("rb") as file:
                    data, problem = file.read(limits.CONFIG_BYTES), "holds no login"
            except OSError as error:
                data, problem = b"", f"cannot be read ({error.strerror})"
            if not data.strip(b"{} \t\r\n"):
                raise ConfigError(
                    f'dropline.yaml: the agent "{agent}" is logged out: {written} {problem}. '
                    f"{how_to_log_in}, or remove `login` and give it a model."
                )
            files[written.removeprefix("~/")] = data
        return cls(files, {})

    def secrets(self) -> list[str]:
        texts = [*self.env.values(), *(data.decode(errors="replace") for data in self.files.values())]
        return [token for text in texts for token in _TOKEN.findall(text)]

    def sources(self) -> str:
        return ", ".join([*(f"~/{path}" for path in self.files), *(f"${name}" for name in self.env)])


@contextmanager
def lent(login: Login, cell: "Cell") -> Iterator[None]:
    """Copied and removed from inside, because the agent may have left links in its home. Nothing is copied back."""
    try:
        for path, data in login.files.items():
            if not (copying := cell.run(["/bin/sh", "-c", _COPY, "sh", path], stdin=data, timeout=60)).ok:
                raise Transient(f"the login could not be copied into the workspace: {copying.output}")
        yield
    finally:
        if login.files:
            cell.run(["/bin/sh", "-c", 'cd && rm -f -- "$@"', "sh", *login.files], timeout=60)
