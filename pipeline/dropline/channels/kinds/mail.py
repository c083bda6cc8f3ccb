"""`kind: mail`, whose parts are in `channels/mail/`."""

from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Literal, NamedTuple
from urllib.parse import urlsplit

from msgspec import Meta

from dropline.channels.mail import addresses
from dropline.channels.mail.settings import AddressedSettings
from dropline.channels.secrets import read_secret
from dropline.errors import Problems
from dropline.paths import HomePath

if TYPE_CHECKING:
    from dropline.channels.protocol import Channel, Fetcher
    from dropline.config import Config
    from dropline.home import Home
    from dropline.line import Line

_PORTS = {"imaps": 993, "imap": 143, "smtps": 465, "smtp": 587}


class Server(NamedTuple):
    host: str
    port: int
    starts_plain: bool  # and is then secured by STARTTLS, or not used

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"


def server_at(url: str, protocol: str) -> Server | None:
    with suppress(ValueError):
        parts = urlsplit(url)
        if parts.scheme in (protocol, f"{protocol}s") and parts.hostname and "@" not in url and len(parts.path) < 2:
            parts.hostname.encode("idna")
            return Server(parts.hostname, parts.port or _PORTS[parts.scheme], parts.scheme == protocol)
    return None


class MailSettings(AddressedSettings, frozen=True):
    LIBRARIES = ("markdownify", "icalendar", "recurring_ical_events")

    address: str = ""
    aliases: tuple[str, ...] = ()
    imap: str = ""
    smtp: str = ""
    folder: str = "INBOX"
    authserv_id: str = ""
    login: Literal["password", "xoauth2"] = "password"
    user: str | None = None
    password_env: str | None = None
    password_file: str | None = None
    smtp_user: str | None = None
    smtp_password_env: str | None = None
    smtp_password_file: str | None = None
    ca: HomePath | None = None
    message_mb: Annotated[int, Meta(ge=1)] = 40

    @property
    def own_addresses(self) -> tuple[str, ...]:
        return tuple(each.lower() for each in (self.address, *self.aliases))

    def credentials(self, name: str, protocol: str) -> tuple[str, str]:
        """Read each time, as a token in a file is renewed."""
        user, variable, file = self.user or self.address, self.password_env, self.password_file
        if protocol == "smtp":
            user = self.smtp_user or user
            if self.smtp_password_env or self.smtp_password_file:
                variable, file = self.smtp_password_env, self.smtp_password_file
        return user, read_secret(name, variable=variable, file=file)

    def open(self, home: "Home", config: "Config", name: str) -> "Channel":
        from dropline.channels.mail.sending import MailChannel

        return MailChannel(home, name, self)

    def fetcher(self, line: "Line", name: str) -> "Fetcher":
        from dropline.channels.mail.fetching import MailFetcher

        return MailFetcher(line, name, self)

    def check_secrets(self, name: str) -> None:
        for protocol in ("imap", "smtp"):
            self.credentials(name, protocol)

    def check_login(self, home: "Home", config: "Config", name: str) -> str:
        from dropline.channels.mail import checkup

        return checkup.check(name, self)

    def problems(self, config: "Config") -> Problems:
        def key(name: str) -> tuple[str, ...]:
            return (name,) * bool(getattr(self, name))

        if not addresses.plain(self.address):
            yield key("address"), "give the agent's own `address`, as in dropline@example.com."
        if not all(map(addresses.plain, self.aliases)):
            yield ("aliases",), "write bare addresses, as in bugs@example.com."
        for protocol, url in (("imap", self.imap), ("smtp", self.smtp)):
            if not server_at(url, protocol):
                yield key(protocol), f"write `{protocol}: {protocol}s://HOST`, or {protocol}://HOST:PORT for STARTTLS."
        if not self.authserv_id:
            advice = "the first word of the topmost Authentication-Results header in a mail that it has received"
            yield (), f"give `authserv_id`, the name by which your server vouches for senders: {advice}."
        if not self.folder or not self.folder.isprintable():
            yield ("folder",), "write the name of a folder, such as INBOX."
        if bool(self.password_env) == bool(self.password_file):
            yield (), "give one of `password_env` and `password_file`."
        if self.smtp_password_env and self.smtp_password_file:
            yield (), "give only one of `smtp_password_env` and `smtp_password_file`."
        for address in filter(self.has_member, self.own_addresses):
            yield ("members",), f'"{address}" is the agent\'s own address. Remove it.'
        yield from super().problems(config)
