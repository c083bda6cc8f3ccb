"""A calendar channel's settings."""

from zoneinfo import ZoneInfo

from dropline.channels.base import key_if_set, read_secret
from dropline.channels.mail.settings import AddressedSettings, MailSettings, bare_address
from dropline.config import Config
from dropline.config.core import NO_REPO
from dropline.config.values import HomePath
from dropline.util.clock import Duration
from dropline.util.errors import Problems, suggest


class CalendarSettings(AddressedSettings, frozen=True):
    LIBRARIES = ("icalendar", "recurring_ical_events")

    repo: str = NO_REPO
    poll: Duration = Duration(300)
    mail: str = ""
    owner: str | None = None
    feeds: tuple[str, ...] = ()
    feed_env: str | None = None
    feed_file: str | None = None
    trust_feeds: bool = False
    timezone: str | None = None
    invitations: bool = True
    reminders: bool = False
    remind_before: Duration | None = None
    ca: HomePath | None = None

    @property
    def accounts_from(self) -> str:
        return self.mail

    def mail_settings(self, config: Config) -> MailSettings:
        settings = config.channels[self.mail]
        assert isinstance(settings, MailSettings)
        return settings

    def owners(self, config: Config) -> tuple[str, ...]:
        """The addresses under which the calendar's owner is invited."""
        return (self.owner.lower(),) if self.owner else self.mail_settings(config).own_addresses

    def secret_feeds(self, name: str) -> list[str]:
        is_named = self.feed_env or self.feed_file
        return read_secret(name, variable=self.feed_env, file=self.feed_file).split() if is_named else []

    def check_secrets(self, name: str) -> None:
        self.secret_feeds(name)

    def problems(self, config: Config) -> Problems:
        mails = [name for name, each in config.channels.items() if isinstance(each, MailSettings)]
        if self.mail not in mails:
            yield (
                key_if_set(self, "mail"),
                f"give as `mail` the mail channel that replies. {suggest(self.mail, mails)}",
            )
        elif self.invitations and config.channels.get(calendar_for(config, self.mail) or "") is not self:
            yield ("mail",), f'another calendar takes the invitations of "{self.mail}". Set `invitations: false` here.'
        if self.owner and not bare_address(self.owner):
            yield ("owner",), "write a bare address, as in alice@example.com."
        if self.feed_env and self.feed_file:
            yield (), "give only one of `feed_env` and `feed_file`. Either may hold several URLs."
        if self.timezone and not _is_zone(self.timezone):
            yield ("timezone",), "write a zone's name, such as Europe/Berlin or UTC."
        if self.remind_before is not None and not self.reminders:
            yield ("remind_before",), "this does nothing without `reminders: true`."
        if self.reminders and not self.owner:
            yield ("reminders",), "give the `owner`, who is to be reminded."
        elif self.reminders and self.candidates_from != "anyone" and not (self.trust_feeds and self.members):
            yield ("reminders",), "the gate would refuse each one. Set `trust_feeds: true`, and list `members`."
        yield from super().problems(config)


def calendar_for(config: Config, mail: str) -> str | None:
    """The calendar channel that takes the invitations which reach this mail channel."""
    calendars = ((name, each) for name, each in config.channels.items() if isinstance(each, CalendarSettings))
    return next((name for name, each in calendars if each.mail == mail and each.invitations), None)


def _is_zone(name: str) -> bool:
    try:
        return bool(ZoneInfo(name))
    except (KeyError, ValueError, OSError):
        return False
