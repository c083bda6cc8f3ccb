"""What a guess is made from, and what it holds."""

import json
import tomllib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from dropline.config.limits import Service

Files = Mapping[str, str]  # the text of every file in the repository, by its path

TOOLS = "~/tools"  # where `setup` installs a package manager that the host lacks


@dataclass(frozen=True)
class Host:
    """The person's machine."""

    env: Mapping[str, str] = field(default_factory=dict)
    which: Callable[[str], str | None] = lambda program: None
    read: Callable[[str], str] = lambda path: ""  # a file's text, or nothing; the path may start with ~
    exists: Callable[[str], bool] = lambda path: False


@dataclass(frozen=True)
class Guess:
    kind: str = ""
    setup: tuple[str, ...] = ()  # lines of a shell script
    verify: str = ""
    verify_files: str = ""
    installers: tuple[str, ...] = ()  # the tools whose index settings `setup` needs
    read: tuple[str, ...] = ()
    env: tuple[str, ...] = ()
    protected: tuple[str, ...] = (".github/**",)
    services: Mapping[str, Service] = field(default_factory=dict)  # only suggested
    notes: tuple[str, ...] = ()  # for the person


def toml(text: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError):
        return {}


def json_object(text: str) -> dict[str, Any]:
    try:
        return table(json.loads(text))
    except (ValueError, RecursionError):
        return {}


def table(value: object, *path: str) -> dict[str, Any]:
    """The mapping at `path`. A repository's files may hold anything, so whatever else is there counts as empty."""
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return {str(key): item for key, item in value.items()} if isinstance(value, dict) else {}


def items(value: object) -> list[Any]:
    """A list, where one value may stand for a list of one."""
    if value is None:
        return []
    return value if isinstance(value, list) else [value]


def has_path(files: Files, path: str) -> bool:
    """Whether the repository has that file or folder."""
    path = path.removeprefix("./").rstrip("/")
    return path in files or any(name.startswith(f"{path}/") for name in files)
