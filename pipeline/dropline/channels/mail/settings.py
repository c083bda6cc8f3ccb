"""A mail channel's settings, and what IMAP and SMTP share: addresses, a checked certificate, a login and its faults."""

import re
import ssl
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Annotated, Literal, NamedTuple
from urllib.parse import urlsplit

from msgspec import Meta

from dropline.channels.base import ChannelKind, key_if_set, read_secret
from dropline.config import Config
from dropline.config.values import HomePath
from dropline.util.errors import ConfigError, Problems, Transient
from dropline.util.text import one_line

UNVERIFIED = "unverified:"  # no address has a colon, so a sender that starts with this equals no member
_ADDRESS = re.compile(r"[a-z0-9!#$%&'*+/=^_`{|}~.-]{1,64}@[a-z0-9][a-z0-9.-]{0,252}", re.ASCII | re.IGNORECASE)
_PORTS = {"imaps": 993, "imap": 143, "smtps": 465, "smtp": 587}
TIMEOUT = 60  # seconds of silence


def bare_address(text: str) -> str:
    """The address in lower case, or "" for anything that two programs might read differently."""
    return text.lower() if _ADDRESS.fullmatch(text) else ""


def domain_of(address: str) -> str:
    return address.rpartition("@")[2]


def sender_for(address: str, *, is_verified: bool) -> str:
    return address if address and is_verified else f"{UNVERIFIED}{address or 'nobody'}"


class AddressedSettings(ChannelKind, frozen=True):
    """A channel whose senders are mail addresses."""

    def has_member(self, sender: str) -> bool:
        return bool(bare_address(sender)) and super().has_member(sender)

    def problems(self, config: Config) -> Problems:
        for member in self.members:
            if not bare_address(member):
                yield ("members",), f'"{member}" is no bare address. Write it as in alice@example.com.'
        yield from super().problems(config)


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

    def check_secrets(self, name: str) -> None:
        for protocol in ("imap", "smtp"):
            self.credentials(name, protocol)

    def problems(self, config: Config) -> Problems:
        if not bare_address(self.address):
            yield key_if_set(self, "address"), "give the agent's own `address`, as in dropline@example.com."
        if not all(map(bare_address, self.aliases)):
            yield ("aliases",), "write bare addresses, as in bugs@example.com."
        for protocol, url in (("imap", self.imap), ("smtp", self.smtp)):
            if not server_at(url, protocol):
                yield (
                    key_if_set(self, protocol),
                    f"write `{protocol}: {protocol}s://HOST`, or {protocol}://HOST:PORT for STARTTLS.",
                )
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


class Endpoint:
    def __init__(self, name: str, settings: MailSettings, protocol: str) -> None:
        server = server_at(getattr(settings, protocol), protocol)
        assert server
        self.name, self.settings, self.protocol, self.server = name, settings, protocol, server

    def __str__(self) -> str:
        return f"channels.{self.name}: the {self.protocol.upper()} server {self.server}"

    def tls(self) -> ssl.SSLContext:
        """Without this, imaplib and smtplib accept any certificate."""
        try:
            return ssl.create_default_context(cafile=self.settings.ca)
        except OSError as error:
            fault = f"cannot read certificates from {self.settings.ca} ({error.strerror})"
            raise ConfigError(f"channels.{self.name}: {fault}. Give a PEM file as `ca`.") from None

    def credentials(self) -> tuple[str, str]:
        return self.settings.credentials(self.name, self.protocol)

    def sasl(self) -> tuple[str, bytes]:
        """A mechanism and its one message. Both take any Unicode, which the libraries' own logins do not."""
        user, secret = self.credentials()
        if self.settings.login == "xoauth2":
            return "XOAUTH2", f"user={user}\1auth=Bearer {secret}\1\1".encode()
        return "PLAIN", f"\0{user}\0{secret}".encode()

    def refused_login(self, answer: object) -> ConfigError:
        user, secret = self.credentials()
        advice = "Check the user and the password; many providers want an app password."
        return ConfigError(
            f"{self} refused the login of {user} ({response_text(answer).replace(secret, '...')}). {advice}"
        )

    def no_starttls(self) -> ConfigError:
        return ConfigError(f"{self} offers no STARTTLS, so no password was sent. Use {self.protocol}s://HOST.")

    @contextmanager
    def faults(self, *passing: type[Exception]) -> Iterator[None]:
        caught: tuple[type[Exception], ...] = (OSError, *passing)
        try:
            yield
        except ssl.SSLCertVerificationError as error:
            advice = "Check the host's name, or give your own authority's certificate as `ca`."
            raise ConfigError(f"{self} has a bad certificate ({error.verify_message}). {advice}") from None
        except caught as error:
            if isinstance(error, ssl.SSLError) and error.reason == "WRONG_VERSION_NUMBER":
                raise ConfigError(f"{self} does not start with TLS. Write {self.protocol}:// for STARTTLS.") from None
            raise Transient(f"{self} cannot be reached, or broke off ({response_text(error)}).") from None


def response_text(answer: object) -> str:
    if isinstance(answer, Exception) and len(answer.args) == 1:
        answer = answer.args[0]
    if isinstance(answer, list) and answer:
        answer = answer[-1]
    return one_line(answer.decode(errors="replace") if isinstance(answer, bytes) else str(answer), 200)
