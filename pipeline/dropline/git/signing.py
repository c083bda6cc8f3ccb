"""Sign a commit on the host with the person's own git settings, or say why that cannot be done."""

import os
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from dropline import git, programs
from dropline.programs import Finished
from dropline.util import limits
from dropline.util.errors import DroplineError
from dropline.util.text import one_line, readable

_SECONDS = 30  # a locked key may wait for a passphrase that nobody will type


class CannotSign(DroplineError):
    """The person's key is locked or missing."""


@dataclass(frozen=True)
class Signer:
    git_dir: Path
    url: str  # of the remote, which may be what the person's settings choose a key by

    def commit(self, arguments: Sequence[str], message: bytes, env: Mapping[str, str]) -> Finished:
        """`arguments` are those of an unsigned `commit-tree`."""
        is_gpg = self._setting("gpg.format") in ("", "openpgp")
        key = self._gpg_key(env["GIT_COMMITTER_EMAIL"]) if is_gpg else ""
        made = self._git(*arguments, f"-S{key}", env=env, stdin=message)
        if made.ok:
            return made
        cause = self._gpg_fault(key) if key else ""
        raise CannotSign(f"the commit cannot be signed: {cause or git.complaint(made) or f'git {made.ending}'}")

    def _gpg_key(self, committer: str) -> str:
        """With none named, git would look for the committer's, and the committer is `author` and not the person."""
        return self._setting("user.signingKey") or f"<{self._setting('user.email') or committer}>"

    def _gpg_fault(self, key: str) -> str:
        """Some releases of git drop what gpg said, so it is asked again, with no prompt."""
        name = self._setting("gpg.openpgp.program") or self._setting("gpg.program") or "gpg"
        program = shutil.which(name)
        if not program:
            return f"{name} is not on PATH"
        tried = programs.run(
            [program, "--batch", "--pinentry-mode=error", "--detach-sign", "--armor", "--local-user", key],
            env={**os.environ, "LC_ALL": "C"},
            cwd="/",
            timeout=_SECONDS,
            apart=True,
            keep=limits.OUTPUT_BYTES,
        )
        said = "" if tried.ok else one_line(readable(tried.stderr), 500)
        if "No pinentry" in said:
            return f"the GPG key {key} is locked. Sign something with it, so that gpg-agent has its passphrase"
        if "No secret key" in said:
            return f"gpg has no secret key {key}. Set user.signingKey to one that `gpg -K` lists"
        return said

    def _setting(self, name: str) -> str:
        return git.word(self._git("config", name))

    def _git(self, *arguments: str, env: Mapping[str, str] | None = None, stdin: bytes = b"") -> Finished:
        settings = ("-c", f"remote.origin.url={self.url}", "-c", "i18n.commitEncoding=UTF-8")
        finished = git.remote(self.git_dir, *settings, *arguments, env=env, stdin=stdin, silence=_SECONDS)
        finished.raise_if_killed(f"git {arguments[0]}")
        return finished
