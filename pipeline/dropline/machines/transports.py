"""Ways to get a byte stream to a far side: OpenSSH, a command of the operator's, or the fleet.

SSH uses the user's own config, keys and known hosts, and can also install the far side.
"""

import hashlib
import importlib
import io
import os
import re
import select
import shlex
import shutil
import stat
import subprocess
import tarfile
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import msgspec

from dropline import programs
from dropline.config import Config
from dropline.config.core import MachineSettings
from dropline.home import Home
from dropline.machines.protocol import GREETING
from dropline.sandbox.workspace import MachineUnavailable
from dropline.util import limits
from dropline.util.errors import DroplineError
from dropline.util.text import ends_of, one_line, readable

_MOST_NOISE = 64 * 1024  # a login script may print before the far side starts
_EXIT_SECONDS = 2
_SSH_UPGRADE = "Run `dropline machine add {name}`, which installs this one; if you gave it a `python`, upgrade that."
# Given on the command line, these overrule the user's config.
_SSH_OPTIONS = (
    "ForwardAgent=no",
    "ForwardX11=no",
    "ClearAllForwardings=yes",
    "Tunnel=no",
    "PermitLocalCommand=no",
    "RemoteCommand=none",
    "RequestTTY=no",
    "NoHostAuthenticationForLocalhost=no",
    "LogLevel=ERROR",
)
_UNATTENDED = ("BatchMode=yes", "StrictHostKeyChecking=yes")
_SHARED_SECONDS = 60
_SSH_FAILED = 255
_INSTALL_SECONDS = 600
_REFUSED = 3
# Runs on the machine, with the code as an archive on standard input.
_INSTALL_SCRIPT = r"""
refuse() {{ echo "$1" >&2; exit {refused}; }}
command -v git >/dev/null || refuse "git is missing there. Install it (apt-get install git)."
folder={folder}; python=$folder/venv/bin/python
mkdir -p "$folder" || refuse "its folder cannot be made. Give another with --folder."
if ! "$python" -I -c "import pip" </dev/null 2>/dev/null; then
    for found in python3 python3.14 python3.13 python3.12 python3.11 ""; do
        "$found" -c "import sys, ensurepip; sys.exit(sys.version_info < (3, 11))" </dev/null 2>/dev/null && break
    done
    [ "$found" ] || refuse "it needs Python 3.11 or newer, with venv. Install that (apt-get install python3-venv)."
    "$found" -m venv --clear "$folder/venv" </dev/null >&2 || refuse "python -m venv failed there."
fi
"$python" -I -m pip install -q --disable-pip-version-check msgspec=={msgspec} </dev/null >&2 ||
    refuse "pip could not install msgspec there. Fix that, or install Dropline there yourself and give --python."
cd "$("$python" -I -c "import sysconfig as s; print(s.get_path(\"purelib\"))" </dev/null)" &&
    rm -rf dropline.new && tar -xf - && rm -rf dropline && mv dropline.new dropline ||
    refuse "the code could not be unpacked there."
"""


class Stream(Protocol):
    reading: int  # descriptors, which may be the same socket
    writing: int

    def close(self) -> str:
        """End it, and say why it had ended by itself and what to do, if that is known. May be called again."""


class ProcessStream:
    """The standard input and output of a program at home. It finds them closed even after `kill -9` of this process."""

    def __init__(self, argv: Sequence[str], explain: Callable[[int, str], str], cwd: str = "/") -> None:
        self._explain = explain
        self._why: str | None = None
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115  (it lasts until `close`)
        self._child = subprocess.Popen(
            argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._errors, cwd=cwd, start_new_session=True
        )
        assert self._child.stdin
        assert self._child.stdout
        self._pipes = self._child.stdin, self._child.stdout
        self.writing, self.reading = (pipe.fileno() for pipe in self._pipes)

    def close(self) -> str:
        if self._why is None:
            for pipe in self._pipes:
                pipe.close()
            with suppress(subprocess.TimeoutExpired):
                self._child.wait(_EXIT_SECONDS)
            code = self._child.poll()
            self._child.kill()
            self._child.wait()
            with self._errors as errors:
                errors.seek(max(0, errors.seek(0, os.SEEK_END) - 8000))
                self._why = self._explain(code, errors.read().decode(errors="replace")) if code else ""
        return self._why


