"""Put a new file in a folder, whole and in one step."""

import os
from contextlib import suppress

from dropline import fs, names
from dropline.folders import QUEUES, Folder
from dropline.home import Home, Place


def drop(home: Home, folder: Folder, name: str, data: bytes) -> Place:
    """The file gets a name that no open task has, so that the name alone finds it from then on."""
    home.create()
    draft = home.state / f".drop-{os.getpid()}.tmp"
    try:
        fs.write(draft, data)
        fs.sync([draft])
        for free in names.with_suffixes(name, "new"):
            if not any(os.path.lexists(home.path(Place(queue, free))) for queue in QUEUES):
                with suppress(FileExistsError):
                    fs.rename_new(draft, home.path(place := Place(folder, free)))
                    fs.sync([home.folders[folder]])
                    return place
        raise AssertionError("the names never run out")
    finally:
        draft.unlink(missing_ok=True)
