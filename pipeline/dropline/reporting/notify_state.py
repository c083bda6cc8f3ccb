"""What each notification service has been told, in state/notify/told.json."""

from pathlib import Path

import msgspec

from dropline.home import Home
from dropline.util import fs
from dropline.util.timetable import Mark

_SPARE_BYTES = 16_384


class NotifyState(msgspec.Struct, frozen=True, omit_defaults=True):
    told: dict[str, float] = {}  # each need's key, with 0 while it lasts and then the time when it was first missed
    gathering: float = 0  # since when something has been waiting to be told
    sent: float = 0
    digest: Mark = Mark()
    digested: float = 0  # the end of the last digest's period
    sending: str = ""  # the title of a message whose fate is not known
    fault: str = ""
    failures: int = 0
    failed: float = 0


def path_of(home: Home) -> Path:
    return home.state / "notify" / "told.json"


def load(home: Home) -> dict[str, NotifyState]:
    return fs.load_json(path_of(home), dict[str, NotifyState]) or {}


def save(home: Home, memos: dict[str, NotifyState]) -> None:
    """The file keeps spare room, so that a message about a full disk can still be recorded, and so be sent."""
    path, data = path_of(home), msgspec.json.encode(memos)
    try:
        fs.replace(path, data + b" " * _SPARE_BYTES)
    except OSError as error:
        if not fs.is_disk_fault(error) or not path.exists() or len(data) > path.stat().st_size:
            raise
        fs.write(path, data.ljust(path.stat().st_size))
        fs.sync([path])
