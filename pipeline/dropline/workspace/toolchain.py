"""Which programs of the host a sandbox is shown, and the PATH that finds them."""

import os
import re
import shutil
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from dropline.workspace.walls import Sandbox

_STANDARD = ("/usr/local/bin", "/usr/bin", "/bin")
_NEEDED = ("bin", "lib", "lib64", "include", "pyvenv.cfg")
_HARMLESS = (".gitignore", "CACHEDIR.TAG", "share/man", "share/doc")


def shown_for(commands: Sequence[Sequence[str]]) -> list[Path]:
    """Each command is a program and its arguments."""
    return [
        *own_python(),
        *needed_by(argv[0] for argv in commands),
        *(path for argv in commands for path in _node_package(argv[0])),
        *(Path(word) for argv in commands for word in argv[1:] if _is_script(word, argv)),
    ]


def own_python() -> list[Path]:
    """Dropline's Python, which often lives under a home folder. A prefix such as ~/.local holds much else."""
    return [part for prefix in (sys.prefix, sys.base_prefix) for part in _installation(Path(prefix))]


def _installation(prefix: Path) -> list[Path]:
    """As one path where that shows nothing more, because each mount slows every command."""
    parts = [part for part in (prefix / name for name in _NEEDED) if part.exists()]
    with suppress(OSError):
        stays_inside = all(part.resolve().is_relative_to(prefix.resolve()) for part in parts if part.is_symlink())
        if parts and stays_inside and all(path in parts or _tells_nothing(path, prefix) for path in prefix.iterdir()):
            return [prefix]
    return parts


def _tells_nothing(path: Path, prefix: Path) -> bool:
    if path == prefix / "share":
        return all(_tells_nothing(inner, prefix) for inner in path.iterdir())
    return str(path.relative_to(prefix)) in _HARMLESS or (path.is_file() and not path.stat().st_size)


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


def _node_package(program: str) -> list[Path]:
    """A program from npm needs node, and the packages that were installed with it, which may lie beside its own."""
    found = shutil.which(program) if os.path.isabs(program) or "/" not in program else None
    before, modules, _ = os.path.realpath(found).partition("/node_modules/") if found else ("", "", "")
    return [Path(before + modules), *needed_by(["node"])] if modules else []


def _is_script(word: str, argv: Sequence[str]) -> bool:
    """The file that an interpreter is told to run, as in `[python3, /opt/agent.py]`. No other argument is shown."""
    is_interpreter = os.path.basename(argv[0]).rstrip("0123456789.") in ("sh", "bash", "python", "node", "ruby", "perl")
    first_operand = next((argument for argument in argv[1:] if not argument.startswith("-")), None)
    return is_interpreter and word == first_operand and os.path.isabs(word) and os.path.isfile(word)
