"""The sandbox on macOS. It mounts nothing, so every path keeps its place and a profile says which are open."""

import os
from collections.abc import Iterator
from pathlib import Path

from dropline.programs import Wrapper
from dropline.sandbox.base import SandboxPolicy, is_under

PROGRAM = "/usr/bin/sandbox-exec"
# Not all of /System or /opt/homebrew: the users' data is mounted under one, and services keep theirs in the other.
_SYSTEM = (
    "/usr /bin /sbin /System/Library /System/Cryptexes /System/Volumes/Preboot/Cryptexes /Library/Apple "
    "/Library/Developer /Library/Frameworks /Library/Java /Applications/Xcode.app /nix/store /opt/homebrew/bin "
    "/opt/homebrew/lib /opt/homebrew/opt /opt/homebrew/share /opt/homebrew/Cellar /private/var/db/timezone "
    "/private/var/select /private/etc/ssl/cert.pem /private/etc/ssl/openssl.cnf /private/etc/hosts "
    "/private/etc/localtime /private/etc/passwd /private/etc/group /private/etc/protocols /private/etc/services"
)
# Metadata is open everywhere, because a program looks up each folder above its workspace.
_READ = "file-read-data file-read-xattr file-map-executable"
_BASE = """\
(version 1)
(deny default)
(allow process-fork process-exec file-read-metadata)
(allow signal process-info* (target same-sandbox))
(allow sysctl-read)
(deny sysctl-read (sysctl-name-prefix "kern.procargs"))
(allow mach-lookup (global-name "com.apple.system.opendirectoryd.libinfo"))
(allow file-read* (literal "/") (literal "/dev/random") (literal "/dev/urandom"))
(allow file-read* file-write* (literal "/dev/null") (literal "/dev/zero") (subpath "/dev/fd"))"""
_NETWORK = """\
(allow system-socket)
(allow network-outbound (remote ip) (literal "/private/var/run/mDNSResponder"))
(allow network-bind network-inbound (local ip))
(allow mach-lookup (global-name "com.apple.trustd.agent") (global-name "com.apple.SystemConfiguration.configd"))"""
# The host's /tmp is shared, so it stays shut.
_ENTER = 'cd "$1" && export TMPDIR="$HOME" && shift && exec "$@"'


class Seatbelt:
    name = "seatbelt"

    def inside(self, part: str, host: Path) -> str:
        return os.path.realpath(host)

    def shows(self, path: Path, read: tuple[Path, ...]) -> bool:
        return is_under(path, (*_SYSTEM.split(), *read))

    def wrapper(self, policy: SandboxPolicy) -> list[str]:
        start = next(self.inside(mount.name, mount.source) for mount in policy.mounts if mount.name == "repo")
        return Wrapper([PROGRAM, "-p", profile(policy), "/bin/sh", "-c", _ENTER, "sh", start], policy.limits)


def profile(policy: SandboxPolicy) -> str:
    return "\n".join([_BASE, *([_NETWORK] if policy.network else []), *_rules(policy)])


def _rules(policy: SandboxPolicy) -> Iterator[str]:
    """The last rule that matches wins, so outer paths come first, and the workspace last."""
    verdicts = dict.fromkeys([*_SYSTEM.split(), *map(os.path.realpath, policy.read)], f"allow {_READ}")
    verdicts |= dict.fromkeys(map(os.path.realpath, policy.hidden), f"deny {_READ}")
    for path in sorted(verdicts):
        yield _rule(verdicts[path], path)
    for mount in policy.mounts:
        rights = f"{_READ} file-write*" if mount.is_writable else _READ
        yield _rule(f"allow {rights}", os.path.realpath(mount.source))
        yield _rule("allow network-outbound", os.path.realpath(mount.source))  # Unix sockets


def _rule(verdict: str, path: str) -> str:
    escaped = path.replace("\\", "\\\\").replace('"', '\\"')
    return f'({verdict} (subpath "{escaped}"))'
