"""One thread for each UID, whether its news comes by mail or in a feed. News ends the draft that it outdates.

The order is: end the old tickets, write the new trigger, remember. Each step can be done again after a crash.
"""

import time
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

import msgspec
from filelock import FileLock

from dropline import fs, jsonfiles
from dropline.channels import effort, health, triggers
from dropline.channels.calendar import clashes, events, feeds, wording
from dropline.channels.calendar.events import Occurrence, Series
from dropline.channels.calendar.feeds import Calendars
from dropline.channels.enclosures import Attachment
from dropline.channels.kinds.calendar import CalendarSettings
from dropline.channels.mail import addresses, chains, intake
from dropline.channels.mail.headers import digest
from dropline.channels.mail.intake import Letter
from dropline.channels.triggers import Trigger
from dropline.errors import BadText
from dropline.folders import ARCHIVE, PUSHED
from dropline.line import Line
from dropline.store import journal
from dropline.store.task import Change, Task
from dropline.task.record import Origin
from dropline.text import ends_of, fenced

_FURTHEST = timedelta(days=3 * 366)
_CHECKED = timedelta(days=90)  # of a series, from its next occurrence
_MOST_CHECKED = 100
_MOST_EVENTS = 10  # in one mail, where the standard allows one


class Known(msgspec.Struct, frozen=True):
    calendar: str  # the event as it now stands
    gist: str
    organiser: str
    revision: int
    asked: Origin | None  # the trigger for it, unless that has been ended

    @property
    def series(self) -> Series:
        return events.read(self.calendar, "what is remembered of the event")[0]


@dataclass(frozen=True)
class News:
    series: Series
    sender: str
    letter: Letter | None = None  # None from a feed, which always has the whole series


