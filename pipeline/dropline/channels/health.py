"""How each channel's fetching goes, for `status` and whatever else watches the line."""

import time
from contextlib import suppress
from pathlib import Path

from dropline import fs
from dropline.home import Home
from dropline.store import journal

_KEPT = 400 * 86400  # seconds; what comes round once a year is still known


def folder_of(home: Home) -> Path:
    """Where a fetcher keeps what it remembers, in files that start with its channel's name."""
    return home.state / "channels"


def long_unchanged(folder: Path, seconds: float = _KEPT) -> list[Path]:
    """Those of a fetcher's notes that are old enough to forget."""
    found = []
    for path in folder.glob("*"):
        with suppress(FileNotFoundError):
            if path.stat().st_mtime < time.time() - seconds:
                found.append(path)
    return found


def problems(home: Home) -> dict[str, str]:
    """Why each channel's last fetch failed."""
    found = {}
    for path in sorted(folder_of(home).glob("*.problem")):
        with suppress(FileNotFoundError):
            found[path.stem] = path.read_text(errors="replace").strip()
    return found


def fetched_at(home: Home, name: str) -> float | None:
    """When the channel was last fetched with no problem."""
    with suppress(FileNotFoundError):
        return (folder_of(home) / f"{name}.fetched").stat().st_mtime
    return None


def note(home: Home, name: str, problem: str) -> None:
    """A problem shows while it lasts, and the journal has each once."""
    folder = folder_of(home)
    if not problem:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"{name}.fetched").touch()
    if problems(home).get(name, "") != problem:
        path = folder / f"{name}.problem"
        fs.replace(path, f"{problem}\n".encode(), durable=False) if problem else path.unlink(missing_ok=True)
        journal.remark(home, "fetch", problem or f"channels.{name}: fetching works again")


def forget(home: Home, name: str) -> None:
    (folder_of(home) / f"{name}.problem").unlink(missing_ok=True)
