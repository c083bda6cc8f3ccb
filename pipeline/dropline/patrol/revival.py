"""Starting a dead scheduler again, in the way that it was started."""

import os
import subprocess
import time
from collections.abc import Callable

from dropline.errors import DroplineError
from dropline.home import Home
from dropline.patrol import incidents, service_units
from dropline.running import presence, pulse
from dropline.running.pulse import Pulse
from dropline.text import one_line, readable

_START_SECONDS = 30


def revive(home: Home, dead: Pulse) -> str:
    """Returns what was done, once a new scheduler beats. Raises `DroplineError` with the reason if none does."""
    _wait(lambda: not presence.holder(home) or _beats(home, dead))
    manager, _, name = dead.unit.partition(" ")
    if _beats(home, dead):
        return f"{manager or 'someone else'} restarted it"
    if manager:
        for command in service_units.restart_commands(manager, name):
            _manage(command)
        if not _wait(lambda: _beats(home, dead)):
            raise DroplineError(f"{manager} took the order, but {name} did not come up. See its log")
        return f"restarted through {manager}"
    log = incidents.folder_of(home) / "scheduler.log"
    with log.open("wb") as output:
        child = subprocess.Popen(
            service_units.command(home, "run"),
            cwd=home.root,
            env=os.environ | ({"PATH": dead.path} if dead.path else {}),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,  # it would only repeat the journal
            stderr=output,
            start_new_session=True,
        )
    _wait(lambda: _beats(home, dead) or child.poll() is not None)
    if not (new := pulse.read(home)) or not _beats(home, dead):
        last_words = readable(log.read_bytes()[-2000:]).strip().rpartition("\n")[2].removeprefix("dropline: ")
        raise DroplineError(one_line(last_words) or "it did not come up")
    return f"restarted as process {new.process.pid}"


def _manage(command: list[str]) -> None:
    # Cron does not say where the user's systemd listens.
    env = {"XDG_RUNTIME_DIR": f"/run/user/{os.getuid()}", **os.environ}
    try:
        done = subprocess.run(command, env=env, stdin=subprocess.DEVNULL, capture_output=True, timeout=_START_SECONDS)
    except subprocess.TimeoutExpired:
        raise DroplineError(f"`{' '.join(command)}` did not answer") from None
    if done.returncode:
        raise DroplineError(f"`{' '.join(command)}` said: {one_line(readable(done.stderr or done.stdout))}")


def _beats(home: Home, dead: Pulse) -> bool:
    return (new := pulse.read(home)) is not None and new.process != dead.process and new.process.is_alive


def _wait(condition: Callable[[], bool]) -> bool:
    deadline = time.monotonic() + _START_SECONDS
    while not (holds := condition()) and time.monotonic() < deadline:
        time.sleep(0.05)
    return holds
