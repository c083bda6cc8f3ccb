"""The host's git. It runs in mirrors and in checkouts that nobody has touched yet, and nowhere else."""

import functools
import os
import re
import shutil
from collections.abc import Mapping
from pathlib import Path

from dropline import limits
from dropline.errors import ConfigError, Transient
from dropline.text import ends_of, readable
from dropline.workspace import process
from dropline.workspace.process import Finished

# Neither the user's configuration nor the system's may change what is checked out, compared or committed.
ISOLATED = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1", "GIT_ATTR_NOSYSTEM": "1", "LC_ALL": "C"}
_FOR_REMOTES = ("GIT_SSH", "GIT_SSL", "GIT_ASKPASS", "GIT_CONFIG", "GIT_PROXY", "GIT_HTTP", "GIT_EXEC_PATH")
_TIMEOUT = 1800
OBJECT_ID = re.compile(r"[0-9a-f]{40}([0-9a-f]{24})?")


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
    stdin: bytes = b"",
    env: Mapping[str, str] | None = None,
    most: int = 4 * limits.OUTPUT_BYTES,
    check: bool = True,
) -> Finished:
    finished = process.run(
        [program(), *arguments],
        env={**ISOLATED, "PATH": os.environ.get("PATH", os.defpath), "GIT_DIR": str(git_dir), **(env or {})},
        cwd=str(git_dir.parent),
        stdin=stdin,
        timeout=_TIMEOUT,
        guarded=False,
        apart=True,
        most=most,
        keep=2 * most,
    )
    if check and not finished.ok:
        raise failure(f"git {arguments[0]}", finished)
    return finished


def remote(git_dir: Path | None, *arguments: str, timeout: float = _TIMEOUT) -> Finished:
    """With the user's own configuration and environment, which hold their credentials. It never asks for any."""
    env = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("GIT_") or name.startswith(_FOR_REMOTES)
    }
    env |= {"GIT_TERMINAL_PROMPT": "0", "GCM_INTERACTIVE": "never", "LC_ALL": "C"}
    env = {"GIT_HTTP_LOW_SPEED_LIMIT": "1", "GIT_HTTP_LOW_SPEED_TIME": "60", **env}
    if git_dir:
        env["GIT_DIR"] = str(git_dir)
    return process.run([program(), *arguments], env=env, cwd="/", timeout=timeout, apart=True, keep=limits.OUTPUT_BYTES)


def failure(what: str, finished: Finished) -> GitError:
    said = ends_of(readable(finished.stderr).strip(), limits.SHOWN_OUTPUT_CHARACTERS)
    first = next((line for line in said.split("\n") if line.startswith(("fatal:", "error:"))), finished.ending)
    return GitError(f"{what} failed: {first}\n{said}" if said != first else f"{what} failed: {first}")


def word(finished: Finished) -> str:
    return finished.stdout.decode(errors="replace").strip()
