"""Using a person's subscription login without spending it.

A refresh token works once, so it never leaves the host. The login is renewed there by the maker's own program, which
knows its server, shares its locks with the person's other sessions, and saves the result where they look for it.
"""

import base64
import fcntl
import json
import os
import re
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from dropline.config.models import Login
from dropline.llm.replies import LoggedOut
from dropline.util.errors import ConfigError

CLAUDE_FILE = "~/.claude/.credentials.json"
CODEX_FILE = "~/.codex/auth.json"
OPENCODE_FILE = "~/.local/share/opencode/auth.json"

_RENEW_BEFORE = 240  # seconds. The programs renew a token only in its last five minutes.
_RENEWAL_SECONDS = 90
# These would send the program to another login than the one in the file.
_OTHER_LOGINS = re.compile(
    r"ANTHROPIC_|CLAUDE_CODE_(OAUTH|USE)_|CLAUDE_CONFIG_DIR|CODEX_(HOME|API|ACCESS)|XDG_DATA_HOME"
)
_REFRESH_TOKEN = re.compile(rb"""(?i)((?:refresh[_-]?token|(?<![\w-])refresh)["']?\s*[:=]\s*["']?)([^"'\s,{}\[\]]+)""")
_NO_TOOLS = json.dumps({"permission": "deny", "share": "disabled", "agent": {"title": {"disable": True}}})


@dataclass(frozen=True, repr=False)
class AccessToken:
    value: str
    expires_at: float | None = None
    headers: Mapping[str, str] = field(default_factory=dict)  # to send with it

    def expires_within(self, seconds: float) -> bool:
        return not self.value or (self.expires_at is not None and self.expires_at < time.time() + seconds)


def _claude_token(stored: Any, options: Sequence[str]) -> AccessToken | None:
    login = stored["claudeAiOauth"]
    expires_at = login.get("expiresAt")
    return AccessToken(login["accessToken"].strip(), expires_at / 1000 if expires_at else None)


def _codex_token(stored: Any, options: Sequence[str]) -> AccessToken | None:
    tokens = stored["tokens"]
    claims = json.loads(base64.urlsafe_b64decode(tokens["access_token"].split(".")[1] + "=="))
    headers = {"chatgpt-account-id": tokens["account_id"]} if tokens.get("account_id") else {}
    return AccessToken(tokens["access_token"], float(claims["exp"]), headers)


def _opencode_token(stored: Any, options: Sequence[str]) -> AccessToken | None:
    """The file has a login for each provider. An unused one may have expired long ago, and must hold nothing up."""
    named = [name for name in stored if any(f"{name}/" in option for option in options)] or list(stored)
    logins = [stored[name] for name in named]
    if not logins or not all(login.get("type") == "oauth" and login.get("expires") for login in logins):
        return None
    newest = max(logins, key=lambda login: login["expires"])
    return AccessToken(newest["access"], newest["expires"] / 1000)


@dataclass(frozen=True)
class _Format:
    program: str
    token_in: Callable[[Any, Sequence[str]], AccessToken | None]
    renewal: tuple[str, ...]  # arguments with which the program renews its login, and runs no tool


_FORMATS = {
    CLAUDE_FILE: _Format("claude", _claude_token, ("auth", "status")),
    CODEX_FILE: _Format("codex", _codex_token, ("debug", "models")),
    # It has no such command, and renews only for a model call.
    OPENCODE_FILE: _Format("opencode", _opencode_token, ("run", "--pure", "OK?")),
}


def without_refresh_tokens(data: bytes) -> bytes:
    """A login file of any text format, with those values blanked."""

    def blanked(match: re.Match[bytes]) -> bytes:
        is_quoted = match[1].endswith((b'"', b"'"))
        if not is_quoted and re.fullmatch(rb"null|true|false|[\d.]+", match[2]):
            return match[0]
        return match[1] + (b"" if is_quoted else b'""')

    # OpenCode keeps a token that is never renewed, such as Copilot's, under both names.
    lasting = set(re.findall(rb'"access"\s*:\s*"([^"]+)"', data))
    return _REFRESH_TOKEN.sub(lambda match: match[0] if match[2] in lasting else blanked(match), data)


