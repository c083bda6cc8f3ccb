"""What IMAP and SMTP share: a checked certificate, a login, and faults that say what to do."""

import ssl
from collections.abc import Iterator
from contextlib import contextmanager

from dropline.channels.kinds.mail import MailSettings, server_at
from dropline.errors import ConfigError, Transient
from dropline.text import one_line

TIMEOUT = 60  # seconds of silence


class Link:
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
        return ConfigError(f"{self} refused the login of {user} ({said(answer).replace(secret, '...')}). {advice}")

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
            raise Transient(f"{self} cannot be reached, or broke off ({said(error)}).") from None


def said(answer: object) -> str:
    if isinstance(answer, Exception) and len(answer.args) == 1:
        answer = answer.args[0]
    if isinstance(answer, list) and answer:
        answer = answer[-1]
    return one_line(answer.decode(errors="replace") if isinstance(answer, bytes) else str(answer), 200)
