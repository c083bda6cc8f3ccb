"""Prepare a machine over SSH: a virtual environment in its `folder`, with msgspec and this copy of Dropline's code."""

import io
import os
import subprocess
import tarfile
from pathlib import Path

import msgspec

from dropline import programs
from dropline.config.core import MachineSettings
from dropline.machines import ssh
from dropline.util import limits
from dropline.util.errors import DroplineError
from dropline.util.text import ends_of, readable

_SECONDS = 600
_REFUSED = 3
# Runs on the machine, with the code as an archive on standard input.
_SCRIPT = r"""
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
    refuse "pip could not install msgspec there. Mend that, or install Dropline there yourself and give --python."
cd "$("$python" -I -c "import sysconfig as s; print(s.get_path(\"purelib\"))" </dev/null)" &&
    rm -rf dropline.new && tar -xf - && rm -rf dropline && mv dropline.new dropline ||
    refuse "the code could not be unpacked there."
"""


def meet(name: str, settings: MachineSettings) -> None:
    """At a terminal, ssh shows a new host's fingerprint and asks. It never accepts a key that has changed."""
    subprocess.run(
        ssh.command(name, settings, "true", may_ask=True),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        check=False,
    )


def install(name: str, settings: MachineSettings) -> None:
    script = _SCRIPT.format(refused=_REFUSED, folder=ssh.quoted(settings.folder), msgspec=msgspec.__version__)
    finished = programs.run(
        ssh.command(name, settings, script), env=os.environ, cwd="/", stdin=_archive(), timeout=_SECONDS, apart=True
    )
    if finished.ok:
        return
    said = ends_of(readable(finished.stderr).strip(), limits.SHOWN_OUTPUT_CHARACTERS)
    before, _, why = said.rpartition("\n")
    if finished.cut:
        before, why = said, f"preparing it {finished.ending}."
    elif finished.exit_code != _REFUSED:
        before, why = "", ssh.explain(name, settings, finished.exit_code, said)
    raise DroplineError(f"machine {name}: {why}\n{before}".rstrip())


def _archive() -> bytes:
    package, data = Path(__file__).parent.parent, io.BytesIO()
    with tarfile.open(fileobj=data, mode="w") as archive:
        for path in sorted(package.rglob("*.py")):
            entry = tarfile.TarInfo(f"dropline.new/{path.relative_to(package)}")
            entry.size, entry.mtime = len(code := path.read_bytes()), int(path.stat().st_mtime)
            archive.addfile(entry, io.BytesIO(code))
    return data.getvalue()
