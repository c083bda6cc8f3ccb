"""Read from a home all that the digest and the notifications are made of. Nothing here changes a task."""

import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from dropline import clock
from dropline.channels import health
from dropline.config import Config
from dropline.errors import ConfigError
from dropline.folders import APPROVED, ERROR, GATED, INBOX, ROUTED, WORKING, Folder
from dropline.home import Home
from dropline.money import accounts
from dropline.money.accounts import Entry
from dropline.money.standing import standing
from dropline.morning import memo
from dropline.patrol.incidents import Incident, incidents
from dropline.running import halt, presence
from dropline.schedules import dropping
from dropline.store import journal, records
from dropline.store.journal import Event
from dropline.store.outbox import Outbox
from dropline.store.survey import Row, survey
from dropline.task.record import Record

UNDER_WAY = (INBOX, GATED, ROUTED, WORKING, APPROVED)


@dataclass(frozen=True)
class Alert:
    """Something outside the tickets that stands in the line's way."""

    text: str
    key: str = ""  # the same for as long as it lasts; without one, it is worth no notification
    case: tuple[str, str] | None = None  # the `kind` and `about` of the patrol's incident for the same fault


@dataclass(frozen=True)
class Facts:
    since: float
    now: float
    counts: Mapping[Folder, int]
    rows: Sequence[Row]  # every task in the queues
    records: Mapping[str, Record]  # of those, of their parents, and of each task that the events name
    events: Sequence[Event] = ()
    calls: Sequence[Entry] = ()
    incidents: Sequence[Incident] = ()
    alerts: Sequence[Alert] = ()


def gather(home: Home, config: Config, since: float | None = None, now: float | None = None) -> Facts:
    """With no `since`, only how things stand, and no history."""
    now = time.time() if now is None else now
    found = survey(home)
    rows = [row for rows in found.rows.values() for row in rows]
    events, calls = [], []
    if since is not None:
        start = clock.stamp(since)
        events = [event for event in journal.read(home, since) if event.at >= start]
        calls = [entry for entry in accounts.entries(home, since) if entry.at >= start]
    known = _records(home, {*(row.card.id for row in rows), *(event.id for event in events)})
    alerts = _alerts(home, config, sum(row.place.folder in UNDER_WAY and row.card.waiting != "after" for row in rows))
    for place, why in found.strays:
        # Only what the line has set aside is news. Any other stray may be a file that is half written.
        alerts.append(Alert(f"{place} is not a task: {why}", place if place.startswith(ERROR) else ""))
    return Facts(
        now if since is None else since, now, found.counts, rows, known, events, calls, incidents(home), alerts
    )


def _records(home: Home, ids: set[str]) -> dict[str, Record]:
    known: dict[str, Record] = {}
    while ids:
        with suppress(ConfigError):  # a newer Dropline's, whose file is among the strays
            if (task_id := ids.pop()) and task_id not in known and (record := records.load(home, task_id)):
                known[task_id] = record
                ids.update([record.replaced_by] if record.ended else record.after)
    return known


def _alerts(home: Home, config: Config, under_way: int) -> list[Alert]:
    alerts = []
    if under_way and not presence.holder(home):
        alerts.append(Alert(f"The scheduler is not running, with {under_way} under way. Start it with `dropline run`."))
    if paused := halt.halted(home):
        alerts.append(Alert(f"The line was {paused}. `dropline resume` lets it go on."))
    for pause in standing(home, config).pauses:
        # An outage ends by itself, where credit and budgets are a person's to raise.
        key = f"{pause.waiting}:{pause.model}" * (pause.waiting != "outage")
        alerts.append(Alert(f"Paused: {pause}", key, ("provider", pause.waiting)))
    alerts += [Alert(problem, problem) for problem in dropping.problems(home, config)] if config.schedules else []
    # These have no key, since the patrol tells of them once they have lasted.
    alerts += [Alert(problem, case=("channel", name)) for name, problem in health.problems(home).items()]
    alerts += [Alert(trouble, case=("outbox", "")) for trouble in Outbox(home).troubles()]
    if config.notify:
        alerts += [Alert(each.fault) for each in memo.load(home).values() if each.fault]
    return alerts
