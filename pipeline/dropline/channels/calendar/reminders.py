"""When an event's reminders are due."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta, tzinfo

from dropline.channels import effort
from dropline.channels.calendar import events
from dropline.channels.calendar.events import Occurrence, Series
from dropline.channels.mail.headers import digest

LATEST = timedelta(days=1)  # once its event is over, a reminder that was missed for longer is of no use
EARLIEST = timedelta(days=62)  # before its event


@dataclass(frozen=True)
class Reminder:
    key: str  # the same however the event is reworded, and whichever zone it is written or read in
    due: datetime
    occurrence: Occurrence
    note: str


def around(
    series: Series, now: datetime, before: timedelta | None, owners: Collection[str], zone: tzinfo
) -> list[Reminder]:
    """Past and coming ones, in order. `before` is for an event that has no alarm of its own."""
    if before is None and not any(event.walk("VALARM") for event in series.events):
        return []
    occurrences = series.between(now - LATEST, now + EARLIEST, zone)
    found: dict[str, Reminder] = {}
    with effort.reading(series.label, 5):
        for occurrence in occurrences:
            if events.answer_of(occurrence.event, owners) != "DECLINED":
                for reminder in _of(series.uid, occurrence, before, zone):
                    found.setdefault(reminder.key, reminder)
    return sorted(found.values(), key=lambda reminder: reminder.due)


def due(reminders: list[Reminder], now: datetime, start: float, last: float) -> list[Reminder]:
    """`start` is when the channel began, and `last` when this event was last reminded of.

    Of several that have piled up for one occurrence, the newest speaks for all.
    """
    newest = {
        reminder.occurrence.start: reminder
        for reminder in reminders
        if last < reminder.due.timestamp() <= now.timestamp()
        and (reminder.due.timestamp() >= start or reminder.occurrence.start > now)
        and (reminder.due > now - LATEST or reminder.occurrence.end > now)
    }
    return list(newest.values())


def _of(uid: str, occurrence: Occurrence, before: timedelta | None, zone: tzinfo) -> Iterator[Reminder]:
    event = occurrence.event
    start = events.instant(event["DTSTART"].dt)
    alarms = [each for each in event.walk("VALARM") if events.text_of(each, "ACTION").upper() != "NONE"]
    if not alarms and before is not None:
        yield Reminder(digest(uid, start, -before), occurrence.start - before, occurrence, "")
    for alarm in alarms:
        trigger, note = alarm["TRIGGER"], events.text_of(alarm, "DESCRIPTION")
        if isinstance(trigger.dt, timedelta):
            is_from_end = str(trigger.params.get("RELATED", "")).upper() == "END"
            at = (occurrence.end if is_from_end else occurrence.start) + trigger.dt
            yield Reminder(digest(uid, start, trigger.dt, *["end"] * is_from_end), at, occurrence, note)
        else:
            yield Reminder(digest(uid, events.instant(trigger.dt)), events.moment(trigger.dt, zone), occurrence, note)
