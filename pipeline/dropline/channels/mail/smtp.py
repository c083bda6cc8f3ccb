"""Compose a reply, and hand it to an SMTP server in two steps, of which only the second can deliver it."""

import base64
import re
import smtplib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from email import policy
from email.header import Header
from email.message import EmailMessage
from email.utils import formatdate
from pathlib import Path

from dropline.channels.base import Reply
from dropline.channels.mail.settings import TIMEOUT, Endpoint, domain_of, response_text
from dropline.util import fs
from dropline.util.errors import ConfigError, DroplineError, Transient
from dropline.util.text import one_line, unix


def log_in(endpoint: Endpoint) -> smtplib.SMTP:
    (host, port, starts_plain), (mechanism, message) = endpoint.server, endpoint.sasl()
    own_name = domain_of(endpoint.settings.address)  # smtplib's default asks the DNS, which can take long
    with endpoint.faults():
        if starts_plain:
            smtp = smtplib.SMTP(host, port, own_name, TIMEOUT)
        else:
            smtp = smtplib.SMTP_SSL(host, port, own_name, timeout=TIMEOUT, context=endpoint.tls())
        try:
            smtp.ehlo_or_helo_if_needed()
            if starts_plain:
                if not smtp.has_extn("starttls"):
                    raise endpoint.no_starttls()
                smtp.starttls(context=endpoint.tls())
                smtp.ehlo()
            if smtp.has_extn("auth"):  # a relay that knows us by our address offers none
                _authenticate(smtp, endpoint, mechanism, message)
        except BaseException:
            smtp.close()
            raise
    return smtp


def _authenticate(smtp: smtplib.SMTP, endpoint: Endpoint, mechanism: str, message: bytes) -> None:
    answers = [message, b""]  # a refused token is explained first, and that wants an empty answer
    if mechanism == "PLAIN" and mechanism not in smtp.esmtp_features["auth"].upper().split():
        mechanism, answers = "LOGIN", [each.encode() for each in endpoint.credentials()]
    code, words = smtp.docmd("AUTH", mechanism)
    while code == 334 and answers:
        code, words = smtp.docmd(base64.b64encode(answers.pop(0)).decode())
    if code != 235:
        raise (
            endpoint.refused_login(words)
            if code >= 500
            else Transient(f"{endpoint} takes no login now ({response_text(words)}).")
        )


def expect(
    endpoint: Endpoint, answer: tuple[int, bytes], what: str, lasting: type[DroplineError] = DroplineError
) -> None:
    code, words = answer
    if code >= 500:
        raise lasting(f"{endpoint} refused {what} ({code} {response_text(words)}).")
    if not 200 <= code < 400:
        raise Transient(f"{endpoint} does not take {what} now ({code} {response_text(words)}).")


def offer_sender(smtp: smtplib.SMTP, endpoint: Endpoint) -> None:
    expect(endpoint, smtp.mail(endpoint.settings.address), f"mail from {endpoint.settings.address}", ConfigError)


def compose(reply: Reply, address: str, references: tuple[str, ...]) -> bytes:
    """Foreign text goes into no header but the subject, where it is encoded unless it is plain."""
    subject = one_line(reply.origin.subject) or f"Task {reply.task}"
    subject = subject if re.match(r"re\s*:", subject, re.IGNORECASE) or not references else f"Re: {subject}"
    is_plain = subject.isascii() and "=?" not in subject
    fields = {
        "From": address,
        "To": ",\r\n ".join(reply.origin.recipients),
        "Subject": subject if is_plain else Header(subject, "utf-8", header_name="Subject").encode(linesep="\r\n"),
        "Date": formatdate(usegmt=True),
        "Message-ID": f"<{id_of(reply, address)}>",
        "In-Reply-To": "".join(f"<{each}>" for each in references[-1:]),
        "References": "\r\n ".join(f"<{each}>" for each in references),
        "Auto-Submitted": "auto-replied" if references else "auto-generated",
        "X-Auto-Response-Suppress": "OOF, AutoReply",
    }
    body = EmailMessage(policy.SMTP)
    body.set_content(unix(reply.text).encode(errors="replace").decode(), cte="quoted-printable")
    return "".join(f"{key}: {value}\r\n" for key, value in fields.items() if value).encode() + body.as_bytes()


def id_of(reply: Reply, address: str) -> str:
    return f"{re.sub(r'[^A-Za-z0-9-]', '-', reply.id)}.{int(reply.at * 1000)}@{domain_of(address)}"


class Connection:
    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self._smtp: smtplib.SMTP | None = None

    def start_mail(self, recipients: Sequence[str]) -> None:
        self._close()
        self._smtp = smtp = log_in(self.endpoint)
        with self._closed_on_fault():
            offer_sender(smtp, self.endpoint)
            for recipient in recipients:
                expect(self.endpoint, smtp.rcpt(recipient), f"mail for {recipient}")

    def finish_mail(self, draft: Path) -> None:
        """A mail is taken only at its final dot, and its draft is on disk exactly while that is known not to be so."""
        smtp = self._smtp
        assert smtp
        mail = draft.read_bytes()
        with self._closed_on_fault():
            expect(self.endpoint, smtp.docmd("DATA"), "the mail")
            smtp.send(re.sub(rb"(?m)^\.", b"..", mail))
            draft.unlink()
            fs.sync([draft.parent])
            answer = smtp.docmd(".")
            if 400 <= answer[0] < 500:
                fs.replace(draft, mail)
            expect(self.endpoint, answer, "the mail")
        try:
            smtp.quit()
        except OSError:
            pass  # The server has taken the mail already.
        finally:
            self._close()

    @contextmanager
    def _closed_on_fault(self) -> Iterator[None]:
        try:
            with self.endpoint.faults():
                yield
        except DroplineError:
            self._close()
            raise

    def _close(self) -> None:
        if self._smtp:
            self._smtp.close()
        self._smtp = None
