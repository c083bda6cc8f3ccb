"""A machine over OpenSSH, with the user's own SSH config, keys and known hosts."""

import hashlib
import os
import re
import shlex
import shutil
import stat
from contextlib import suppress

from dropline.config import Config
from dropline.config.core import MachineSettings
from dropline.home import Home
from dropline.machines.stream import Program, Stream, last_words
from dropline.sandbox.workspace import MachineUnavailable

UPGRADE = "Run `dropline machine add {name}`, which installs this one; if you gave it a `python`, upgrade that."
# Given on the command line, these overrule the user's config.
_ALWAYS = (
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


def dial(home: Home, config: Config, name: str, claim: str) -> Stream:
    settings = config.machines[name]
    argv = command(name, settings, f"exec {python_of(settings)} -I -m dropline.machines.far")
    return Program(argv, lambda code, errors: explain(name, settings, code, errors))


def python_of(settings: MachineSettings) -> str:
    return quoted(settings.python or f"{settings.folder}/venv/bin/python")


def quoted(path: str) -> str:
    """For the machine's shell, which knows where ~ is."""
    return f"~/{shlex.quote(path[2:])}" if path.startswith("~/") else shlex.quote(path)


def command(name: str, settings: MachineSettings, script: str, *, may_ask: bool = False) -> list[str]:
    """The script runs after the user's login profile, which puts their toolchain on PATH."""
    if not (program := shutil.which("ssh")):
        raise MachineUnavailable(
            f"machine {name}: ssh is not on PATH here. Install it (`apt-get install openssh-client`)."
        )
    patience = max(1, round(settings.silence / 3))
    options = [*_ALWAYS, f"ConnectTimeout={max(5, patience)}", f"ServerAliveInterval={patience}"]
    options += ["ServerAliveCountMax=3"]
    options += ["StrictHostKeyChecking=ask", "ControlPath=none"] if may_ask else [*_UNATTENDED, *_sharing(settings)]
    config = ["-F", settings.ssh_config] if settings.ssh_config else []
    remote = f'exec "$SHELL" -lc {shlex.quote(f"exec /bin/sh -c {shlex.quote(script)}")}'
    return [program, *config, "-k", *(f"-o{option}" for option in options), "--", settings.ssh, remote]


def _sharing(settings: MachineSettings) -> list[str]:
    """A connection of Dropline's own, as the user's may forward an agent. A socket's path must be short."""
    folder = f"/tmp/dropline-ssh-{os.geteuid()}"
    with suppress(OSError):
        os.makedirs(folder, 0o700, exist_ok=True)
        status = os.lstat(folder)
        if status.st_uid == os.geteuid() and status.st_mode & ~stat.S_ISGID == stat.S_IFDIR | 0o700:
            key = hashlib.sha256(ascii((settings.ssh, settings.ssh_config)).encode()).hexdigest()[:8]
            return ["ControlMaster=auto", f"ControlPath={folder}/{key}%C", f"ControlPersist={_SHARED_SECONDS}"]
    return ["ControlPath=none"]


def explain(name: str, settings: MachineSettings, code: int, errors: str) -> str:
    """From what ssh printed to the cause and its fix."""
    said = last_words(errors) or f"ssh exited with {code}"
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
        return f"the SSH config is unusable ({said}). Mend it, so that `{by_hand}` works."
    return f"it is offline ({said})."
