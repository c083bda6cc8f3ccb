"""A calendar channel with one feed, work.ics, and the mail channel that it replies through."""

from datetime import UTC, datetime, timedelta
from uuid import uuid4

import rig_mail
from mail_servers import AGENT
from rig_mail import ALICE, BOB, MailRig

ABILITIES = ()
OWNER = "olive@example.com"
SOON = (datetime.now(UTC) + timedelta(days=10)).replace(hour=9, minute=0, second=0, microsecond=0)


def utc(moment):
    return moment.strftime("%Y%m%dT%H%M%SZ")


def event(uid, start=SOON, *lines, hours=1, title="Planning"):
    """`start` is a time, or what follows DTSTART."""
    start = start if isinstance(start, str) else f":{utc(start)}"
    length = [f"DURATION:PT{hours}H"] * bool(hours)
    return "\r\n".join(
        ["BEGIN:VEVENT", f"UID:{uid}", f"SUMMARY:{title}", f"DTSTART{start}", *length, *lines, "END:VEVENT"]
    )


def invitation(uid, start=SOON, *lines, by=ALICE, answer="NEEDS-ACTION", **options):
    people = [f"ORGANIZER;CN=Someone:mailto:{by}", f"ATTENDEE;PARTSTAT={answer}:mailto:{OWNER}"]
    return event(uid, start, *people, *lines, **options)


def alarm(trigger):
    return f"BEGIN:VALARM\r\nACTION:DISPLAY\r\nTRIGGER{trigger}\r\nEND:VALARM"


def calendar(*parts, method=None):
    lines = ["BEGIN:VCALENDAR", "VERSION:2.0", *[f"METHOD:{method}"] * bool(method), *parts, "END:VCALENDAR", ""]
    return "\r\n".join(lines)


class CalendarRig(MailRig):
    name = "calendar"

    def __init__(self, *parts):
        super().__init__(*parts)
        self.feed = self.home.root / "work.ics"
        self.show()
        settings = {"mail": "mail", "owner": OWNER, "feeds": ["work.ics"], "timezone": "UTC", "trust_feeds": True}
        self.configure("calendar", kind="calendar", members=[ALICE, BOB], **settings)

    def show(self, *events):
        self.events = events
        self.feed.write_text(calendar(*events))

    def mail(self, sender, *events, method="REQUEST", **options):
        headers = {"Subject": "Invitation: Planning", "Auto_Submitted": "auto-generated", "To": AGENT} | options
        return super().ask(sender, "", calendar=calendar(*events, method=method), **headers)

    def ask(self, sender, text, *, after=None, files=None):
        title = uuid4().hex
        described = "DESCRIPTION:" + text.replace("\\", "\\\\").replace("\n", "\\n")
        self.show(*self.events, invitation(title, SOON, described, by=sender, title=title))
        return title

    def redeliver(self, message):
        """By mail, after it came in the feed."""
        self.mail(ALICE, next(each for each in self.events if message in each))

    def answers(self, message):
        return [mail.text for mail in self.smtp.taken if message in mail["Subject"]]


def rig_on(home, **options):
    return rig_mail.rig_on(home, rig=CalendarRig, **options)
