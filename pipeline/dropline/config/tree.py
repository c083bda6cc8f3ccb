"""What holds for every section of the settings, so that a new one cannot forget it.

A section may have a method `problems(config)`. A key that ends in `_env` or `_file` names a secret.
"""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict, replace

from dropline.config.core import Command
from dropline.config.values import HomePath, Key, absolute_path

_SECRET_BYTES = 16_384
_walked: list[tuple[Struct, list[tuple[str, Any]]]] = []


def sections(value: object, key: Key = ()) -> Iterator[tuple[Key, Struct]]:
    if isinstance(value, Struct):
        yield key, value
        value = asdict(value)
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from sections(inner, (*key, name))


def problems(config: Struct) -> Iterator[tuple[Key, str]]:
    for key, section in sections(config):
        if check := getattr(section, "problems", None):
            yield from (((*key, *under), problem) for under, problem in check(config))


def anchored(value: Any, home: Path, name: str = "") -> Any:
    """With each `HomePath` and each secret's file taken from the home."""
    if isinstance(value, Struct):
        return replace(value, **{field: anchored(inner, home, field) for field, inner in asdict(value).items()})
    if isinstance(value, dict):
        return {key: anchored(inner, home) for key, inner in value.items()}
    if isinstance(value, Command):
        return value.anchored(home)
    if isinstance(value, tuple):
        return tuple(anchored(inner, home, name) for inner in value)
    is_path = isinstance(value, HomePath) or (isinstance(value, str) and name.endswith("_file"))
    return absolute_path(value, home) if is_path and value else value


def secret_files(config: Struct) -> list[str]:
    return _named(config, "_file")


def secret_variables(config: Struct) -> list[str]:
    return _named(config, "_env")


def secrets(config: Struct) -> list[str]:
    """Those that can be read."""
    found = [os.environ.get(variable, "") for variable in _named(config, "_env")]
    for path in secret_files(config):
        try:
            with open(path, "rb") as file:
                found.append(file.read(_SECRET_BYTES).decode("utf-8-sig", errors="replace"))
        except OSError:
            continue
    return [secret for secret in map(str.strip, found) if secret]


def _named(config: Struct, ending: str) -> list[str]:
    """The last walk is kept, so that a forked worker need not repeat it."""
    if not _walked or _walked[0][0] is not config:
        fields = (pair for _, section in sections(config) for pair in asdict(section).items())
        _walked[:] = [(config, [(key, value) for key, value in fields if value and key.endswith(("_env", "_file"))])]
    values = (value for key, value in _walked[0][1] if key.endswith(ending))
    return [name for value in values for name in ([value] if isinstance(value, str) else value)]
