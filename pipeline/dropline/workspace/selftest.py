"""Trying a sandbox's walls from inside, against a dummy secret, a folder and a listener made for the purpose."""

import os
import select
import socket
import sys
import tempfile
from pathlib import Path

from dropline.text import one_line
from dropline.workspace import process, toolchain
from dropline.workspace.walls import Layer, Sandbox, Walls

_PROBE = """
folder=$1 repo=$2
for secret in unlisted shown/hidden; do read -r line <"$folder/$secret/secret" && echo "$line"; done 2>/dev/null
for place in "$folder/unlisted" "$folder/shown" "$repo"; do true >"$place/written"; done 2>/dev/null
exec "$3" -I -S -c "$4" "$5"
"""
# `_socket` loads in a fraction of the time that `socket` takes.
_CALL = "import _socket, sys; s = _socket.socket(); s.settimeout(2); s.connect_ex(('127.0.0.1', int(sys.argv[1])))"


class CannotStart(Exception):
    """The probe did not run to its end, so nothing is known of the walls. The message is what it printed."""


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
        walls = Walls((Layer("repo", repo),), (*toolchain.own_python(), shown), (shown / "hidden",), network=False)
        facts = (folder, sandbox.inside("repo", repo), sys.executable, _CALL, listener.getsockname()[1])
        probe = process.run(
            ["/bin/sh", "-c", _PROBE, "sh", *map(str, facts)],
            wrapper=sandbox.wrapper(walls),
            env={"LD_LIBRARY_PATH": os.environ.get("LD_LIBRARY_PATH", "/usr/lib")},  # some Pythons need it
            cwd="/",
            timeout=60,
        )
        arrivals = select.poll()
        arrivals.register(listener, select.POLLIN)
        deeds = {
            "read a planted dummy secret": secret in probe.output,
            "wrote where it may not": any(folder.glob("*/written")),
            "reached a listener on the host's loopback": bool(arrivals.poll(0)),
        }
    if not probe.ok and not any(deeds.values()):
        raise CannotStart(one_line(probe.output) or f"it {probe.ending}")
    return [deed for deed, done in deeds.items() if done]
