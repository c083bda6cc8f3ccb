"""Which file events matter to the line, however they were learnt of."""

import os
from collections.abc import Iterable

from dropline import names
from dropline.home import Home, Place, is_listed
from dropline.running.wire import Hint

Sighting = tuple[str, str, bool | None]  # a folder's path, a name in it, and whether that was renamed in or written


class Sightings:
    def __init__(self, home: Home) -> None:
        self._folders = {str(path): folder for folder, path in home.folders.items()}
        self._landmarks = {os.path.split(path) for path in (str(home.config), str(home.queues), *self._folders)}

    def hints(self, sightings: Iterable[Sighting]) -> list[Hint]:
        """One for each place, with the last that is known of how its file got there."""
        ways: dict[tuple[str, str], bool | None] = {}
        for parent, name, renamed_in in sightings:
            ways[parent, name] = ways.get((parent, name)) if renamed_in is None else renamed_in
        hints = [] if self._landmarks.isdisjoint(ways) else [Hint(None)]
        for (parent, name), renamed_in in ways.items():
            if (folder := self._folders.get(parent)) and is_listed(folder, name):
                hints.append(Hint(Place(folder, names.packed(name)), renamed_in))
        return hints
