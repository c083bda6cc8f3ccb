"""Small typed JSON files under state/. One that is missing or damaged reads as None, and its reader starts afresh."""

from pathlib import Path
from typing import TypeVar

import msgspec

from dropline import fs

T = TypeVar("T")


def load(path: Path, kind: type[T], *, ignoring: type[OSError] = FileNotFoundError) -> T | None:
    """Other faults of the disk are raised, since starting afresh over a sound file could do something twice."""
    try:
        return msgspec.json.decode(path.read_bytes(), type=kind)
    except (ignoring, msgspec.MsgspecError, UnicodeDecodeError):
        return None


def load_all(folder: Path, kind: type[T], *, ignoring: type[OSError] = FileNotFoundError) -> list[T]:
    """In the order of their names."""
    found = (load(path, kind, ignoring=ignoring) for path in sorted(folder.glob("*.json")))
    return [each for each in found if each is not None]


def save(path: Path, value: object, *, durable: bool = True) -> None:
    fs.replace(path, msgspec.json.encode(value) + b"\n", durable=durable)
