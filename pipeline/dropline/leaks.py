"""Find secrets in what is about to leave: the configured ones, and anything that is shaped like a token."""

import base64
import os
import re
from collections.abc import Iterable
from contextlib import suppress

from dropline.config import Config, tree
from dropline.errors import ConfigError

BLOCKED = "[secret blocked]"

_SHORTEST = 8  # a shorter "key" is a local server's placeholder, and often a plain word
_SECRET_NAME = re.compile(r"TOKEN|SECRET|PASS|KEY|CREDENTIAL|AUTH", re.IGNORECASE)
# Each starts with fixed text, so a large diff is searched at the speed of a plain search.
_TOKEN_SHAPES = (
    r"gh[pousr]_[A-Za-z0-9]{30,}",
    r"github_pat_\w{30,}",
    r"glpat-[\w-]{20,}",
    r"sk-(?<![\w-]sk-)(?=[\w-]{0,200}?[A-Za-z0-9]{20})(?=[\w-]{0,200}?\d)[\w-]{20,}",
    r"sk_live_[A-Za-z0-9]{20,}",
    r"xox[abeprs]-[A-Za-z0-9-]{15,}",
    r"xapp-\d-[A-Za-z0-9-]{15,}",
    r"A[KS]IA[A-Z0-9]{16}\b",
    r"AIza[\w-]{35}",
    r"npm_[A-Za-z0-9]{36}",
    r"pypi-AgE[\w-]{40,}",
    r"hf_[A-Za-z0-9]{34,}",
    r"eyJ(?<![\w-]eyJ)[\w-]{10,2000}\.eyJ[\w-]{10,8000}\.[\w-]{20,}",
    r"-----BEGIN [A-Z ]{0,30}PRIVATE KEY(?: BLOCK)?-----(?:[\s+]|\\n)+[A-Za-z0-9+/=\s\\:,]{40,}",
)


class Leaks:
    def __init__(self, secrets: Iterable[str] = ()) -> None:
        forms = {form for secret in secrets if len(secret) >= _SHORTEST for form in _forms_of(secret)}
        self._patterns = [*map(re.escape, sorted(forms, key=len, reverse=True)), *_TOKEN_SHAPES]

    @classmethod
    def of(cls, config: Config) -> "Leaks":
        secrets = tree.secrets(config)
        for name, agent in config.agents.items():
            with suppress(ConfigError):
                secrets += login.secrets() if (login := agent.read_login(name)) else []
        passed_in = (name for repo in config.repos.values() for name in repo.env if _SECRET_NAME.search(name))
        # A value that is a path, as in SSH_AUTH_SOCK, names a secret and is none itself.
        secrets += [value for name in passed_in if not os.path.isabs(value := os.environ.get(name, ""))]
        return cls(secrets)

    def found_in(self, text: str) -> set[str]:
        return {match[0] for pattern in self._patterns for match in re.finditer(pattern, text, re.ASCII)}

    def blocked(self, text: str) -> str:
        for pattern in self._patterns:
            text = re.sub(pattern, BLOCKED, text, flags=re.ASCII)
        return text

    def added_by(self, patch: str) -> list[str]:
        """The files to which a patch adds a secret. One that it only moves or keeps was there before."""
        if not self.found_in(patch):
            return []
        files = [section.split("\n") for section in re.split(r"(?m)^diff --git ", patch)[1:]]
        removed = self.found_in("\n".join(line[1:] for lines in files for line in lines if line.startswith("-")))
        return [
            self.blocked(lines[0].rpartition(" b/")[2] or lines[0])
            for lines in files
            if self.found_in("\n".join([lines[0], *(line[1:] for line in lines if line.startswith("+"))])) - removed
        ]


def _forms_of(secret: str) -> tuple[str, ...]:
    data = secret.encode(errors="replace")
    return secret, data.hex(), base64.b64encode(data[: len(data) // 3 * 3]).decode()
