"""Guess `setup` and `verify` from a repository's files, so that they work in the sandbox.

There, HOME is new for each checkout, the system is read-only, and only `setup` has a network.
"""

import json
import os
import re
import shlex
import shutil
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dropline.sandbox.bubblewrap import SYSTEM

Files = Mapping[str, str]  # every name at the top of the repository, with the text of those in WORTH_READING

_TEST_REQUIREMENTS = tuple(
    name for kind in ("dev", "test") for name in (f"requirements-{kind}.txt", f"{kind}-requirements.txt")
)
_MAKEFILES = ("GNUmakefile", "makefile", "Makefile")
WORTH_READING = ("pyproject.toml", "uv.lock", "package.json", *_MAKEFILES)
_CA_VARIABLES = ("SSL_CERT_FILE", "PIP_CERT", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS", "CARGO_HTTP_CAINFO")
_SHOWN_CERTIFICATES = ("/etc/ssl/certs/", "/etc/ssl/cert.pem", "/etc/pki/tls/certs/", "/etc/pki/ca-trust/", "/usr/")


@dataclass(frozen=True)
class Guess:
    kind: str = ""
    setup: tuple[str, ...] = ()  # lines of a shell script
    verify: str = ""
    read: tuple[str, ...] = ()


@dataclass(frozen=True)
class Toolchains:
    """The folders outside the system's own that each toolchain needs. None of them holds credentials."""

    node: tuple[str, ...] = ()
    go: tuple[str, ...] = ()
    cargo: tuple[str, ...] = ()
    rustup: str = ""


def guess(files: Files, tools: Toolchains) -> Guess:
    if "uv.lock" in files:
        return _uv(files)
    if "Cargo.toml" in files:
        return _rust(tools)
    if "go.mod" in files:
        return Guess("Go", ("go mod download",), "go test ./...", tools.go)
    if {"pyproject.toml", "setup.py", "requirements.txt"} & files.keys():
        return _pip(files)
    if "package.json" in files:
        return _node(files, tools)
    for target in ("test", "check"):
        if any(re.search(rf"^{target}\s*:(?!=)", files.get(name, ""), re.MULTILINE) for name in _MAKEFILES):
            return Guess("make", (), f"make {target}")
    return Guess()


def _uv(files: Files) -> Guess:
    extra = _for_tests(_project(files), "project", "optional-dependencies")
    group = _for_tests(_project(files), "dependency-groups")
    sync = "uv sync --frozen"
    if extra:
        sync += f" --extra {extra}"
    if group:
        sync += f" --group {group}"
    runner = "pytest -q" if 'name = "pytest"' in files["uv.lock"] else "python -m unittest"
    return Guess("Python with uv", (sync,), f"uv run --no-sync {runner}")


def _pip(files: Files) -> Guess:
    project = _project(files)
    wanted = [f"-r {name}" for name in ("requirements.txt", *_TEST_REQUIREMENTS) if name in files]
    if "setup.py" in files or "build-system" in project or "project" in project:
        extra = _for_tests(project, "project", "optional-dependencies")
        wanted.append(f"-e '.[{extra}]'" if extra else "-e .")
    group = _for_tests(project, "dependency-groups")
    if group:  # listed, since only a recent pip has --group
        wanted += [shlex.quote(item) for item in project["dependency-groups"][group] if _is_one_line(item)]
    setup = ("python3 -m venv ~/venv", f"~/venv/bin/pip install -q {' '.join([*wanted, 'pytest'])}")
    return Guess("Python with pip", setup, "~/venv/bin/python -m pytest -q")


def _is_one_line(item: object) -> bool:
    return isinstance(item, str) and item.isprintable() and not item.startswith("-")


def _project(files: Files) -> dict[str, Any]:
    try:
        return tomllib.loads(files.get("pyproject.toml", ""))
    except (tomllib.TOMLDecodeError, RecursionError):
        return {}


def _for_tests(table: object, *path: str) -> str:
    """The name of the list at `path` that most likely holds what the tests need."""
    for key in path:
        table = table.get(key) if isinstance(table, dict) else None
    lists = table if isinstance(table, dict) else {}
    return next((name for name in ("test", "tests", "testing", "dev") if isinstance(lists.get(name), list)), "")


def _node(files: Files, tools: Toolchains) -> Guess:
    # Corepack keeps the package manager under HOME, where it lasts from `setup` to `verify`.
    if "pnpm-lock.yaml" in files:
        manager, install = "corepack pnpm", "install --frozen-lockfile"
    elif "yarn.lock" in files and ".yarnrc.yml" in files:
        manager, install = "corepack yarn", "install --immutable"
    elif "yarn.lock" in files:
        manager, install = "corepack yarn", "install --frozen-lockfile"
    elif "package-lock.json" in files:
        manager, install = "npm", "ci"
    else:
        manager, install = "npm", "install --no-package-lock"
    verify = f"{manager} test" if _has_test_script(files["package.json"]) else ""
    return Guess("Node", (f"{manager} {install}",), verify, tools.node)


def _has_test_script(package_json: str) -> bool:
    try:
        return "no test specified" not in json.loads(package_json)["scripts"]["test"]
    except (ValueError, LookupError, TypeError, RecursionError):
        return False


def _rust(tools: Toolchains) -> Guess:
    setup, read = ["cargo fetch"], list(tools.cargo)
    if tools.rustup:  # it looks for its toolchains under HOME
        setup.insert(0, f"ln -sfn {shlex.quote(tools.rustup)} ~/.rustup")
        read.append(tools.rustup)
    return Guess("Rust", tuple(setup), "cargo test --offline --target-dir ~/target", tuple(read))


def installed() -> Toolchains:
    node, go, cargo = (_outside_the_system(program) for program in ("node", "go", "cargo"))
    rustup = Path(os.environ.get("RUSTUP_HOME") or Path.home() / ".rustup").absolute()
    is_node_alone = node and node.parent.parent not in (Path.home(), Path.home() / ".local")
    return Toolchains(
        # Not the whole prefix: its etc/npmrc may hold a token, as ~/.cargo may beside bin.
        node=_with_link("node", node.parent, node.parents[1] / "lib/node_modules") if node and is_node_alone else (),
        go=_with_link("go", go.parent.parent) if go and (go.parent.parent / "pkg/tool").is_dir() else (),
        cargo=_with_link("cargo", cargo.parent) if cargo and (cargo.parent / "rustc").exists() else (),
        rustup=str(rustup) if (rustup / "toolchains").is_dir() else "",
    )


def certificate_variables(environment: Mapping[str, str]) -> list[str]:
    """Those that are set to a file that every sandbox sees. A proxy's address may hold a password, so is left out."""
    return [name for name in _CA_VARIABLES if environment.get(name, "").startswith(_SHOWN_CERTIFICATES)]


def _outside_the_system(program: str) -> Path | None:
    found = shutil.which(program)
    if not found or "shims" in Path(found).parts:
        return None
    path = Path(found).resolve()
    return None if any(map(path.is_relative_to, SYSTEM)) else path


def _with_link(program: str, *folders: Path) -> tuple[str, ...]:
    """Also the folder of a link on PATH. Shown alone, the link would be a copy that cannot find its installation."""
    on_path = Path(shutil.which(program) or "").absolute().parent
    is_needed = on_path.name == "bin" and not any(map(on_path.is_relative_to, (*folders, *map(Path, SYSTEM))))
    if is_needed:
        folders = (*folders, on_path)
    return tuple(str(folder) for folder in folders if folder.exists())
