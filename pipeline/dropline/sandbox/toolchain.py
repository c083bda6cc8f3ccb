"""Which programs of the host a sandbox is shown, and the PATH that finds them."""

import functools
import os
import re
import shutil
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from dropline.sandbox.base import Sandbox, is_under
from dropline.sandbox.bubblewrap import SYSTEM
from dropline.util import fs

_STANDARD = ("/usr/local/bin", "/usr/bin", "/bin")
_NEEDED = ("bin", "lib", "lib64", "include", "pyvenv.cfg")
_HARMLESS = (".gitignore", "CACHEDIR.TAG", "share/man", "share/doc")
# Any script of a project may call these, so they are shown even where no command names them.
TOOLS = (
    *("python", "python3", "pip", "uv", "uvx", "poetry", "pdm", "pipenv", "hatch", "tox", "nox"),
    *("node", "npm", "npx", "corepack", "pnpm", "yarn", "bun", "deno"),
    *("go", "gofmt", "cargo", "rustc", "rustdoc", "rustfmt", "cargo-fmt", "cargo-clippy", "clippy-driver"),
    *("ruby", "bundle", "java", "javac", "mvn", "gradle", "make", "cmake", "just"),
)
# With HOME elsewhere, each manager must be told where it lives. These folders hold no credentials.
_MANAGERS = {
    "PYENV_ROOT": "/.pyenv",
    "RBENV_ROOT": "/.rbenv",
    "NODENV_ROOT": "/.nodenv",
    "GOENV_ROOT": "/.goenv",
    "ASDF_DATA_DIR": "/.asdf",
    "MISE_DATA_DIR": "/.local/share/mise",
    "VOLTA_HOME": "/.volta",
}
_CHOICES = ("PYENV_VERSION", "RBENV_VERSION", "NODENV_VERSION", "GOENV_VERSION", "RUSTUP_TOOLCHAIN")
_OF_A_RUNTIME = ("bin", "lib", "lib64", "libexec", "include", "conf", "jmods", "release", "share/cmake*", "go")
_RUNTIMES = re.compile(r"python[\d.]*|node|ruby|java|mvn|gradle|cmake|go")


def shown_for(commands: Sequence[Sequence[str]]) -> list[Path]:
    """Each command is a program and its arguments."""
    return [
        *own_python(),
        *_version_managers(),
        *usual_tools(),
        *needed_by(argv[0] for argv in commands),
        *(Path(word) for argv in commands for word in argv[1:] if _is_script(word, argv)),
    ]


def usual_tools() -> tuple[Path, ...]:
    folders = filter(os.path.isdir, os.environ.get("PATH", "").split(os.pathsep))
    return _usual_tools(tuple((folder, os.stat(folder).st_mtime_ns) for folder in folders))


@functools.lru_cache(maxsize=1)
def _usual_tools(_version_of_path: object) -> tuple[Path, ...]:
    """Looked up again only when a folder of the PATH has changed, since it takes longer than a sandbox's start."""
    managed = _version_managers()
    return tuple(path for path in needed_by(TOOLS) if not is_under(path, managed))


def _manager_roots() -> dict[str, str]:
    """Of those that the PATH leads into, by the variable that names each."""
    folders = os.environ.get("PATH", "").split(os.pathsep)
    roots: dict[str, str] = {}
    for name, usual in _MANAGERS.items():
        at_usual = [folder[: folder.index(usual) + len(usual)] for folder in folders if f"{usual}/" in folder]
        for root in (*filter(None, [os.environ.get(name)]), *at_usual):
            if any(is_under(folder, [root]) for folder in folders):
                roots.setdefault(name, root)
    rustup = os.environ.get("RUSTUP_HOME") or os.path.expanduser("~/.rustup")
    return roots | ({"RUSTUP_HOME": rustup} if os.path.isdir(rustup) else {})


def _version_managers() -> list[Path]:
    return list(map(Path, _manager_roots().values()))


def variables() -> dict[str, str]:
    """What makes a version manager choose as it does in the person's own shell."""
    return _manager_roots() | {name: os.environ[name] for name in _CHOICES if name in os.environ}


