"""Which hosts a list under `network` or `setup_network` allows."""

import re
from collections.abc import Iterable

_HOST = r"[a-z0-9_-]{1,63}(?:\.[a-z0-9_-]{1,63}){0,12}|\[[0-9a-f:]{2,39}\]"
_ENTRY = re.compile(rf"(\*\.)?({_HOST})\.?(?::([0-9]{{1,5}}))?")
_WEB_PORTS = (80, 443)


def is_entry(text: str) -> bool:
    return bool((match := _ENTRY.fullmatch(text.lower())) and 0 < int(match[3] or 1) < 65536)


def destination(authority: str, default_port: int) -> tuple[str, int] | None:
    """The host and port that a client asks for, if it names one."""
    match = _ENTRY.fullmatch(authority.lower())
    return (match[2], int(match[3] or default_port)) if match and not match[1] and is_entry(authority) else None


def entry_for(host: str, port: int) -> str:
    """The narrowest entry that would allow it."""
    return host if port in _WEB_PORTS else f"{host}:{port}"


def allowing(entries: Iterable[str], host: str, port: int) -> str | None:
    """The entry that allows it, and an exact one before a wildcard."""
    for entry in sorted(entries, key=lambda entry: entry.startswith("*")):
        if match := _ENTRY.fullmatch(entry.lower()):
            fits = host.endswith(f".{match[2]}") if match[1] else host == match[2]
            if fits and port in ((int(match[3]),) if match[3] else _WEB_PORTS):
                return entry
    return None
