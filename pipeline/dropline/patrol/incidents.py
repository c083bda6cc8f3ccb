"""What the patrol has found, and when it last ran: plain files under state/patrol/, which only the patrol writes."""

import time
from pathlib import Path

import msgspec

from dropline import jsonfiles
from dropline.home import Home

_LONGEST_RUN = 600  # seconds; a patrol may wait for a model


class Incident(msgspec.Struct, frozen=True):
    """One fault, from when it is found until it clears. The same fault at a later time is another incident."""

    key: str  # never used twice, and fit for a file's name
    kind: str  # scheduler, script, lock, queue, stall, loop, drift, channel, outbox, provider, disk or config
    ticket: str  # an id, or nothing for a fault of the line
    summary: str  # one line, with the latest remedy
    opened: float
    cleared: float = 0
    needs_person: bool = False  # no remedy is left; it may turn true while the incident is open
    about: str = ""  # which one of its kind: a ticket, a folder, a channel
    remedies: tuple[str, ...] = ()  # what the patrol did, oldest first

    @property
    def is_told_otherwise(self) -> bool:
        """A held ticket, or a pause for credit, asks for a person by itself. The incident would say it twice."""
        return self.needs_person and (bool(self.ticket) or self.kind == "provider")


def folder_of(home: Home) -> Path:
    return home.state / "patrol"


def incidents(home: Home) -> list[Incident]:
    """Open and cleared ones, oldest first."""
    found = jsonfiles.load_all(folder_of(home) / "incidents", Incident, ignoring=OSError)
    return sorted(found, key=lambda incident: (incident.opened, incident.key))


def still_open(home: Home) -> list[Incident]:
    """Those that need a person come first."""
    return sorted((each for each in incidents(home) if not each.cleared), key=lambda each: not each.needs_person)


def save(home: Home, incident: Incident) -> None:
    jsonfiles.save(_path(home, incident), incident)


def forget(home: Home, incident: Incident) -> None:
    _path(home, incident).unlink(missing_ok=True)


def _path(home: Home, incident: Incident) -> Path:
    return folder_of(home) / "incidents" / f"{incident.key}.json"


def last_run(home: Home) -> float | None:
    """When a patrol last finished, or None if none has."""
    try:
        return (folder_of(home) / "ran").stat().st_mtime
    except OSError:
        return None


def is_overdue(ran: float, every: float) -> bool:
    return time.time() - ran > 2 * every + _LONGEST_RUN


def note_run(home: Home) -> None:
    """The time is the file's own, so that it can be noted on a full disk."""
    folder_of(home).mkdir(exist_ok=True)
    (folder_of(home) / "ran").touch()