def own_python() -> list[Path]:
    """Dropline's Python, which often lives under a home folder. A prefix such as ~/.local holds much else."""
    return [part for prefix in (sys.prefix, sys.base_prefix) for part in _installation(prefix)]


def _installation(prefix: str) -> list[Path]:
    """As one path where that shows nothing more, because each mount slows every command."""
    parts = [path for name in _NEEDED if os.path.exists(path := os.path.join(prefix, name))]
    with suppress(OSError):
        links = map(os.path.realpath, filter(os.path.islink, parts))
        stays_inside = all(is_under(target, [os.path.realpath(prefix)]) for target in links)
        others = (name for name in os.listdir(prefix) if os.path.join(prefix, name) not in parts)
        if parts and stays_inside and all(_tells_nothing(prefix, name) for name in others):
            return [Path(prefix)]
    return list(map(Path, parts))


def _tells_nothing(prefix: str, name: str) -> bool:
    path = os.path.join(prefix, name)
    if name == "share":
        return all(_tells_nothing(prefix, f"share/{inner}") for inner in os.listdir(path))
    return name in _HARMLESS or (os.path.isfile(path) and not os.path.getsize(path))


def needed_by(programs: Iterable[str]) -> list[Path]:
    """The programs that the operator named, each with the virtual environment or npm packages that it runs from."""
    paths: list[Path] = []
    for program in dict.fromkeys(programs):
        if "/" in program and not os.path.isabs(program):
            continue  # it is in the workspace, whatever the current folder holds under that name
        if not (found := shutil.which(program)):
            continue
        real = os.path.realpath(found)
        if is_under(found, SYSTEM) and is_under(real, SYSTEM):
            continue
        for path in dict.fromkeys((str(Path(found).absolute()), real)):
            paths += [Path(path), *_virtual_environment(os.path.dirname(os.path.dirname(path)))]
        paths += _runtime(Path(real))
        # It needs node, and the packages that were installed with it, which may lie beside its own.
        before, modules, _ = real.partition("/node_modules/")
        if modules:
            paths += [Path(before + modules), *needed_by(["node"] if program != "node" else [])]
    return paths


def _runtime(program: Path) -> list[Path]:
    """What a language's own program needs beside it, where nvm, conda, SDKMAN or an archive has put it."""
    prefix = program.parent.parent
    is_shared = prefix in (Path.home(), Path.home() / ".local", Path("/")) or is_under(program, SYSTEM)
    if is_shared or program.parent.name != "bin" or not _RUNTIMES.fullmatch(program.name):
        return []
    if (prefix / "pkg" / "tool").is_dir():  # Go needs all of its root
        return [prefix]
    return [path for pattern in _OF_A_RUNTIME for path in prefix.glob(pattern)]


def _virtual_environment(prefix: str) -> list[Path]:
    try:
        settings = fs.read(f"{prefix}/pyvenv.cfg").decode(errors="replace")
    except OSError:
        return []
    home = re.search(r"^home\s*=\s*(/.+?)\s*$", settings, re.MULTILINE)
    return [*_installation(prefix), *(_installation(str(Path(home[1]).parent)) if home else [])]


def search_path(sandbox: Sandbox, read: tuple[Path, ...]) -> str:
    """The host's PATH, in its order, without the folders that a command cannot see."""
    folders = []
    for folder in map(Path, filter(os.path.isabs, os.environ.get("PATH", "").split(os.pathsep))):
        if sandbox.shows(folder, read) or any(path.parent == folder for path in read):
            folders.append(str(folder))
    return os.pathsep.join(dict.fromkeys([*folders, *_STANDARD, f"{sys.prefix}/bin"]))


def _is_script(word: str, argv: Sequence[str]) -> bool:
    """The file that an interpreter is told to run, as in `[python3, /opt/agent.py]`. No other argument is shown."""
    is_interpreter = os.path.basename(argv[0]).rstrip("0123456789.") in ("sh", "bash", "python", "node", "ruby", "perl")
    first_operand = next((argument for argument in argv[1:] if not argument.startswith("-")), None)
    return is_interpreter and word == first_operand and os.path.isabs(word) and os.path.isfile(word)
