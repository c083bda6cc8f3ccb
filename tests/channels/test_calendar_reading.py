"""Time zones, recurrence, updates, clashes and reminders, as decisions."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from dropline.channels import intake
from dropline.channels.calendar import ical
from dropline.util.errors import BadText
from rig_calendar import OWNER, alarm, calendar, event, invitation

BERLIN, TOKYO = ZoneInfo("Europe/Berlin"), ZoneInfo("Asia/Tokyo")
WEEKLY = (";TZID=Europe/Berlin:20260323T090000", "RRULE:FREQ=WEEKLY;COUNT=3")  # summer time begins on the 29th


def at(day, hour, minute=0):
    return datetime(2026, 3, 1, hour, minute, tzinfo=UTC) + timedelta(day - 1)


def one(*parts, **options):
    (series,) = ical.read(calendar(*parts, **options), "it")
    return series


def times(series, zone=BERLIN):
    return series.between(at(1, 0), at(60, 0), zone)


def starts(series, zone=BERLIN):
    return [each.start for each in times(series, zone)]


def own_zone(offset):
    rule = f"BEGIN:STANDARD\nDTSTART:16010101T000000\nTZOFFSETFROM:{offset}\nTZOFFSETTO:{offset}\nEND:STANDARD"
    return f"BEGIN:VTIMEZONE\nTZID:Customized Time Zone\n{rule}\nEND:VTIMEZONE"


def test_a_series_keeps_its_local_hour_and_its_exceptions():
    assert starts(one(event("a", *WEEKLY))) == [at(23, 8), at(30, 7), at(37, 7)]
    moved = event("a", at(31, 12), "RECURRENCE-ID:20260330T070000Z")
    assert starts(one(event("a", *WEEKLY, "EXDATE:20260323T080000Z"), moved)) == [at(31, 12), at(37, 7)]


def test_each_way_of_giving_a_zone_is_read():
    assert starts(one(event("a", ";TZID=China Standard Time:20260302T090000"))) == [at(2, 1)]
    assert starts(one(event("a", ":20260302T090000")), TOKYO) == [at(2, 0)]
    assert starts(one("X-WR-TIMEZONE:Asia/Tokyo", event("a", ":20260302T090000"))) == [at(2, 0)]
    for offset, hour in (("+0300", 6), ("-0300", 12)):  # one name, and two meanings
        series = one(own_zone(offset), event("a", ";TZID=Customized Time Zone:20260302T090000"))
        assert starts(series) == starts(ical.read(series.to_text(), "it")[0]) == [at(2, hour)]
    lost = one(event("a", ";TZID=Atlantis:20260302T090000"))
    assert ical.event_values(lost.main, times(lost), BERLIN)["unknown_zone"] == "Atlantis"


def test_times_are_shown_in_the_owners_zone():
    assert ical.format_span(times(one(event("a", at(2, 14))))[0], TOKYO) == (
        "Mon 2026-03-02 23:00 to Tue 2026-03-03 00:00 JST (UTC+09:00)"
    )
    assert (
        ical.format_span(times(one(event("a", ";VALUE=DATE:20260329", hours=0)))[0], BERLIN)
        == "Sun 2026-03-29, all day"
    )


def test_only_a_change_of_substance_is_an_update():
    gist = one(event("a", at(2, 8))).gist()
    respelt = event("a", ";TZID=Europe/Berlin:20260302T090000", "DTEND:20260302T090000Z", "SEQUENCE:4", hours=0)
    assert one(respelt).gist() == gist
    changes = [event("a", at(2, 9)), event("a", at(2, 8), hours=2), event("a", at(2, 8), "LOCATION:Attic")]
    assert gist not in [one(each).gist() for each in changes]


def test_news_of_one_occurrence_leaves_the_rest_and_old_news_changes_nothing():
    series = one(event("a", *WEEKLY, "SEQUENCE:1"))
    bare = "BEGIN:VEVENT\nUID:a\nSEQUENCE:2\n{}END:VEVENT"
    series = ical.merged(series, one(bare.format("RECURRENCE-ID:20260330T070000Z\n"), method="CANCEL"))
    assert starts(series) == [at(23, 8), at(37, 7)]
    assert starts(ical.merged(series, one(event("a", at(5, 5), "SEQUENCE:0")))) == [at(23, 8), at(37, 7)]
    assert starts(ical.merged(series, one(event("a", at(5, 5), "SEQUENCE:3")))) == [at(5, 5)]
    ended = ical.merged(series, one(bare.format(""), method="CANCEL"))
    assert starts(ended) == starts(ical.merged(ended, one(event("a", *WEEKLY, "SEQUENCE:1")))) == []


def test_a_clash_is_an_overlap_with_time_that_is_really_taken():
    others = [
        event("overlaps", at(30, 7, 30), title="Dentist"),
        event("overlaps", at(30, 7, 30), title="Dentist"),
        event("day", ";VALUE=DATE:20260406", "CLASS:PRIVATE", hours=0),
        event("touches", at(23, 9)),
        event("free", at(23, 8), "TRANSP:TRANSPARENT"),
        event("off", at(23, 8), "STATUS:CANCELLED"),
        invitation("declined", at(23, 8), answer="DECLINED"),
        event("broken", ":soon", title="Broken"),
    ]
    found, problems = ical.find_clashes(times(one(event("a", *WEEKLY))), list(map(one, others)), [OWNER], BERLIN)
    assert [(clash.wanted.start, clash.taken.start) for clash in found] == [
        (at(30, 7), at(30, 7, 30)),
        (at(37, 7), at(36, 22)),
    ]
    assert problems == ['the event "Broken" is malformed (its DTSTART cannot be read)']
    assert [title for _, title in ical.clash_values(found, BERLIN, with_titles=True)["clashes"]] == ["Dentist", ""]
    assert [title for _, title in ical.clash_values(found, BERLIN, with_titles=False)["clashes"]] == ["", ""]


@pytest.mark.parametrize(
    "text", ["", "<html>Log in</html>", calendar(event("a"))[:-20], (calendar(event("a")) * 2)[:-20]]
)
def test_half_a_calendar_is_no_calendar(text):
    with pytest.raises(BadText, match="cut short"):
        ical.read(text, "it")


@pytest.mark.parametrize(
    ("right", "slip"),
    [
        ("END:VCALENDAR", "END:VCALENDAR\r\nX-COMMENT:Cached a minute ago\r\n<!-- 3 ms -->"),
        ("END:VCALENDAR", "END:VCALENDAR\0"),
        ("END:VCALENDAR", "a line that was not folded\r\nEND:VCALENDAR"),
        ("END:VCALENDAR", own_zone("+5744").replace("\n", "\r\n") + "\r\nEND:VCALENDAR"),
        ("RRULE:", "RRULE\r\n\r\n :"),
        ("COUNT=3", "BYDAY=MO, SU;COUNT=3;BYSETPOS=1;"),
        ("RRULE:", "RRULE:RSCALE=GREGORIAN;"),
        ("COUNT=3", "COUNT=3\r\nEXDATE;VALUE=DATE:\r\nRDATE:"),
        ("COUNT=3", "COUNT=3\r\nDTSTART;TZID=Europe/Berlin:20260323T110000"),
    ],
)
def test_an_exporters_small_slip_costs_no_event(right, slip):
    text = calendar(event("a", *WEEKLY))
    assert right in text
    (series,) = ical.read(text.replace(right, slip), "it")
    assert starts(series) == [at(23, 8), at(30, 7), at(37, 7)]


def test_a_rule_without_end_is_given_up(monkeypatch):
    reading = intake.cpu_limit
    monkeypatch.setattr(intake, "cpu_limit", lambda what, seconds: reading(what, 0.2))
    with pytest.raises(BadText, match="takes too long"):
        times(one(event("a", ":19700101T000000Z", "RRULE:FREQ=SECONDLY")))


def due(text, now, *, start=0, last=0, before=None, zone=BERLIN):
    return ical.due_reminders(ical.reminders_around(one(text), now, before, [OWNER], zone), now, start, last)


def test_a_reminder_is_due_from_its_time_until_it_is_of_no_use():
    weekly = event("a", *WEEKLY, alarm(":-PT15M"), alarm(":-PT1H"))
    assert due(weekly, at(30, 5, 59)) == []
    assert [each.due for each in due(weekly, at(30, 6))] == [at(30, 6)]
    assert due(weekly, at(30, 6, 44), last=at(30, 6).timestamp()) == []
    assert [each.due for each in due(weekly, at(30, 20))] == [at(30, 6, 45)]
    assert due(weekly, at(30, 20), start=at(30, 19).timestamp()) == due(weekly, at(32, 0)) == []
    assert due(event("a", at(2, 9), alarm(";RELATED=END:PT5M")), at(2, 11))[0].due == at(2, 10, 5)
    assert due(event("a", at(9, 9), alarm(";VALUE=DATE-TIME:20260302T100000Z")), at(2, 11))[0].due == at(2, 10)
    assert due(event("a", at(2, 9)), at(2, 8), before=timedelta(hours=1))[0].due == at(2, 8)
    assert due(invitation("a", at(2, 9), alarm(":-PT1H"), answer="DECLINED"), at(2, 8)) == []


def test_a_reminder_stays_the_same_one_when_words_or_zones_change():
    def key(start, zone=BERLIN, **options):
        return due(event("a", start, alarm(":-P1D"), **options), at(2, 0) + timedelta(hours=9), zone=zone)[0].key

    assert key(at(3, 8)) == key(";TZID=Asia/Tokyo:20260303T170000", title="Renamed") != key(at(3, 7))
    assert key(";VALUE=DATE:20260303", hours=0) == key(";VALUE=DATE:20260303", TOKYO, hours=0)


@pytest.mark.parametrize("ending", ["\r", "\n"])
def test_a_calendar_has_its_events_whatever_ends_its_lines(ending):
    text = calendar(event("a"))
    assert [each.to_text() for each in ical.read(text.replace("\r\n", ending), "it")] == [one(event("a")).to_text()]