def read_greeting(stream: Stream, timeout: float) -> str | None:
    """The far side's version. It is read a byte at a time, as what follows is the link's."""
    deadline, line, poll = time.monotonic() + timeout, b"", select.poll()
    poll.register(stream.reading, select.POLLIN)
    with suppress(OSError):
        for _ in range(_MOST_NOISE):
            if not poll.poll(max(0, deadline - time.monotonic()) * 1000):
                break
            byte = os.read(stream.reading, 1)
            if not byte:
                break
            if byte == b"\n" and line.startswith(GREETING):
                return one_line(line.removeprefix(GREETING).decode(errors="replace"), 40)
            line = b"" if byte == b"\n" else line + byte
    return None


def _last_line(errors: str) -> str:
    return one_line(errors.strip().rpartition("\n")[2]).rstrip(".")


@dataclass(frozen=True)
class Transport:
    """One way to reach a far side."""

    # Given the machine's name and the workspace's, if there is one. Raises `MachineUnavailable`.
    dial: Callable[[Home, Config, str, str], Stream]
    upgrade_hint: str  # what to do about another version on the far side; `{name}` is the machine's


def transport_of(config: Config, name: str) -> Transport:
    kind = config.machines[name].kind
    if kind == "ssh":
        return Transport(_dial_ssh, _SSH_UPGRADE)
    if kind == "run":
        return Transport(_dial_command, "Install this version of Dropline there.")
    # The fleet is built on this package, so it is loaded by name.
    fleet: Transport = importlib.import_module("dropline.fleet.client").TRANSPORT
    return fleet


def _dial_command(home: Home, config: Config, name: str, workspace_name: str) -> Stream:
    """A machine that a command of the operator's reaches, such as `docker exec -i`."""
    argv, fix = list(config.machines[name].run or ()), f"If that lasts, check machines.{name}.run."

    def explain(code: int, errors: str) -> str:
        return f"{_last_line(errors) or f'its command exited with {code}'}. {fix}"

    try:
        return ProcessStream(argv, explain, cwd=str(home.root))
    except OSError as error:
        raise MachineUnavailable(f"machine {name}: cannot start {argv[0]} ({error.strerror}). {fix}") from None


def _dial_ssh(home: Home, config: Config, name: str, workspace_name: str) -> Stream:
    settings = config.machines[name]
    argv = ssh_command(name, settings, f"exec {_far_python(settings)} -I -m dropline.machines.far")
    return ProcessStream(argv, lambda code, errors: _explain_ssh(name, settings, code, errors))


def _far_python(settings: MachineSettings) -> str:
    return _quote_path(settings.python or f"{settings.folder}/venv/bin/python")


def _quote_path(path: str) -> str:
    """For the machine's shell, which knows where ~ is."""
    return f"~/{shlex.quote(path[2:])}" if path.startswith("~/") else shlex.quote(path)


def ssh_command(name: str, settings: MachineSettings, script: str, *, may_ask: bool = False) -> list[str]:
    """The script runs after the user's login profile, which puts their toolchain on PATH."""
    program = shutil.which("ssh")
    if not program:
        raise MachineUnavailable(
            f"machine {name}: ssh is not on PATH here. Install it (`apt-get install openssh-client`)."
        )
    interval = max(1, round(settings.silence / 3))
    options = [*_SSH_OPTIONS, f"ConnectTimeout={max(5, interval)}", f"ServerAliveInterval={interval}"]
    options += ["ServerAliveCountMax=3"]
    options += (
        ["StrictHostKeyChecking=ask", "ControlPath=none"]
        if may_ask
        else [*_UNATTENDED, *_multiplexing_options(settings)]
    )
    config = ["-F", settings.ssh_config] if settings.ssh_config else []
    remote = f'exec "$SHELL" -lc {shlex.quote(f"exec /bin/sh -c {shlex.quote(script)}")}'
    return [program, *config, "-k", *(f"-o{option}" for option in options), "--", settings.ssh, remote]


