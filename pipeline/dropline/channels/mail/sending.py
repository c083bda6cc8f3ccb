"""Replies by SMTP. A server cannot be asked what it has taken, so we note ourselves how far each mail got."""

import base64
import re
import smtplib
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from email import policy
from email.header import Header
from email.message import EmailMessage
from email.utils import formatdate
from pathlib import Path

from dropline import fs
from dropline.channels import brevity, health
from dropline.channels.kinds.mail import MailSettings
from dropline.channels.mail import addresses, chains
from dropline.channels.mail.chains import Chains, Note
from dropline.channels.mail.link import TIMEOUT, Link, said
from dropline.channels.protocol import Unsaid
from dropline.errors import ConfigError, DroplineError, Transient
from dropline.home import Home
from dropline.store.outbox import Outgoing
from dropline.text import one_line, unix

_SPOKEN = ("result", "answer", "question", "failure", "reply")


def log_in(link: Link) -> smtplib.SMTP:
    (host, port, starts_plain), (mechanism, message) = link.server, link.sasl()
    own_name = addresses.domain_of(link.settings.address)  # smtplib's default asks the DNS, which can take long
    with link.faults():
        if starts_plain:
            smtp = smtplib.SMTP(host, port, own_name, TIMEOUT)
        else:
            smtp = smtplib.SMTP_SSL(host, port, own_name, timeout=TIMEOUT, context=link.tls())
        try:
            smtp.ehlo_or_helo_if_needed()
            if starts_plain:
                if not smtp.has_extn("starttls"):
                    raise link.no_starttls()
                smtp.starttls(context=link.tls())
                smtp.ehlo()
            if smtp.has_extn("auth"):  # a relay that knows us by our address offers none
                _authenticate(smtp, link, mechanism, message)
        except BaseException:
            smtp.close()
            raise
    return smtp


def _authenticate(smtp: smtplib.SMTP, link: Link, mechanism: str, message: bytes) -> None:
    answers = [message, b""]  # a refused token is explained first, and that wants an empty answer
    if mechanism == "PLAIN" and mechanism not in smtp.esmtp_features["auth"].upper().split():
        mechanism, answers = "LOGIN", [each.encode() for each in link.credentials()]
    code, words = smtp.docmd("AUTH", mechanism)
    while code == 334 and answers:
        code, words = smtp.docmd(base64.b64encode(answers.pop(0)).decode())
    if code != 235:
        raise link.refused_login(words) if code >= 500 else Transient(f"{link} takes no login now ({said(words)}).")


def expect(link: Link, answer: tuple[int, bytes], what: str, lasting: type[DroplineError] = DroplineError) -> None:
    code, words = answer
    if code >= 500:
        raise lasting(f"{link} refused {what} ({code} {said(words)}).")
    if not 200 <= code < 400:
        raise Transient(f"{link} does not take {what} now ({code} {said(words)}).")


def offer_sender(smtp: smtplib.SMTP, link: Link) -> None:
    expect(link, smtp.mail(link.settings.address), f"mail from {link.settings.address}", ConfigError)


def compose(message: Outgoing, text: str, address: str, references: tuple[str, ...]) -> bytes:
    """Foreign text goes into no header but the subject, where it is encoded unless it is plain."""
    subject = one_line(message.to.subject) or f"Task {message.about}"
    subject = subject if re.match(r"re\s*:", subject, re.IGNORECASE) or not references else f"Re: {subject}"
    is_plain = subject.isascii() and "=?" not in subject
    fields = {
        "From": address,
        "To": ",\r\n ".join(message.to.recipients),
        "Subject": subject if is_plain else Header(subject, "utf-8", header_name="Subject").encode(linesep="\r\n"),
        "Date": formatdate(usegmt=True),
        "Message-ID": f"<{id_of(message, address)}>",
        "In-Reply-To": "".join(f"<{each}>" for each in references[-1:]),
        "References": "\r\n ".join(f"<{each}>" for each in references),
        "Auto-Submitted": "auto-replied" if references else "auto-generated",
        "X-Auto-Response-Suppress": "OOF, AutoReply",
    }
    body = EmailMessage(policy.SMTP)
    body.set_content(unix(text).encode(errors="replace").decode(), cte="quoted-printable")
    return "".join(f"{key}: {value}\r\n" for key, value in fields.items() if value).encode() + body.as_bytes()


def id_of(message: Outgoing, address: str) -> str:
    return f"{re.sub(r'[^A-Za-z0-9-]', '-', message.key)}.{int(message.at * 1000)}@{addresses.domain_of(address)}"


class MailChannel:
    def __init__(self, home: Home, name: str, settings: MailSettings) -> None:
        self.link, self.address = Link(name, settings, "smtp"), settings.address
        self.chains = Chains(home, name)
        self.unsent = health.folder_of(home) / f"{name}.unsent"
        self._smtp: smtplib.SMTP | None = None

    def text_of(self, message: Outgoing) -> str:
        return brevity.compose(message, brevity.CHAT_WORDS)

    def prepare(self, message: Outgoing, text: str) -> None:
        """All up to DATA."""
        to = message.to
        is_answered = to.recipients and to.signal != "invitation"
        if message.kind != "text" and not (is_answered and message.kind in _SPOKEN):
            raise Unsaid
        if not to.recipients or not all(map(addresses.plain, to.recipients)):
            raise DroplineError("it has no address to go to, as its sender is a program or is not verified.")
        self._hang_up()
        references = self.chains.references_for_reply(chains.id_in(to.url))
        mail = compose(message, text, self.address, references)
        self._smtp = smtp = log_in(self.link)
        with self._session():
            offer_sender(smtp, self.link)
            for recipient in to.recipients:
                expect(self.link, smtp.rcpt(recipient), f"mail for {recipient}")
        self.chains.add(id_of(message, self.address), Note(to.source, to.thread, references, time.time()))
        fs.replace(self._draft(message), mail)

    def send(self, message: Outgoing, text: str) -> None:
        """A mail is taken only at its final dot, and its draft is on disk exactly while that is known not to be so."""
        smtp, draft = self._smtp, self._draft(message)
        assert smtp
        mail = draft.read_bytes()
        with self._session():
            expect(self.link, smtp.docmd("DATA"), "the mail")
            smtp.send(re.sub(rb"(?m)^\.", b"..", mail))
            draft.unlink()
            fs.sync([self.unsent])
            answer = smtp.docmd(".")
            if 400 <= answer[0] < 500:
                fs.replace(draft, mail)
            expect(self.link, answer, "the mail")
        with suppress(OSError):
            smtp.quit()
        self._hang_up()

    def was_sent(self, message: Outgoing, attempted_at: float) -> bool | None:
        return False if self._draft(message).exists() else None

    def _draft(self, message: Outgoing) -> Path:
        return self.unsent / f"{message.key}.eml"

    @contextmanager
    def _session(self) -> Iterator[None]:
        try:
            with self.link.faults():
                yield
        except DroplineError:
            self._hang_up()
            raise

    def _hang_up(self) -> None:
        if self._smtp:
            self._smtp.close()
        self._smtp = None