@dataclass(frozen=True)
class Subscription:
    """One agent's login on the host."""

    read: Callable[[], Login | None]  # raises `ConfigError` if it is logged out
    paths: Sequence[str]  # of its files, each starting with ~/
    program: str  # the name of the agent's own, or empty
    command: Sequence[str]  # how that is started
    how_to_log_in: str

    def token_of(self, login: Login) -> AccessToken | None:
        """None if the login is in a form that is not known here."""
        if login.env:
            return AccessToken(next(iter(login.env.values())))
        return next(filter(None, (self._token_in(login, f"~/{path}") for path in login.files)), None)

    def fresh(self) -> Login:
        """The login, renewed if it is about to expire. Raises `LoggedOut`."""
        for path in self.paths:
            if path in _FORMATS and Path(path).expanduser().parent.is_dir():
                # Reading takes the lock too, since a renewal may be halfway through writing the file.
                with _lock_beside(path) as lock:
                    login = self._renewed(path, lock)
                if len(self.paths) == 1:
                    return login
        return self._current()

    def sign_in(self) -> tuple[str, dict[str, str]]:
        """For the proxy, before each call: a valid token, and the headers that go with it."""
        token = self.token_of(self.fresh())
        if not token:
            raise LoggedOut(f"the login has changed its form. {self.how_to_log_in}.")
        return token.value, dict(token.headers)

    def _current(self) -> Login:
        try:
            login = self.read()
        except ConfigError as error:
            raise LoggedOut(str(error).removeprefix("dropline.yaml: ")) from None
        assert login
        return login

    def _token_in(self, login: Login, path: str) -> AccessToken | None:
        if path not in _FORMATS:
            return None
        try:
            return _FORMATS[path].token_in(json.loads(login.files[path.removeprefix("~/")]), self.command[1:])
        except (ValueError, LookupError, TypeError, AttributeError):
            return None

    def _renewed(self, path: str, lock: int) -> Login:
        login = self._current()
        token = self._token_in(login, path)
        if not token or not token.expires_within(_RENEW_BEFORE):
            return login
        self._run_renewal(_FORMATS[path], lock)
        login = self._current()
        token = self._token_in(login, path)
        if token and token.expires_within(0):
            raise LoggedOut(f"the login in {path} has expired, and could not be renewed. {self.how_to_log_in}.")
        return login

    def _run_renewal(self, form: _Format, lock: int) -> None:
        argv = [form.program, *form.renewal]
        if form.program == self.program:
            if os.path.isabs(self.command[0]):  # a relative path is in the workspace, and must not run on the host
                argv[0] = self.command[0]
            argv += _model_option(self.command) if form.program == "opencode" else []
        env = {name: value for name, value in os.environ.items() if not _OTHER_LOGINS.match(name)}
        env |= {"DISABLE_AUTOUPDATER": "1", "OPENCODE_DISABLE_AUTOUPDATE": "1", "OPENCODE_CONFIG_CONTENT": _NO_TOOLS}
        quiet = subprocess.DEVNULL
        with tempfile.TemporaryDirectory() as empty:
            try:
                # In its own session and with the lock, so that stopping the ticket cannot lose the new token.
                process = subprocess.Popen(
                    argv,
                    cwd=empty,
                    env=env,
                    stdin=quiet,
                    stdout=quiet,
                    stderr=quiet,
                    pass_fds=[lock],
                    start_new_session=True,
                )
            except OSError as error:
                raise LoggedOut(
                    f"the login has expired, and `{argv[0]}` cannot be run on this machine to renew it "
                    f"({error.strerror}). Install it here."
                ) from None
            try:
                process.wait(_RENEWAL_SECONDS)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()


@contextmanager
def _lock_beside(path: str) -> Iterator[int]:
    """The lock is on the login's own folder, so that it also holds between homes."""
    lock = os.open(Path(path).expanduser().parent, os.O_RDONLY)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield lock
    except LoggedOut:
        fcntl.flock(lock, fcntl.LOCK_UN)
        raise
    else:
        # A helper that the program has left running must not keep it. A renewal that we abandon must.
        fcntl.flock(lock, fcntl.LOCK_UN)
    finally:
        os.close(lock)


def _model_option(command: Sequence[str]) -> list[str]:
    for index, word in enumerate(command):
        if word in ("-m", "--model"):
            return list(command[index : index + 2])
    return [word for word in command if word.startswith("--model=")]