def _multiplexing_options(settings: MachineSettings) -> list[str]:
    """A connection of Dropline's own, as the user's may forward an agent. A socket's path must be short."""
    folder = f"/tmp/dropline-ssh-{os.geteuid()}"
    with suppress(OSError):
        os.makedirs(folder, 0o700, exist_ok=True)
        status = os.lstat(folder)
        if status.st_uid == os.geteuid() and status.st_mode & ~stat.S_ISGID == stat.S_IFDIR | 0o700:
            key = hashlib.sha256(ascii((settings.ssh, settings.ssh_config)).encode()).hexdigest()[:8]
            return ["ControlMaster=auto", f"ControlPath={folder}/{key}%C", f"ControlPersist={_SHARED_SECONDS}"]
    return ["ControlPath=none"]


def _explain_ssh(name: str, settings: MachineSettings, code: int, errors: str) -> str:
    """From what ssh printed to the cause and its fix."""
    said = _last_line(errors) or f"ssh exited with {code}"
    by_hand = shlex.join(["ssh", *(["-F", settings.ssh_config] if settings.ssh_config else []), settings.ssh])
    if code != _SSH_FAILED:
        if code in (126, 127) or "No module named" in errors:
            return f"Dropline is not installed there ({said}). Run `dropline machine add {name}`."
        return f"{said}. Run `dropline machine add {name}` to check it."
    if "HOST IDENTIFICATION HAS CHANGED" in errors or "REVOKED HOST KEY" in errors:
        host = re.search(r"Host key for (\S+) has changed", errors)
        file = re.search(r"Offending \S+ key in (.+):\d+", errors)
        removal = ["ssh-keygen", *(["-f", file[1]] if file else []), "-R", host[1] if host else "HOST"]
        return (
            "its host key has changed, so it may be an impostor. If you know why it changed, run "
            f"`{shlex.join(removal)}`, and then `dropline machine add {name}`."
        )
    if "Host key verification failed" in errors:
        return f"its host key is not known. Run `{by_hand}` once, and compare the fingerprint before you accept it."
    if "Permission denied" in errors or "Too many authentication failures" in errors:
        return f"it refused the login ({said}). Make `{by_hand}` work with no password, as with `ssh-copy-id`."
    if re.search("bad configuration option|Can't open user config|Bad owner or permissions", errors, re.IGNORECASE):
        return f"the SSH config is unusable ({said}). Fix it, so that `{by_hand}` works."
    return f"it is offline ({said})."


def confirm_host_key(name: str, settings: MachineSettings) -> None:
    """At a terminal, ssh shows a new host's fingerprint and asks. It never accepts a key that has changed."""
    subprocess.run(
        ssh_command(name, settings, "true", may_ask=True),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        check=False,
    )


def install(name: str, settings: MachineSettings) -> None:
    """Make a virtual environment in the machine's `folder`, with msgspec and this copy of Dropline's code."""
    script = _INSTALL_SCRIPT.format(refused=_REFUSED, folder=_quote_path(settings.folder), msgspec=msgspec.__version__)
    finished = programs.run(
        ssh_command(name, settings, script),
        env=os.environ,
        cwd="/",
        stdin=_archive(),
        timeout=_INSTALL_SECONDS,
        apart=True,
    )
    if finished.ok:
        return
    said = ends_of(readable(finished.stderr).strip(), limits.SHOWN_OUTPUT_CHARACTERS)
    before, _, why = said.rpartition("\n")
    if finished.cut:
        before, why = said, f"preparing it {finished.ending}."
    elif finished.exit_code != _REFUSED:
        before, why = "", _explain_ssh(name, settings, finished.exit_code, said)
    raise DroplineError(f"machine {name}: {why}\n{before}".rstrip())


def _archive() -> bytes:
    package, data = Path(__file__).parent.parent, io.BytesIO()
    with tarfile.open(fileobj=data, mode="w") as archive:
        for path in sorted(package.rglob("*.py")):
            entry = tarfile.TarInfo(f"dropline.new/{path.relative_to(package)}")
            code = path.read_bytes()
            entry.size = len(code)
            entry.mtime = int(path.stat().st_mtime)
            archive.addfile(entry, io.BytesIO(code))
    return data.getvalue()
