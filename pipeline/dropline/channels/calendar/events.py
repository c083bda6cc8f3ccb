"""Reading iCalendar text: each UID is one series, and a series has occurrences."""

import re
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from itertools import product
from typing import Any

import icalendar
import recurring_ical_events
import x_wr_timezone  # type: ignore[import-untyped]

from dropline.channels import effort
from dropline.channels.mail import addresses
from dropline.channels.mail.headers import digest
from dropline.errors import BadText
from dropline.text import one_line, unix

Event = Any  # an `icalendar.Event`, whose properties may hold anything
_TIMES = ("DTSTART", "DTEND", "DURATION", "RRULE", "RDATE", "EXDATE", "RECURRENCE-ID")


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

    def to_text(self) -> str:
        return str(self._calendar((*self.zones, *self.events)).to_ical().decode())

    def between(self, start: datetime, end: datetime, zone: tzinfo) -> list[Occurrence]:
        """Those that take place, in order. Dates, and times with no zone, are read in `zone`. Raises `BadText`."""
        with effort.reading(self.label, 5):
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
        with effort.reading(self.label, 5):
            return digest(*sorted(map(_gist, self.events)))


def read(text: str, what: str) -> list[Series]:
    """Raises `BadText` unless it is a whole calendar. One that is cut short must not pass for one with less in it."""
    # With bare CRs the library finds no event, and it takes a space at a line's end for part of a name or a time.
    lines = re.sub(r"\n[ \t]", "", unix(text).strip()).split("\n")
    text = "\r\n".join(line.rstrip(" \t") for line in lines)
    if not text.upper().startswith("BEGIN:VCALENDAR") or not text.upper().endswith("END:VCALENDAR"):
        raise BadText(f"{what} is no iCalendar text, or is cut short")
    # The library remembers zones by name, and Outlook gives many different ones the same name.
    icalendar.timezone.tzp.use_zoneinfo()
    by_uid: dict[str, list[Event]] = {}
    with effort.reading(what, 60), warnings.catch_warnings(action="ignore"):
        calendars: list[Any] = icalendar.Calendar.from_ical(text.encode(), multiple=True)
        zones = tuple(zone for calendar in calendars for zone in calendar.walk("VTIMEZONE"))
        for calendar in calendars:
            for event in _in_own_zone(calendar).walk("VEVENT"):
                if not text_of(event, "UID"):
                    event["UID"] = digest(text_of(event, "SUMMARY"), first(event, "DTSTART"))
                if text_of(calendar, "METHOD").upper() == "CANCEL":
                    event["STATUS"] = "CANCELLED"
                if "DTSTART" not in event and "RECURRENCE-ID" in event:
                    event["DTSTART"] = event["RECURRENCE-ID"]
                by_uid.setdefault(text_of(event, "UID"), []).append(event)
    return [Series(uid, tuple(events), zones) for uid, events in by_uid.items()]


def _in_own_zone(calendar: Any) -> Any:
    """Google names one zone for a whole feed. A bad name or a bad event there must not spoil the rest."""
    try:
        return x_wr_timezone.to_standard(calendar)
    except Exception:
        return calendar


def merged(known: Series, news: Series) -> Series:
    """A mail may bring one occurrence alone, and mails may overtake each other. The newest of each part stands."""
    with effort.reading(news.label, 5):
        parts = {_written(event, "RECURRENCE-ID"): event for event in known.events}
        for event in sorted(news.events, key=lambda event: "RECURRENCE-ID" in event):
            key = _written(event, "RECURRENCE-ID")
            if key in parts and _version(event) < _version(parts[key]):
                continue
            if not key and "" in parts and _written(event, "DTSTART") != _written(parts[""], "DTSTART"):
                parts = {}  # the series has moved, so its exceptions name times that it no longer has
            parts[key] = event
    zones = {text_of(zone, "TZID"): zone for zone in (*known.zones, *news.zones)}
    return Series(news.uid, tuple(parts.values()), tuple(zones.values()))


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
    return addresses.plain(str(value).strip().rpartition(":")[2])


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
