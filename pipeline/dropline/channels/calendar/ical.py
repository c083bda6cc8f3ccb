"""iCalendar text as series of occurrences, with their clashes, their reminders and their values for the prompts."""

import re
import warnings
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from itertools import product
from typing import Any

import icalendar
import recurring_ical_events
import x_wr_timezone  # type: ignore[import-untyped]

from dropline.channels import intake
from dropline.channels.mail.parse import digest
from dropline.channels.mail.settings import bare_address
from dropline.util.errors import BadText
from dropline.util.text import ends_of, one_line, unix

Event = Any  # an `icalendar.Event`, whose properties may hold anything
_TIMES = ("DTSTART", "DTEND", "DURATION", "RRULE", "RDATE", "EXDATE", "RECURRENCE-ID")
_ONCE = ("DTSTART", "DTEND", "DURATION", "RECURRENCE-ID")  # of two, the first counts
_TIMING = re.compile(rf"(?:{'|'.join(_TIMES)})(?:;.*)?:", re.IGNORECASE)
_PROPERTY = re.compile(r"[\w.-]+(?:;.*)?:")
_ZONE = re.compile(r"^BEGIN:VTIMEZONE\r\n.*?^END:VTIMEZONE\r\n", re.IGNORECASE | re.MULTILINE | re.DOTALL)
LATEST = timedelta(days=1)  # once its event is over, a reminder that was missed for longer is of no use
EARLIEST = timedelta(days=62)  # before its event
_MOST_TIMES = 5
_MOST_CLASHES = 20
_MOST_PEOPLE = 30
MOST_NOTES = 8000


@dataclass(frozen=True)
class Occurrence:
    start: datetime  # in UTC, where an hour is always an hour
    end: datetime
    event: Event

    @property
    def is_all_day(self) -> bool:
        return not isinstance(self.event["DTSTART"].dt, datetime)


@dataclass(frozen=True)
class Series:
    uid: str
    events: tuple[Event, ...]  # the event itself, and each occurrence that differs from it
    zones: tuple[Event, ...] = ()

    @property
    def main(self) -> Event:
        return next((event for event in self.events if "RECURRENCE-ID" not in event), self.events[0])

    @property
    def organiser(self) -> str:
        return address_in(first(self.main, "ORGANIZER"))

    @property
    def sequence(self) -> int:
        return max(map(sequence_of, self.events))

    @property
    def label(self) -> str:
        return f'the event "{one_line(text_of(self.main, "SUMMARY") or self.uid, 60)}"'

    @property
    def has_time(self) -> bool:
        return any("DTSTART" in event for event in self.events)

    def to_text(self) -> str:
        return str(self._calendar((*self.zones, *self.events)).to_ical().decode())

    def between(self, start: datetime, end: datetime, zone: tzinfo) -> list[Occurrence]:
        """Those that take place, in order. Dates, and times with no zone, are read in `zone`. Raises `BadText`."""
        with intake.cpu_limit(self.label, 5):
            for event, name in product(self.events, _TIMES):
                _values(event, name)
            events = [event for event in self.events if "DTSTART" in event or not is_cancelled(event)]
            if any("DTSTART" not in event for event in events):
                raise ValueError("it has no DTSTART")
            query = recurring_ical_events.of(self._calendar(events))
            found = [
                Occurrence(moment(event["DTSTART"].dt, zone), moment(event["DTEND"].dt, zone), event)
                for event in query.between(start.astimezone(zone), end.astimezone(zone))
                if not is_cancelled(event) and not is_cancelled(self._whole)
            ]
            return sorted(found, key=lambda occurrence: occurrence.start)

    @property
    def _whole(self) -> Event:
        return {} if "RECURRENCE-ID" in self.main else self.main

    @staticmethod
    def _calendar(parts: Iterable[Event]) -> Any:
        calendar = icalendar.Calendar()
        calendar.subcomponents.extend(parts)
        return calendar

    def gist(self) -> str:
        """Changes with the time, the place or the title, and not with how the same instant is written."""
        with intake.cpu_limit(self.label, 5):
            return digest(*sorted(map(_gist, self.events)))


