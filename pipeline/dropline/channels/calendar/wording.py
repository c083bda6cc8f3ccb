"""The facts of an invitation or a reminder, as the templates in prompts/ take them."""

from collections.abc import Sequence
from datetime import datetime, timedelta, tzinfo

from dropline.channels.calendar import events
from dropline.channels.calendar.clashes import Clash
from dropline.channels.calendar.events import Event, Occurrence
from dropline.text import ends_of, one_line

_MOST_TIMES = 5
_MOST_CLASHES = 20
_MOST_PEOPLE = 30
MOST_NOTES = 8000


def title_of(event: Event) -> str:
    return one_line(events.text_of(event, "SUMMARY"), 200)


def moment(at: datetime, zone: tzinfo) -> str:
    return at.astimezone(zone).strftime("%a %Y-%m-%d %H:%M %Z")


def when(occurrence: Occurrence, zone: tzinfo) -> str:
    start, end = occurrence.start.astimezone(zone), occurrence.end.astimezone(zone)
    if occurrence.is_all_day:
        last = end - timedelta(1)
        return f"{start:%a %Y-%m-%d}{f' to {last:%a %Y-%m-%d}' * (last > start)}, all day"
    day = f"{end:%a %Y-%m-%d} " * (end.date() != start.date())
    offset = f"{end:%z}"
    return f"{start:%a %Y-%m-%d %H:%M} to {day}{end:%H:%M %Z} (UTC{offset[:3]}:{offset[3:]})"


def facts(event: Event, occurrences: Sequence[Occurrence], zone: tzinfo) -> dict[str, object]:
    people = list(filter(None, map(events.address_in, events.every(event, "ATTENDEE"))))
    start = event["DTSTART"]
    is_adrift = isinstance(start.dt, datetime) and not start.dt.tzinfo
    return {
        "title": title_of(event),
        "organiser": events.address_in(events.first(event, "ORGANIZER")),
        "times": [when(each, zone) for each in occurrences[:_MOST_TIMES]],
        "more_times": max(len(occurrences) - _MOST_TIMES, 0),
        "repeats": one_line(" ".join(rule.to_ical().decode() for rule in events.every(event, "RRULE"))),
        "unknown_zone": one_line(str(start.params.get("TZID", "")), 80) if is_adrift else "",
        "location": one_line(events.text_of(event, "LOCATION")),
        "people": people[:_MOST_PEOPLE],
        "description": ends_of(events.text_of(event, "DESCRIPTION"), MOST_NOTES),
    }


def subject(kind: str, facts: dict[str, object]) -> str:
    return f"{kind}: {facts['title']}" if facts["title"] else kind


def clashing(clashes: Sequence[Clash], zone: tzinfo, *, with_titles: bool) -> dict[str, object]:
    def title(event: Event) -> str:
        return title_of(event) if with_titles and events.text_of(event, "CLASS").upper() in ("", "PUBLIC") else ""

    shown = [(when(clash.taken, zone), title(clash.taken.event)) for clash in clashes[:_MOST_CLASHES]]
    return {"clashes": shown, "more_clashes": len(clashes) - len(shown)}