class Invitations:
    def __init__(self, line: Line, name: str, calendars: Calendars | None = None) -> None:
        """`name` is a calendar channel, or a mail channel that none names."""
        self.line, self.name, self._calendars = line, name, calendars
        self.channel = line.config.channels[name]
        self.settings = self.channel if isinstance(self.channel, CalendarSettings) else None
        self.zone = feeds.zone_of(self.settings.timezone if self.settings else None)
        self.owners = self.settings.owners(line.config) if self.settings else ()

    def take_mail(self, letter: Letter) -> str:
        """Returns its thread, if it has one."""
        try:
            if not (found := events.read(letter.body.calendar, "its invitation")):
                raise BadText("its invitation has no event")
            threads = [self.take(News(series, letter.heading.sender, letter)) for series in found[:_MOST_EVENTS]]
            return threads[0]
        except BadText as error:
            self._hold(letter, str(error))
            return ""

    def take(self, news: News) -> str:
        """Raises `BadText`, and has then changed nothing."""
        with self._alone():
            if not (thread := self._thread_for(news.series, news.sender)):
                if news.letter:
                    self._remark(f"{news.sender} may not change {news.series.label}, which a member sent")
                return ""
            known, series = self._load(thread), news.series
            if known and news.letter:
                series = events.merged(known.series, series)
            elif known and series.sequence < known.series.sequence:
                return thread  # the feed lags behind the mail
            gist, now = series.gist(), datetime.now(UTC)
            revision, asked = (known.revision, known.asked) if known else (0, None)
            if not known or gist != known.gist:
                coming = series.between(now, now + _FURTHEST, self.zone)
                revision += 1
                trigger = self._trigger(news, series, coming, f"{thread}.{gist[:8]}.{revision}", bool(asked))
                self._replace(asked, trigger, news, thread)
                asked = trigger.origin if trigger else None
            organiser = known.organiser if known else series.organiser
            self._save(thread, Known(series.to_text(), gist, organiser, revision, asked))
            if not known:
                self._forget_old(self._path(thread).parent, now)
            return thread

    def withdraw(self, uid: str, sender: str) -> None:
        """It has gone from the feeds. If it comes back, it is asked anew."""
        with self._alone():
            if (known := self._load(thread := self._thread(uid, sender))) and known.asked:
                self._end(known.asked, "cancelled", "the event is gone from the calendar")
                self._save(thread, msgspec.structs.replace(known, asked=None, gist=""))

    def settle(self, series: Series, sender: str) -> None:
        """A feed shows the owner's own answer. One that lags may show the answer to an earlier version."""
        with self._alone():
            known = self._load(thread := self._thread(series.uid, sender))
            if known and known.asked and series.sequence >= known.series.sequence:
                self._end(known.asked, "answered", "it was answered in the calendar")
                self._save(thread, msgspec.structs.replace(known, asked=None))

    def _forget_old(self, folder: Path, now: datetime) -> None:
        """A series that still runs is kept, as news of one occurrence is merged into it."""
        for path in health.long_unchanged(folder):
            is_coming = False
            with suppress(BadText):
                known = self._load(path.name)
                is_coming = bool(known and known.series.between(now, now + _FURTHEST, self.zone))
            path.touch() if is_coming else path.unlink(missing_ok=True)

    def _thread(self, uid: str, sender: str) -> str:
        """A UID is no secret, so what a stranger says of one is kept apart from what members say."""
        return digest(uid) if self.channel.has_member(sender) else digest(uid, sender)

    def _thread_for(self, series: Series, sender: str) -> str:
        """Nothing if the sender has no say in it. An organiser has, also where a member passed the invitation on."""
        if self.channel.has_member(sender) or not (members := self._load(digest(series.uid))):
            return self._thread(series.uid, sender)
        return digest(series.uid) if sender == members.organiser else ""

    def _replace(self, old: Origin | None, new: Trigger | None, news: News, thread: str) -> None:
        if old and new:
            self._end(old, "superseded", f"{news.sender} changed the event, so a reply to the old one is stale")
        elif old:
            self._end(old, "cancelled", f"{news.sender} cancelled the event")
        elif news.letter and not new:
            self._remark(f"{news.series.label} from {news.sender} needs no reply: it is cancelled or over")
        if thread == digest(news.series.uid):  # a feed may have shown it first, with nobody to vouch for it
            unverified = addresses.sender_for(news.series.organiser, is_verified=False)
            if (twin := self._load(digest(news.series.uid, unverified))) and twin.asked:
                self._end(twin.asked, "superseded", f"{news.sender} has sent the same event")
        if new:
            triggers.write(self.line, [new])

    def _end(self, origin: Origin, outcome: str, reason: str) -> None:
        def archived(task: Task) -> Change | None:
            if task.place.folder is ARCHIVE:
                return None
            ending = "pushed" if task.place.folder is PUSHED else outcome
            return task.move(ARCHIVE, reason, outcome=ending, reason=reason, open_round=None, owed=False)

        ledger = self.line.ledger
        with ledger.lock():
            if not (record := triggers.record_of(self.line.home, origin)):
                with suppress(FileNotFoundError, BadText):  # the gate has yet to see it
                    if change := archived(ledger.read(Trigger(origin, "", 0).place)):
                        ledger.apply(change)
                return
        self.line.update(record.id, archived)

    def _trigger(
        self, news: News, series: Series, coming: list[Occurrence], event: str, is_update: bool
    ) -> Trigger | None:
        if not coming:
            return None
        checked = [each for each in coming if each.start <= coming[0].start + _CHECKED][:_MOST_CHECKED]
        letter, found = news.letter, self._clashes(series, checked, news.sender)
        with effort.reading(series.label):
            facts = wording.facts(series.main, checked, self.zone)
        note = ends_of(letter.body.text.strip(), wording.MOST_NOTES) if letter else ""
        words = self.line.prompts.render(
            "channel/invitation", **facts, **found, is_update=is_update, owner=next(iter(self.owners), ""), note=note
        )
        recipients = (series.organiser,) if series.organiser else ()
        origin = Origin(
            source=self.name,
            event=event,
            thread=event.partition(".")[0],
            sender=news.sender,
            addressed=True,
            url=chains.url_of(letter.heading.message_id) if letter else "",
            subject=(letter and letter.heading.subject) or wording.subject("Invitation", facts),
            signal="invitation",
            private=True,
            recipients=recipients or (intake.recipients_for(letter.heading) if letter else ()),
        )
        files = [Attachment(*file) for file in letter.body.files] if letter else []
        return Trigger(origin, words, time.time(), files)

    def _clashes(self, series: Series, wanted: list[Occurrence], sender: str) -> dict[str, object]:
        if not self._calendars:
            self._calendars = feeds.read(self.line.home, self.name, self.settings) if self.settings else Calendars()
        others = [each for each in self._calendars.series if each.uid != series.uid]
        found, problems = clashes.find(wanted, others, self.owners, self.zone)
        unread = len(self._calendars.faults) + len(problems)
        # An agent that works on a stranger's words is not told what the owner is doing.
        facts = wording.clashing(found, self.zone, with_titles=self.channel.has_member(sender))
        return facts | {"has_calendars": bool(self._calendars.count or unread), "unread": unread}

    def _hold(self, letter: Letter, why: str) -> None:
        heading = letter.heading
        origin = Origin(
            self.name,
            letter.event,
            letter.event,
            heading.sender,
            addressed=True,
            url=chains.url_of(heading.message_id),
            subject=heading.subject,
            signal="invitation",
            doubt=why,
            private=True,
            recipients=intake.recipients_for(heading),
        )
        words = fenced(ends_of(f"{letter.body.text}\n\n{letter.body.calendar}".strip(), intake.MOST_TEXT // 2))
        triggers.write(self.line, [Trigger(origin, words, letter.arrived)])

    def _alone(self) -> FileLock:
        """The mailbox and the feeds are fetched by two processes."""
        return FileLock(self.line.home.locks / f"invitations-{self.name}.lock")

    def _path(self, thread: str) -> Path:
        return health.folder_of(self.line.home) / f"{self.name}.invitations" / thread

    def _load(self, thread: str) -> Known | None:
        return jsonfiles.load(self._path(thread), Known)

    def _save(self, thread: str, known: Known) -> None:
        fs.replace(self._path(thread), msgspec.json.encode(known))

    def _remark(self, text: str) -> None:
        journal.remark(self.line.home, "fetch", f"channels.{self.name}: {text}")
