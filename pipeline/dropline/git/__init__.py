"""Git: mirrors, tickets' commits and checkouts. This module runs the host's git for them.

It runs in bare repositories and in checkouts that nobody has touched yet, and nowhere else.
"""

import functools
import os
import re
import shutil
from collections.abc import Mapping
from pathlib import Path

from dropline import programs
from dropline.programs import Finished, Sink
from dropline.util import limits
from dropline.util.errors import ConfigError, Transient
from dropline.util.text import ends_of, readable

# Neither the user's configuration nor the system's may change what is checked out, compared or committed.
ISOLATED = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1", "GIT_ATTR_NOSYSTEM": "1", "LC_ALL": "C"}
OBJECT_ID = re.compile(r"[0-9a-f]{40}([0-9a-f]{24})?")
SILENCE_SECONDS = 60

_FOR_REMOTES = ("GIT_SSH", "GIT_SSL", "GIT_ASKPASS", "GIT_CONFIG", "GIT_PROXY", "GIT_HTTP", "GIT_EXEC_PATH")
_TIMEOUT = 1800
_PROGRESS = re.compile(
    rb"(?m)^(remote: )?((Enumerating|Counting|Compressing|Writing|Receiving) objects"
    rb"|Resolving deltas|Total \d|Delta compression).*\n?"
)


class GitError(Transient):
    pass


@functools.cache
def program() -> str:
    if not (found := shutil.which("git")):
        raise ConfigError("git is not on PATH. Install it (`apt-get install git`).")
    return found


def local(
    git_dir: Path,
    *arguments: str,
    stdin: bytes | int = b"",
    env: Mapping[str, str] | None = None,
    most: int = 4 * limits.OUTPUT_BYTES,
    on_stdout: Sink | None = None,
    check: bool = True,
) -> Finished:
    """Output that goes to `on_stdout` is not kept in memory."""
    finished = programs.run(
        [program(), *arguments],
        env={**ISOLATED, "PATH": os.environ.get("PATH", os.defpath), "GIT_DIR": str(git_dir), **(env or {})},
        cwd=str(git_dir.parent),
        stdin=stdin,
        timeout=_TIMEOUT,
        guarded=False,
        apart=True,
        on_stdout=on_stdout,
        most=most,
        keep=0 if on_stdout else 2 * most,
    )
    # A git that was killed has given no answer, and must not pass for one that said no.
    if (check or finished.was_killed) and not finished.ok:
        raise failure(f"git {arguments[0]}", finished)
    return finished


def remote(
    git_dir: Path | None,
    *arguments: str,
    silence: float = SILENCE_SECONDS,
    patient: bool = False,
    env: Mapping[str, str] | None = None,
    stdin: bytes = b"",
) -> Finished:
    """With the user's own configuration and environment, which hold their credentials. It never asks for any.

    It is ended once it has neither printed nor computed for `silence` seconds, so a transfer needs `--progress`.
    """
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("GIT_") or name.startswith(_FOR_REMOTES)
    }
    ours = {"GIT_TERMINAL_PROMPT": "0", "GCM_INTERACTIVE": "never", "LC_ALL": "C", **(env or {})}
    if git_dir:
        ours["GIT_DIR"] = str(git_dir)
    return programs.run(
        [program(), *arguments],
        env=inherited | ours,
        cwd="/",
        timeout=_TIMEOUT,
        silence=silence,
        patient=patient,
        stdin=stdin,
        apart=True,
        keep=limits.OUTPUT_BYTES,
    )


def complaint(finished: Finished) -> str:
    """What git wrote to standard error, without its progress meters."""
    return ends_of(readable(_PROGRESS.sub(b"", finished.stderr)).strip(), limits.SHOWN_OUTPUT_CHARACTERS)


def failure(what: str, finished: Finished, kind: type[GitError] = GitError) -> GitError:
    said = complaint(finished)
    errors = [line for line in said.split("\n") if line.startswith(("fatal:", "error:"))]
    first = errors[0] if errors and not finished.cut else f"it {finished.ending}"
    if said in ("", first):
        return kind(f"{what} failed: {first}")
    return kind(f"{what} failed: {first}\n{said}")


def identity(author: str) -> dict[str, str]:
    """The variables that make `Name <address>` the author and the committer."""
    name, _, address = author.removesuffix(">").partition("<")
    parts = {"NAME": name.strip(), "EMAIL": address}
    return {f"GIT_{role}_{part}": value for role in ("AUTHOR", "COMMITTER") for part, value in parts.items()}


def word(finished: Finished) -> str:
    return finished.stdout.decode(errors="replace").strip()


def lines(names: list[str]) -> bytes:
    """Input for a command that reads one name a line."""
    return "".join(f"{name}\n" for name in names).encode()


def format_settings(*, is_sha256: bool) -> str:
    """The start of a new repository's configuration."""
    if is_sha256:
        return "[core]\n\trepositoryFormatVersion = 1\n[extensions]\n\tobjectFormat = sha256\n"
    return "[core]\n\trepositoryFormatVersion = 0\n"
