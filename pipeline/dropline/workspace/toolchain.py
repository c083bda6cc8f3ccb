"""Which programs of the host a sandbox is shown, and the PATH that finds them."""

import os
import re
import shutil
import sys
from collections.abc import Iterable
from pathlib import Path

from dropline.workspace.sandbox import Sandbox

_STANDARD = ("/usr/local/bin", "/usr/bin", "/bin")


def own_python() -> list[Path]:
    """Dropline's Python, which often lives under a home folder. A prefix such as ~/.local holds much else."""
    return [part for prefix in (sys.prefix, sys.base_prefix) for part in _installation(Path(prefix))]


def _installation(prefix: Path) -> list[Path]:
    parts = (prefix / name for name in ("bin", "lib", "lib64", "include", "pyvenv.cfg"))
    return [part for part in parts if part.exists()]


def needed_by(programs: Iterable[str]) -> list[Path]:
    """The programs that the operator named, each with the virtual environment that it runs from, if any."""
    paths: list[Path] = []
    for program in programs:
        if "/" in program and not os.path.isabs(program):
            continue  # it is in the workspace, whatever the current folder holds under that name
        if not (found := shutil.which(program)) or Path(found).parent.name == "shims":
            continue
        for path in dict.fromkeys((Path(found).absolute(), Path(found).resolve())):
            paths += [path, *_virtual_environment(path.parent.parent)]
    return paths


def _virtual_environment(prefix: Path) -> list[Path]:
    try:
        settings = (prefix / "pyvenv.cfg").read_text(errors="replace")
    except OSError:
        return []
    home = re.search(r"^home\s*=\s*(/.+?)\s*$", settings, re.MULTILINE)
    return [*_installation(prefix), *(_installation(Path(home[1]).parent) if home else [])]


def search_path(sandbox: Sandbox, read: tuple[Path, ...]) -> str:
    """The host's PATH, in its order, without the folders that a command cannot see."""
    folders = []
    for folder in map(Path, filter(os.path.isabs, os.environ.get("PATH", "").split(os.pathsep))):
        if sandbox.shows(folder, read) or any(path.parent == folder for path in read):
            folders.append(str(folder))
        elif folder.name == "shims" and Path(sys.base_prefix).is_relative_to(folder.parent):
            folders.append(f"{sys.base_prefix}/bin")  # what a version manager's shims would have chosen
    return os.pathsep.join(dict.fromkeys([*folders, *_STANDARD, f"{sys.prefix}/bin"]))
