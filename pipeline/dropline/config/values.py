"""Values in dropline.yaml that have a syntax of their own: paths and lists of hosts."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

Key = tuple[str, ...]  # where a value is in the file, such as ("repos", "app", "url")

_HOST = r"[a-z0-9_-]{1,63}(?:\.[a-z0-9_-]{1,63}){0,12}|\[[0-9a-f:]{2,39}\]"
_HOST_ENTRY = re.compile(rf"(\*\.)?({_HOST})\.?(?::([0-9]{{1,5}}))?")
_WEB_PORTS = (80, 443)


class HomePath(str):
    """Written relative to the home or with `~`, and absolute once loaded."""


def absolute_path(path: str, home: Path) -> str:
    return os.path.normpath(home / os.path.expanduser(path))


def is_host_entry(text: str) -> bool:
    match = _HOST_ENTRY.fullmatch(text.lower())
    return bool(match and 0 < int(match[3] or 1) < 65536)


def parse_authority(authority: str, default_port: int) -> tuple[str, int] | None:
    """The host and port that a client asks for, if it names one."""
    match = _HOST_ENTRY.fullmatch(authority.lower())
    if not match or match[1] or not is_host_entry(authority):
        return None
    return match[2], int(match[3] or default_port)


def host_entry_for(host: str, port: int) -> str:
    """The narrowest entry that would allow it."""
    return host if port in _WEB_PORTS else f"{host}:{port}"


def matching_host_entry(entries: Iterable[str], host: str, port: int) -> str | None:
    """The entry that allows it, and an exact one before a wildcard."""
    for entry in sorted(entries, key=lambda entry: entry.startswith("*")):
        if match := _HOST_ENTRY.fullmatch(entry.lower()):
            fits = host.endswith(f".{match[2]}") if match[1] else host == match[2]
            if fits and port in ((int(match[3]),) if match[3] else _WEB_PORTS):
                return entry
    return None
