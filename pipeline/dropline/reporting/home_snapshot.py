"""Read from a home all that the digest and the notifications are made of. Nothing here changes a task."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from dropline.config import Config
from dropline.home import APPROVED, ERROR, GATED, INBOX, ROUTED, WORKING, Folder, Home, NewerFormat
from dropline.llm import accounts
from dropline.llm.accounts import Entry
from dropline.patrol.incidents import Incident, incidents
from dropline.reporting.alerts import Alert, Topic, alerts_in
from dropline.scheduler.liveness import scheduler_status
from dropline.store import journal, records
from dropline.store.index import Row, survey
from dropline.store.journal import Event
from dropline.task.record import Record
from dropline.util import clock

UNDER_WAY = (INBOX, GATED, ROUTED, WORKING, APPROVED)


@dataclass(frozen=True)
class HomeSnapshot:
    since: float
    now: float
    counts: Mapping[Folder, int]
    rows: Sequence[Row]  # every task in the queues
    records: Mapping[str, Record]  # of those, of their parents, and of each task that the events name
    events: Sequence[Event] = ()
    calls: Sequence[Entry] = ()
    incidents: Sequence[Incident] = ()
    alerts: Sequence[Alert] = ()


def gather(home: Home, config: Config, since: float | None = None, now: float | None = None) -> HomeSnapshot:
    """With no `since`, only how things stand, and no history."""
    now = time.time() if now is None else now
    found = survey(home)
    rows = [row for rows in found.rows.values() for row in rows]
    events, calls = [], []
    if since is not None:
        start = clock.stamp(since)
        events = [event for event in journal.read(home, since) if event.at >= start]
        calls = [entry for entry in accounts.entries(home, since) if entry.at >= start]
    known = _records(home, {*(row.entry.id for row in rows), *(event.id for event in events)})
    alerts = alerts_in(home, config)
    under_way = sum(row.place.folder in UNDER_WAY and row.entry.waiting != "after" for row in rows)
    if under_way and not scheduler_status(home).moves_tasks:
        text = f"The scheduler is not running, with {under_way} under way. Start it with `dropline run`."
        alerts.insert(0, Alert(Topic.SCHEDULER, text))
    for place, why in found.strays:
        # Only what the line has set aside is worth a notification. Any other stray may be a file that is half written.
        alerts.append(Alert(Topic.FILES, f"{place} is not a task: {why}", place if place.startswith(ERROR) else ""))
    return HomeSnapshot(
        now if since is None else since, now, found.counts, rows, known, events, calls, incidents(home), alerts
    )


def _records(home: Home, ids: set[str]) -> dict[str, Record]:
    known: dict[str, Record] = {}
    while ids:
        task_id = ids.pop()
        if not task_id or task_id in known:
            continue
        try:
            record = records.load(home, task_id)
        except NewerFormat:  # its file is among the strays
            continue
        if record:
            known[task_id] = record
            ids.update([record.replaced_by] if record.ended else record.after)
    return known
