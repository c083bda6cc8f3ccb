"""`kind: calendar`. Its other modules are imported late, as icalendar belongs to an extra and is slow to import."""

from dropline.channels.base import ChannelKind
from dropline.channels.calendar.settings import CalendarSettings
from dropline.channels.intake import Fetcher
from dropline.config import Config
from dropline.home import Home
from dropline.store.store import Store


class CalendarChannel(CalendarSettings, frozen=True):
    def open(self, home: Home, config: Config, name: str) -> ChannelKind:
        """Its mail channel sends for it."""
        return self.mail_settings(config).open(home, config, self.mail)

    def fetcher(self, store: Store, name: str) -> Fetcher:
        from dropline.channels.calendar.fetch import CalendarFetcher  # here, as icalendar is an extra

        return CalendarFetcher(store, name, self)

    def check_login(self, home: Home, config: Config, name: str) -> str:
        from dropline.channels.calendar import feeds  # here, as icalendar is an extra

        return feeds.check(home, name, self)
