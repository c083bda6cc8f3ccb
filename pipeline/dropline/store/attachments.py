"""Where the files that came with a message are kept. They stay there while its task moves from folder to folder."""

from pathlib import Path

from dropline.home import Home
from dropline.store import records
from dropline.task.record import Origin, Record


def folder_of(home: Home, origin: Origin) -> Path:
    """Named as the event's task is, barring a clash of ids."""
    return home.state / "attachments" / next(origin.task_ids())


def folders_for(home: Home, ticket: Record) -> list[Path]:
    """Those of its own message, and of each that was delivered to it."""
    messages = (records.load(home, said.message) for said in ticket.inputs if said.message)
    folders = (folder_of(home, each.origin) for each in (ticket, *messages) if each and each.origin)
    return [folder for folder in dict.fromkeys(folders) if folder.is_dir()]
