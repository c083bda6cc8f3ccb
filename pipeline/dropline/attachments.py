"""Where the files that came with a message are kept. They stay there while its task moves from folder to folder."""

from pathlib import Path

from dropline.home import Home
from dropline.task.record import Origin, new_id


def folder_of(home: Home, origin: Origin) -> Path:
    """Named as the event's task is, barring a clash of ids."""
    return home.state / "attachments" / new_id(f"{origin.source}\0{origin.event}\0{0}")