def read(text: str, what: str) -> list[Series]:
    """Raises `BadText` unless it is a whole calendar. One that is cut short must not pass for one with less in it."""
    lines = _without_slips(text)
    marks = [line.upper() for line in lines if line.upper().startswith(("BEGIN:", "END:"))]
    if not marks or lines[0].upper() != "BEGIN:VCALENDAR" or marks[-1] != "END:VCALENDAR":
        raise BadText(f"{what} is no iCalendar text, or is cut short")
    while lines[-1].upper() != "END:VCALENDAR":  # such as a note from a cache
        lines.pop()
    # The library remembers zones by name, and Outlook gives many different ones the same name.
    icalendar.timezone.tzp.use_zoneinfo()
    by_uid: dict[str, list[Event]] = {}
    with intake.cpu_limit(what, 60), warnings.catch_warnings(action="ignore"):
        calendars = _parsed("\r\n".join(lines))
        zones = tuple(zone for calendar in calendars for zone in calendar.walk("VTIMEZONE"))
        for calendar in calendars:
            for event in _in_own_zone(calendar).walk("VEVENT"):
                if not text_of(event, "UID"):
                    event["UID"] = digest(text_of(event, "SUMMARY"), first(event, "DTSTART"))
                if text_of(calendar, "METHOD").upper() == "CANCEL":
                    event["STATUS"] = "CANCELLED"
                for name in _ONCE:
                    if isinstance(event.get(name), list):
                        event[name] = first(event, name)
                if "DTSTART" not in event and "RECURRENCE-ID" in event:
                    event["DTSTART"] = event["RECURRENCE-ID"]
                by_uid.setdefault(text_of(event, "UID"), []).append(event)
    return [Series(uid, tuple(events), zones) for uid, events in by_uid.items()]


def _without_slips(text: str) -> list[str]:
    """Its lines, unfolded, without the slips that calendar programs pass over and the library does not."""
    lines: list[str] = []
    for written in re.sub(r"(?<!\n)\n++[ \t]", "", unix(text).strip()).split("\n"):
        line = re.sub(r"(?i)^(END:VCALENDAR).+", r"\1", written.rstrip(" \t"))
        if _TIMING.match(line):
            name, _, value = line.rpartition(":")
            value = re.sub(r"[;,]+(?=[;,]|$)", "", "".join(value.split())).replace("RSCALE=GREGORIAN;", "")
            line = f"{name}:{value}" if value else ""
        if _PROPERTY.match(line) or not lines:
            lines.append(line)
    return lines


def _parsed(text: str) -> list[Any]:
    """A zone that cannot be read is left out. Its name is then looked up, or the event says that it is unknown."""

    def if_readable(zone: re.Match[str]) -> str:
        try:
            icalendar.Calendar.from_ical(f"BEGIN:VCALENDAR\r\n{zone[0]}END:VCALENDAR".encode())
        except ValueError:
            return ""
        return zone[0]

    try:
        return list(icalendar.Calendar.from_ical(text.encode(), multiple=True))
    except ValueError:
        return list(icalendar.Calendar.from_ical(_ZONE.sub(if_readable, text).encode(), multiple=True))


def _in_own_zone(calendar: Any) -> Any:
    """Google names one zone for a whole feed. A bad name or a bad event there must not spoil the rest."""
    try:
        return x_wr_timezone.to_standard(calendar)
    except Exception:
        return calendar


def merged(known: Series, update: Series) -> Series:
    """A mail may bring one occurrence alone, and mails may overtake each other. The newest of each part stands."""
    with intake.cpu_limit(update.label, 5):
        parts = {_written(event, "RECURRENCE-ID"): event for event in known.events}
        for event in sorted(update.events, key=lambda event: "RECURRENCE-ID" in event):
            key = _written(event, "RECURRENCE-ID")
            if key in parts and _version(event) < _version(parts[key]):
                continue
            if not key and "" in parts and _written(event, "DTSTART") != _written(parts[""], "DTSTART"):
                parts = {}  # the series has moved, so its exceptions name times that it no longer has
            parts[key] = event
    zones = {text_of(zone, "TZID"): zone for zone in (*known.zones, *update.zones)}
    return Series(update.uid, tuple(parts.values()), tuple(zones.values()))


