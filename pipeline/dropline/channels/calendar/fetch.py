"""One fetch of a channel's feeds: new and changed invitations, those that have gone, and reminders that are due."""

import time
from datetime import UTC, datetime, timedelta

import msgspec

from dropline.channels import intake
from dropline.channels.calendar import feeds, ical
from dropline.channels.calendar.ical import Reminder, Series
from dropline.channels.calendar.invitations import Invitations, Update
from dropline.channels.calendar.settings import CalendarSettings
from dropline.channels.intake import Fetcher, Trigger
from dropline.channels.mail.settings import sender_for
from dropline.store.store import Store
from dropline.task.record import Origin
from dropline.util import fs
from dropline.util.errors import BadText, DroplineError, Transient, TryAt


class Listed(msgspec.Struct, frozen=True):
    sender: str
    state: str  # changes with the event, and with the owner's answer


class FetchState(msgspec.Struct):
    start: float
    invitations: dict[str, Listed] = {}  # by UID, as the feeds last had them
    reminded: dict[str, float] = {}  # by UID, when it last was
    fired: dict[str, float] = {}  # by the reminder's key, until when it could come up again


class CalendarFetcher(Fetcher):
    def __init__(self, store: Store, name: str, settings: CalendarSettings) -> None:
        self.store, self.name, self.settings = store, name, settings
        self.path = intake.folder_of(store.home) / f"{name}.calendar"
        self.zone = feeds.zone_of(settings.timezone)
        self._next_reminder = float("inf")

    @property
    def owners(self) -> tuple[str, ...]:
        return self.settings.owners(self.store.config)

    def fetch(self) -> None:
        self._next_reminder = float("inf")
        calendars, fetch_state = feeds.read(self.store.home, self.name, self.settings), self._load()
        invitations, faults = Invitations(self.store, self.name, calendars), list(calendars.faults)
        # Of an event that is in several feeds, the newest version counts.
        newest = {series.uid: series for series in sorted(calendars.series, key=lambda series: series.sequence)}
        for series in newest.values():
            try:
                if self.settings.invitations:
                    self._follow(series, invitations, fetch_state)
                if self.settings.reminders:
                    self._remind(series, fetch_state)
            except BadText as error:
                faults.append(error)
        if not calendars.faults:  # an event is not gone because its feed is
            for uid in fetch_state.invitations.keys() - newest.keys():
                invitations.withdraw(uid, fetch_state.invitations.pop(uid).sender)
        self._save(fetch_state)
        if faults:
            raise self._fault(faults)

    def wait(self, seconds: float) -> None:
        time.sleep(max(min(seconds, self._next_reminder - time.time() + 0.01), 0))

    def _follow(self, series: Series, invitations: Invitations, fetch_state: FetchState) -> None:
        answer = ical.answer_of(series.main, self.owners)
        if not series.organiser or series.organiser in self.owners or not answer:
            return
        before, listed = (
            fetch_state.invitations.get(series.uid),
            Listed(self._sender(series), f"{answer} {series.gist()}"),
        )
        if listed == before:
            return
        if answer != "NEEDS-ACTION":
            invitations.settle(series, listed.sender)
        else:
            invitations.take(Update(series, listed.sender))
        fetch_state.invitations[series.uid] = listed

    def _sender(self, series: Series) -> str:
        """Whoever mails an invitation to a calendar can name any organiser."""
        author = series.organiser if "ORGANIZER" in series.main else self.owners[0]
        return sender_for(author, is_verified=self.settings.trust_feeds)

    def _remind(self, series: Series, fetch_state: FetchState) -> None:
        now, seconds = datetime.now(UTC), self.settings.remind_before
        found = ical.reminders_around(
            series, now, None if seconds is None else timedelta(0, seconds), self.owners, self.zone
        )
        self._next_reminder = min([self._next_reminder, *(each.due.timestamp() for each in found if each.due > now)])
        for reminder in ical.due_reminders(found, now, fetch_state.start, fetch_state.reminded.get(series.uid, 0)):
            if reminder.key not in fetch_state.fired:
                intake.write_triggers(self.store, [self._trigger(series, reminder, now)])
                fetch_state.fired[reminder.key] = (max(reminder.occurrence.end, now) + 3 * ical.LATEST).timestamp()
                fetch_state.reminded[series.uid] = now.timestamp()

    def _trigger(self, series: Series, reminder: Reminder, now: datetime) -> Trigger:
        with intake.cpu_limit(series.label):
            values = ical.event_values(reminder.occurrence.event, [reminder.occurrence], self.zone)
        note = reminder.note[: ical.MOST_NOTES]
        words = self.store.prompts.render("channel/reminder", **values, note=note, now=ical.format_time(now, self.zone))
        event = f"reminder.{reminder.key}"
        origin = Origin(
            self.name,
            event,
            event,
            self._sender(series),
            addressed=True,
            subject=ical.subject_for("Reminder", values),
            private=True,
            recipients=self.owners[:1],
        )
        return Trigger(origin, words, now.timestamp())

    def _fault(self, faults: list[DroplineError]) -> DroplineError:
        more = f" (and {len(faults) - 1} more)" if len(faults) > 1 else ""
        text = f"channels.{self.name}: {faults[0]}{more}. All else was read. If this lasts, check the calendar."
        waits = [fault.until for fault in faults if isinstance(fault, TryAt)]
        if waits:
            return TryAt(text, max(waits))
        return Transient(text) if any(isinstance(fault, Transient) for fault in faults) else DroplineError(text)

    def _load(self) -> FetchState:
        return fs.load_json(self.path, FetchState) or FetchState(time.time())

    def _save(self, fetch_state: FetchState) -> None:
        now = time.time()
        fetch_state.fired = {key: until for key, until in fetch_state.fired.items() if until > now}
        oldest = now - ical.EARLIEST.total_seconds()
        fetch_state.reminded = {uid: at for uid, at in fetch_state.reminded.items() if at > oldest}
        data = msgspec.json.encode(fetch_state)
        if not self.path.exists() or self.path.read_bytes() != data:
            fs.replace(self.path, data)
