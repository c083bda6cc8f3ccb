"""`dropline pause`: while state/paused exists, no new work starts."""

from contextlib import suppress

from dropline import clock, fs
from dropline.home import Home
from dropline.store import journal
from dropline.text import one_line


def halted(home: Home) -> str:
    """Who paused the line, when and why. Nothing if it is not paused."""
    with suppress(FileNotFoundError):
        return one_line((home.state / "paused").read_text(errors="replace"), 300) or "paused by hand"
    return ""


def pause(home: Home, person: str, reason: str) -> None:
    why = f": {reason}" if reason else ""
    fs.replace(home.state / "paused", f"paused by {person} at {clock.stamp()}{why}\n".encode())
    journal.remark(home, person, f"paused the line{why}")


def resume(home: Home, person: str) -> None:
    (home.state / "paused").unlink(missing_ok=True)
    fs.sync([home.state])
    journal.remark(home, person, "resumed the line")