def moment(value: date, zone: tzinfo) -> datetime:
    exact = value if isinstance(value, datetime) else datetime.combine(value, time())
    return (exact if exact.tzinfo else exact.replace(tzinfo=zone)).astimezone(UTC)


def every(event: Event, name: str) -> list[Any]:
    value = event.get(name, [])
    return value if isinstance(value, list) else [value]


def first(event: Event, name: str) -> Any:
    return next(iter(every(event, name)), "")


def text_of(event: Event, name: str) -> str:
    return str(first(event, name)).strip()


def address_in(value: object) -> str:
    return bare_address(str(value).strip().rpartition(":")[2])


def is_cancelled(event: Event) -> bool:
    return text_of(event, "STATUS").upper() == "CANCELLED"


def answer_of(event: Event, people: Iterable[str]) -> str:
    """What one of these people has answered, or "" if none is invited."""
    invited = [each for each in every(event, "ATTENDEE") if address_in(each) in people]
    return str(getattr(invited[0], "params", {}).get("PARTSTAT", "NEEDS-ACTION")).upper() if invited else ""


def sequence_of(event: Event) -> int:
    number = first(event, "SEQUENCE")
    return int(number) if isinstance(number, int) else 0


def instant(value: object) -> str:
    """One spelling for each instant. A date or a time with no zone stays as it is."""
    return str(value.astimezone(UTC) if isinstance(value, datetime) and value.tzinfo else value)


def _values(event: Event, name: str) -> list[Any]:
    values = every(event, name)
    if any(name == broken for broken, _ in event.errors):
        raise ValueError(f"its {name} cannot be read")
    return values


def _written(event: Event, name: str) -> str:
    values = (each for value in _values(event, name) for each in getattr(value, "dts", [value]))
    return " ".join(sorted(instant(value.dt) for value in values))


def _version(event: Event) -> tuple[int, str]:
    return sequence_of(event), _written(event, "DTSTAMP")


def _gist(event: Event) -> str:
    if is_cancelled(event):
        return f"cancelled {_written(event, 'RECURRENCE-ID')}"
    times = [_written(event, name) for name in ("RECURRENCE-ID", "DTSTART", "RDATE", "EXDATE")]
    length = getattr(event.get("DURATION"), "dt", None)
    end = instant(event["DTSTART"].dt + length) if isinstance(length, timedelta) else _written(event, "DTEND")
    rules = [rule.to_ical() for rule in every(event, "RRULE")]
    return digest(*times, end, *rules, text_of(event, "SUMMARY"), text_of(event, "LOCATION"))


@dataclass(frozen=True)
class Clash:
    wanted: Occurrence
    taken: Occurrence


def find_clashes(
    wanted: Sequence[Occurrence], others: Sequence[Series], owners: Collection[str], zone: tzinfo
) -> tuple[list[Clash], list[str]]:
    """The clashes in order, and what could not be looked at. Events that only touch do not clash."""
    clashes, problems = {}, []
    for series in others:
        try:
            taken = series.between(wanted[0].start, max(each.end for each in wanted), zone)
        except BadText as error:
            problems.append(str(error))
            continue
        for busy in (each for each in taken if _takes_time(each, owners)):
            for each in wanted:
                if busy.start < each.end and each.start < busy.end:
                    clashes[each.start, busy.start, series.uid] = Clash(each, busy)  # once, if two feeds have it
    return [clashes[key] for key in sorted(clashes)], problems


def _takes_time(occurrence: Occurrence, owners: Collection[str]) -> bool:
    event = occurrence.event
    is_free = text_of(event, "TRANSP").upper() == "TRANSPARENT"
    return not is_free and answer_of(event, owners) != "DECLINED"


@dataclass(frozen=True)
class Reminder:
    key: str  # the same however the event is reworded, and whichever zone it is written or read in
    due: datetime
    occurrence: Occurrence
    note: str


