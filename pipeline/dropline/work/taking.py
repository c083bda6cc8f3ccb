"""Whether a person has taken a running ticket's file, or has only renamed or saved it."""

import os
import time
from contextlib import suppress

from dropline.folders import QUEUES, WORKING
from dropline.home import Place
from dropline.store import records
from dropline.store.ledger import Ledger
from dropline.store.task import holds
from dropline.work.pool import Worker

_AWAY_SECONDS = 1.0  # vim takes a file away while it saves


def is_taken(ledger: Ledger, worker: Worker) -> bool:
    """Notes in `worker` where its file was last seen."""
    home = ledger.home
    with suppress(FileNotFoundError):
        if os.lstat(home.path(worker.place)).st_ino == worker.inode and not worker.missing_since:
            return False
    with ledger.lock():
        record = records.load(home, worker.task_id)
        if record and record.worker != worker.token:
            return bool(record.worker)  # with none, it has moved the file on itself and is tidying up
        if not record or not record.open_round:
            return True
        for place in [worker.place, *home.list(WORKING)]:
            if holds(home, place, worker.task_id):
                with suppress(FileNotFoundError):
                    worker.place, worker.inode, worker.missing_since = place, os.lstat(home.path(place)).st_ino, 0
                return False
        if any(holds(home, Place(folder, worker.place.name), worker.task_id) for folder in QUEUES):
            return True
    worker.missing_since = worker.missing_since or time.monotonic()
    return time.monotonic() - worker.missing_since >= _AWAY_SECONDS
