"""Choosing the sandbox, and refusing one that does not hold."""

import functools
import shutil
import sys
from pathlib import Path

from dropline.errors import ConfigError
from dropline.workspace import bubblewrap, selftest
from dropline.workspace.bubblewrap import Bubblewrap
from dropline.workspace.process import Wrapper
from dropline.workspace.seatbelt import Seatbelt
from dropline.workspace.walls import Sandbox, Walls

_WITHOUT = "To run agents with all your own rights instead, write `sandbox: none` in dropline.yaml."


class Unconfined:
    name = "none"

    def inside(self, part: str, host: Path) -> str:
        return str(host)

    def shows(self, path: Path, read: tuple[Path, ...]) -> bool:
        return True

    def wrapper(self, walls: Walls) -> list[str]:
        return Wrapper([], walls.limits)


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
        breaches = selftest.breaches(sandbox)
    except (selftest.CannotStart, OSError) as error:
        advice = "Its self-test needs a temporary folder, the loopback interface and Dropline's own Python."
        if isinstance(sandbox, Bubblewrap) and str(error).startswith("bwrap:"):
            if sandbox.can_size and "--size" in str(error):
                return _tested(Bubblewrap(sandbox.program, can_size=False))
            advice = bubblewrap.advice(bubblewrap.read_switches(), sandbox.program)
        raise ConfigError(f"no sandbox: {sandbox.name} cannot start here ({error}). {advice} {_WITHOUT}") from None
    if breaches:
        raise ConfigError(
            f"no sandbox: {sandbox.name} failed its self-test, in which a command {', and '.join(breaches)}. "
            f"Reinstall it, and check that no other program on PATH has its name. {_WITHOUT}"
        )
    return sandbox
