"""`kind: mail`. An SMTP server cannot be asked what it has taken, so we note ourselves how far each reply got."""

import time
from contextlib import closing
from functools import cached_property
from pathlib import Path

from dropline.channels import intake
from dropline.channels.base import Reply, Skipped
from dropline.channels.intake import Fetcher
from dropline.channels.mail import messages, parse
from dropline.channels.mail.imap import Mailbox, MailFetcher
from dropline.channels.mail.messages import MailThreads, ThreadEntry
from dropline.channels.mail.settings import Endpoint, MailSettings, bare_address
from dropline.channels.mail.smtp import Connection, compose, id_of, log_in, offer_sender
from dropline.config import Config
from dropline.home import Home
from dropline.store.store import Store
from dropline.util import fs
from dropline.util.errors import ConfigError, DroplineError
from dropline.util.limits import MIB

_MAILED_KINDS = ("result", "answer", "question", "failure", "reply")
_SAMPLE = 20


class MailChannel(MailSettings, frozen=True):
    TRANSIENT_IS_UNSENT = False

    @cached_property
    def _connection(self) -> Connection:
        """`prepare` opens it, and `send` ends it."""
        return Connection(Endpoint(self._context.name, self, "smtp"))

    def fetcher(self, store: Store, name: str) -> Fetcher:
        return MailFetcher(store, name, self)

    def check_login(self, home: Home, config: Config, name: str) -> str:
        return _check_logins(name, self)

    def prepare(self, reply: Reply) -> None:
        """All up to DATA."""
        to = reply.origin
        is_answered = to.recipients and to.signal != "invitation"
        if reply.kind != "text" and not (is_answered and reply.kind in _MAILED_KINDS):
            raise Skipped
        if not to.recipients or not all(map(bare_address, to.recipients)):
            raise DroplineError("it has no address to go to, as its sender is a program or is not verified.")
        threads = MailThreads(self._context.home, self._context.name)
        references = threads.references_for_reply(messages.id_in(to.url))
        mail = compose(reply, self.address, references)
        self._connection.start_mail(to.recipients)
        threads.add(id_of(reply, self.address), ThreadEntry(to.source, to.thread, references, time.time()))
        fs.replace(self._draft(reply), mail)

    def send(self, reply: Reply) -> None:
        self._connection.finish_mail(self._draft(reply))

    def was_sent(self, reply: Reply) -> bool | None:
        return False if self._draft(reply).exists() else None

    def _draft(self, reply: Reply) -> Path:
        home, name = self._context.home, self._context.name
        return intake.folder_of(home) / f"{name}.unsent" / f"{reply.id}.eml"


def _check_logins(name: str, settings: MailSettings) -> str:
    with Mailbox.opened(Endpoint(name, settings, "imap")) as mailbox:
        newest = filter(None, (mailbox.read(uid, MIB, "HEADER") for uid in mailbox.last(_SAMPLE)))
        all_headers = [parse.read_headers(delivery.raw, settings.authserv_id) for delivery in newest]
    endpoint = Endpoint(name, settings, "smtp")
    with closing(log_in(endpoint)) as smtp, endpoint.faults():
        offer_sender(smtp, endpoint)
    members = [headers for headers in all_headers if settings.has_member(headers.address)]
    verified = sum(headers.is_verified for headers in members)
    if members and not verified:
        raise ConfigError(
            f'channels.{name}: "{settings.authserv_id}" vouches for none of the {len(members)} newest mails from '
            "members, so they count as strangers. Compare `authserv_id` with their topmost Authentication-Results."
        )
    senders = f"{verified} of {len(members)} recent mails from members are verified"
    untried = "no member has written lately, so `authserv_id` is untried"
    return f"IMAP and SMTP take the login of {settings.address}; {senders if members else untried}"