def reminders_around(
    series: Series, now: datetime, before: timedelta | None, owners: Collection[str], zone: tzinfo
) -> list[Reminder]:
    """Past and coming ones, in order. `before` is for an event that has no alarm of its own."""
    if before is None and not any(event.walk("VALARM") for event in series.events):
        return []
    occurrences = series.between(now - LATEST, now + EARLIEST, zone)
    found: dict[str, Reminder] = {}
    with intake.cpu_limit(series.label, 5):
        for occurrence in occurrences:
            if answer_of(occurrence.event, owners) != "DECLINED":
                for reminder in _reminders_of(series.uid, occurrence, before, zone):
                    found.setdefault(reminder.key, reminder)
    return sorted(found.values(), key=lambda reminder: reminder.due)


def due_reminders(reminders: list[Reminder], now: datetime, start: float, last: float) -> list[Reminder]:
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


def _reminders_of(uid: str, occurrence: Occurrence, before: timedelta | None, zone: tzinfo) -> Iterator[Reminder]:
    event = occurrence.event
    start = instant(event["DTSTART"].dt)
    alarms = [each for each in event.walk("VALARM") if text_of(each, "ACTION").upper() != "NONE"]
    if not alarms and before is not None:
        yield Reminder(digest(uid, start, -before), occurrence.start - before, occurrence, "")
    for alarm in alarms:
        trigger, note = alarm["TRIGGER"], text_of(alarm, "DESCRIPTION")
        if isinstance(trigger.dt, timedelta):
            is_from_end = str(trigger.params.get("RELATED", "")).upper() == "END"
            at = (occurrence.end if is_from_end else occurrence.start) + trigger.dt
            key = digest(uid, start, trigger.dt, "end") if is_from_end else digest(uid, start, trigger.dt)
            yield Reminder(key, at, occurrence, note)
        else:
            yield Reminder(digest(uid, instant(trigger.dt)), moment(trigger.dt, zone), occurrence, note)


def title_of(event: Event) -> str:
    return one_line(text_of(event, "SUMMARY"), 200)


def format_time(at: datetime, zone: tzinfo) -> str:
    return at.astimezone(zone).strftime("%a %Y-%m-%d %H:%M %Z")


def format_span(occurrence: Occurrence, zone: tzinfo) -> str:
    start, end = occurrence.start.astimezone(zone), occurrence.end.astimezone(zone)
    if occurrence.is_all_day:
        last = end - timedelta(1)
        if last > start:
            return f"{start:%a %Y-%m-%d} to {last:%a %Y-%m-%d}, all day"
        return f"{start:%a %Y-%m-%d}, all day"
    day = f"{end:%a %Y-%m-%d} " if end.date() != start.date() else ""
    offset = f"{end:%z}"
    return f"{start:%a %Y-%m-%d %H:%M} to {day}{end:%H:%M %Z} (UTC{offset[:3]}:{offset[3:]})"


def event_values(event: Event, occurrences: Sequence[Occurrence], zone: tzinfo) -> dict[str, object]:
    people = list(filter(None, map(address_in, every(event, "ATTENDEE"))))
    start = event["DTSTART"]
    has_no_zone = isinstance(start.dt, datetime) and not start.dt.tzinfo
    return {
        "title": title_of(event),
        "organiser": address_in(first(event, "ORGANIZER")),
        "times": [format_span(each, zone) for each in occurrences[:_MOST_TIMES]],
        "more_times": max(len(occurrences) - _MOST_TIMES, 0),
        "repeats": one_line(" ".join(rule.to_ical().decode() for rule in every(event, "RRULE"))),
        "unknown_zone": one_line(str(start.params.get("TZID", "")), 80) if has_no_zone else "",
        "location": one_line(text_of(event, "LOCATION")),
        "people": people[:_MOST_PEOPLE],
        "description": ends_of(text_of(event, "DESCRIPTION"), MOST_NOTES),
    }


def subject_for(kind: str, values: dict[str, object]) -> str:
    return f"{kind}: {values['title']}" if values["title"] else kind


def clash_values(clashes: Sequence[Clash], zone: tzinfo, *, with_titles: bool) -> dict[str, object]:
    def title(event: Event) -> str:
        return title_of(event) if with_titles and text_of(event, "CLASS").upper() in ("", "PUBLIC") else ""

    shown = [(format_span(clash.taken, zone), title(clash.taken.event)) for clash in clashes[:_MOST_CLASHES]]
    return {"clashes": shown, "more_clashes": len(clashes) - len(shown)}
