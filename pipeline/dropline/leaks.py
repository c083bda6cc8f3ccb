"""Find secrets in what is about to leave: the configured ones, and anything that is shaped like a token."""

import base64
import os
import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress

from dropline.config import Config, tree
from dropline.util.errors import ConfigError

BLOCKED = "[secret blocked]"

_OVERLAP = 64 * 1024  # longer than any secret
_LOOK_BEHIND = 16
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

    def counter(self) -> "SecretCounter":
        return SecretCounter(self._patterns)


class SecretCounter:
    """Counts the secrets in a stream of any length."""

    def __init__(self, patterns: Iterable[str]) -> None:
        self._patterns = [re.compile(pattern.encode()) for pattern in patterns]
        self._counts: Counter[bytes] = Counter()
        self._pending = b""
        self._searched = [0] * len(self._patterns)  # how far into `_pending`, for each pattern

    def add(self, chunk: bytes) -> None:
        self._pending += chunk
        if len(self._pending) > 16 * _OVERLAP:
            self._count(len(self._pending) - _OVERLAP)

    def total(self) -> Counter[bytes]:
        self._count(len(self._pending))
        return self._counts

    def _count(self, end: int) -> None:
        """Those that start before `end`. A few bytes before it are kept, for the patterns that look behind."""
        dropped = max(end - _LOOK_BEHIND, 0)
        for number, pattern in enumerate(self._patterns):
            searched = end
            for match in pattern.finditer(self._pending, self._searched[number]):
                if match.start() >= end:
                    break
                self._counts[match[0]] += 1
                searched = max(end, match.end())
            self._searched[number] = searched - dropped
        self._pending = self._pending[dropped:]


def _forms_of(secret: str) -> tuple[str, ...]:
    data = secret.encode(errors="replace")
    return secret, data.hex(), base64.b64encode(data[: len(data) // 3 * 3]).decode()
