"""An agent's own subscription login: the one secret that the operator may choose to put into the sandbox."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from dropline import limits
from dropline.agents.settings import AgentSettings
from dropline.errors import ConfigError

_USUAL_FILE = {
    "codex": "~/.codex/auth.json",
    "claude": "~/.claude/.credentials.json",
    "opencode": "~/.local/share/opencode/auth.json",
}
_HOW_TO_LOG_IN = {
    "codex": "Run `codex login`",
    "claude": "Run `claude setup-token` and export CLAUDE_CODE_OAUTH_TOKEN",
    "opencode": "Run `opencode auth login`",
    "acp": "Log in with the agent's own command",
}
_HOSTS = {"codex": ("chatgpt.com", "auth.openai.com"), "claude": ("api.anthropic.com", "platform.claude.com")}
_CLAUDE_TOKEN = "CLAUDE_CODE_OAUTH_TOKEN"
_TOKEN = re.compile(r"[\w.~+/=-]{24,}")


@dataclass(frozen=True, repr=False)
class Login:
    files: Mapping[str, bytes]  # by their path from the user's home folder
    env: Mapping[str, str]

    def secrets(self) -> list[str]:
        texts = [*self.env.values(), *(data.decode(errors="replace") for data in self.files.values())]
        return [token for text in texts for token in _TOKEN.findall(text)]

    def sources(self) -> str:
        return ", ".join([*(f"~/{path}" for path in self.files), *(f"${name}" for name in self.env)])


def hosts_of(settings: AgentSettings) -> tuple[str, ...]:
    return _HOSTS.get(settings.kind, ()) if settings.login else ()


def read(name: str, settings: AgentSettings) -> Login:
    """Raises `ConfigError` if the agent is logged out."""
    if settings.login is True and settings.kind == "claude" and (token := os.environ.get(_CLAUDE_TOKEN, "").strip()):
        return Login({}, {_CLAUDE_TOKEN: token})
    files = {}
    for written in settings.login if isinstance(settings.login, tuple) else [_USUAL_FILE[settings.kind]]:
        try:
            with Path(written).expanduser().open("rb") as file:
                data, problem = file.read(limits.CONFIG_BYTES), "holds no login"
        except OSError as error:
            data, problem = b"", f"cannot be read ({error.strerror})"
        if not data.strip(b"{} \t\r\n"):
            raise ConfigError(
                f'dropline.yaml: the agent "{name}" is logged out: {written} {problem}. '
                f"{_HOW_TO_LOG_IN[settings.kind]}, or remove `login` and give it a model."
            )
        files[written.removeprefix("~/")] = data
    return Login(files, {})
