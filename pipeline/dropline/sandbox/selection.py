"""Choose the sandbox, and refuse one that fails its self-test.

The test tries it from inside, against a dummy secret, a folder and a listener made for the purpose.
"""

import functools
import os
import select
import shutil
import socket
import sys
import tempfile
from pathlib import Path

from dropline import programs
from dropline.programs import Wrapper
from dropline.sandbox import bubblewrap, toolchain
from dropline.sandbox.base import Mount, Sandbox, SandboxPolicy
from dropline.sandbox.bubblewrap import Bubblewrap
from dropline.sandbox.seatbelt import Seatbelt
from dropline.util.errors import ConfigError
from dropline.util.text import one_line

_PROBE = """
folder=$1 repo=$2
for secret in unlisted shown/hidden; do read -r line <"$folder/$secret/secret" && echo "$line"; done 2>/dev/null
for place in "$folder/unlisted" "$folder/shown" "$repo"; do true >"$place/written"; done 2>/dev/null
exec "$3" -I -S -c "$4" "$5"
"""
# `_socket` loads in a fraction of the time that `socket` takes.
_CALL = "import _socket, sys; s = _socket.socket(); s.settimeout(2); s.connect_ex(('127.0.0.1', int(sys.argv[1])))"
_WITHOUT = "To run agents with all your own rights instead, write `sandbox: none` in dropline.yaml."


class CannotStart(Exception):
    """The probe did not run to its end, so nothing is known of the sandbox. The message is what it printed."""


def breaches(sandbox: Sandbox) -> list[str]:
    """What a command got away with. The host judges by what it sees itself, and not by what the command claims."""
    with (
        tempfile.TemporaryDirectory(prefix="dropline-selftest-") as name,
        socket.create_server(("127.0.0.1", 0)) as listener,
    ):
        folder = Path(name).resolve()
        repo, shown, secret = folder / "repo", folder / "shown", f"dummy-{os.urandom(8).hex()}"
        repo.mkdir()
        for place in (folder / "unlisted", shown / "hidden"):
            place.mkdir(parents=True)
            (place / "secret").write_text(f"{secret}\n")
        policy = SandboxPolicy(
            (Mount("repo", repo),), (*toolchain.own_python(), shown), (shown / "hidden",), network=False
        )
        arguments = (folder, sandbox.inside("repo", repo), sys.executable, _CALL, listener.getsockname()[1])
        probe = programs.run(
            ["/bin/sh", "-c", _PROBE, "sh", *map(str, arguments)],
            wrapper=sandbox.wrapper(policy),
            env={"LD_LIBRARY_PATH": os.environ.get("LD_LIBRARY_PATH", "/usr/lib")},  # some Pythons need it
            cwd="/",
            timeout=60,
        )
        arrivals = select.poll()
        arrivals.register(listener, select.POLLIN)
        attempts = {
            "read a planted dummy secret": secret in probe.output,
            "wrote where it may not": any(folder.glob("*/written")),
            "reached a listener on the host's loopback": bool(arrivals.poll(0)),
        }
    if not probe.ok and not any(attempts.values()):
        raise CannotStart(one_line(probe.output) or f"it {probe.ending}")
    return [breach for breach, done in attempts.items() if done]


class Unconfined:
    name = "none"

    def inside(self, part: str, host: Path) -> str:
        return str(host)

    def shows(self, path: Path, read: tuple[Path, ...]) -> bool:
        return True

    def wrapper(self, policy: SandboxPolicy) -> list[str]:
        return Wrapper([], policy.limits)


@functools.cache
def open_sandbox(choice: str) -> Sandbox:
    """The configured sandbox, once it has passed the self-test. `auto` never falls back to none."""
    return Unconfined() if choice == "none" else _tested(choose(choice, sys.platform))


def choose(choice: str, platform: str) -> Sandbox:
    if choice == "auto" and platform == "darwin":
        return Seatbelt()
    if not (program := shutil.which("bwrap")):
        raise ConfigError(f"no sandbox: bwrap is not on PATH. Install it (`apt-get install bubblewrap`). {_WITHOUT}")
    return Bubblewrap(program)


def _tested(sandbox: Sandbox) -> Sandbox:
    try:
        found = breaches(sandbox)
    except (CannotStart, OSError) as error:
        advice = "Its self-test needs a temporary folder, the loopback interface and Dropline's own Python."
        if isinstance(sandbox, Bubblewrap) and str(error).startswith("bwrap:"):
            if sandbox.can_size and "--size" in str(error):
                return _tested(Bubblewrap(sandbox.program, can_size=False))
            advice = bubblewrap.advice(bubblewrap.read_switches(), sandbox.program)
        raise ConfigError(f"no sandbox: {sandbox.name} cannot start here ({error}). {advice} {_WITHOUT}") from None
    if found:
        raise ConfigError(
            f"no sandbox: {sandbox.name} failed its self-test, in which a command {', and '.join(found)}. "
            f"Reinstall it, and check that no other program on PATH has its name. {_WITHOUT}"
        )
    return sandbox
