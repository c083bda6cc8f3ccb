"""One folder on an IMAP server, opened read-only: no mail is marked, moved or deleted."""

import base64
import imaplib
import re
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from email.utils import formatdate, mktime_tz, parsedate_tz

from dropline.channels.mail.link import TIMEOUT, Link, said
from dropline.errors import ConfigError, Transient

_BUSY = re.compile(r"\[(?:UNAVAILABLE|LIMIT|INUSE|THROTTLED|SERVERBUG)\]|too many|try again|temporar", re.IGNORECASE)


@dataclass(frozen=True)
class Delivery:
    uid: int
    arrived: float
    raw: bytes


class Mailbox:
    def __init__(self, link: Link) -> None:
        self.link, (host, port, starts_plain) = link, link.server
        link.credentials()  # one that is missing is the better thing to report
        with self._faults():
            if starts_plain:
                self._imap = imaplib.IMAP4(host, port, TIMEOUT)
            else:
                self._imap = imaplib.IMAP4_SSL(host, port, ssl_context=link.tls(), timeout=TIMEOUT)
            try:
                self._log_in()
                self.count, self.validity = self._examine()
            except BaseException:
                self.close()
                raise

    @classmethod
    @contextmanager
    def opened(cls, link: Link) -> Iterator["Mailbox"]:
        mailbox = cls(link)
        try:
            yield mailbox
            with suppress(OSError, imaplib.IMAP4.error):
                mailbox._imap.logout()
        finally:
            mailbox.close()

    def close(self) -> None:
        with suppress(OSError):
            self._imap.shutdown()

    def last(self, most: int) -> list[int]:
        return self._search(f"{max(self.count - most + 1, 1)}:*") if self.count else []

    def after(self, uid: int) -> list[int]:
        """A range up to `*` always holds the newest mail, even when that is below its start."""
        return [each for each in self._search("UID", f"{uid + 1}:*") if each > uid] if self.count else []

    def since(self, moment: float) -> list[int]:
        return self._search("SINCE", "-".join(formatdate(moment).split()[1:4]))

    def read(self, uid: int, most: int, part: str = "") -> Delivery | None:
        """Its first `most` bytes. None if it has been deleted meanwhile."""
        with self._faults():
            status, answer = self._imap.uid("FETCH", str(uid), f"(INTERNALDATE BODY.PEEK[{part}]<0.{most}>)")
        rows = [row for row in answer if row]
        raw = next((row[1] for row in rows if isinstance(row, tuple)), None)
        if raw is None:
            if not self._search("UID", str(uid)) or status == "OK":
                return None
            raise Transient(f"{self.link} cannot give mail {uid} ({said(answer)}). If this lasts, move that mail away.")
        facts = b" ".join(row[0] if isinstance(row, tuple) else row for row in rows).decode(errors="replace")
        written = re.search(r'INTERNALDATE " ?(\d+)-(\w+)-([^"]+)"', facts)
        arrived = parsedate_tz(" ".join(written.groups())) if written else None
        return Delivery(uid, mktime_tz(arrived) if arrived else time.time(), raw)

    def idle(self) -> bool:
        """Ask to be told of new mail, if the server can. After this, only `has_news` and `close` may be used."""
        with self._faults():
            if b"IDLE" not in self._imap.capability()[1][-1].upper().split():
                return False
            self._imap.send(b"idle IDLE\r\n")
        return True

    def has_news(self, seconds: float) -> bool:
        """Raises `OSError` once the connection is gone."""
        deadline, heard = time.monotonic() + seconds, b""
        with suppress(TimeoutError):
            while b" EXISTS" not in heard and (left := deadline - time.monotonic()) > 0:
                self._imap.sock.settimeout(left)
                if not (more := self._imap.sock.recv(4096)):
                    raise ConnectionError
                heard = heard[-10:] + more.upper()
        return b" EXISTS" in heard

    def _log_in(self) -> None:
        imap, link = self._imap, self.link
        if link.server.starts_plain:
            if "STARTTLS" not in imap.capabilities:
                raise link.no_starttls()
            imap.starttls(link.tls())
        (user, secret), (mechanism, message) = link.credentials(), link.sasl()
        answers = iter([message])
        try:
            if mechanism == "PLAIN" and (both := user + secret).isascii() and both.isprintable():
                imap.login(_quoted(user), secret)
            else:
                imap.authenticate(mechanism, lambda _: next(answers, b""))
        except imaplib.IMAP4.error as error:
            if isinstance(error, imaplib.IMAP4.abort) or _BUSY.search(said(error)):
                raise
            raise link.refused_login(error) from None

    def _examine(self) -> tuple[int, str]:
        folder = self.link.settings.folder
        status, answer = self._imap.select(_quoted(_as_imap_spells(folder)), readonly=True)
        if status != "OK":
            fault = Transient if _BUSY.search(said(answer)) else ConfigError
            raise fault(f'{self.link} cannot open "{folder}" ({said(answer)}). Check `folder`.')
        return int(answer[-1] or 0), said(self._imap.response("UIDVALIDITY")[1])

    def _search(self, *criteria: str) -> list[int]:
        with self._faults():
            status, answer = self._imap.uid("SEARCH", *criteria)
            if status != "OK":
                raise imaplib.IMAP4.error(said(answer))
            return sorted(int(uid) for row in answer if row for uid in row.split())

    def _faults(self) -> AbstractContextManager[None]:
        return self.link.faults(imaplib.IMAP4.error, ValueError)


def _quoted(text: str) -> str:
    return '"' + re.sub(r'["\\]', r"\\\g<0>", text) + '"'


def _as_imap_spells(folder: str) -> str:
    """Its own variant of UTF-7."""

    def shifted(run: re.Match[str]) -> str:
        return f"&{base64.b64encode(run[0].encode('utf-16-be'), b'+,').decode().rstrip('=')}-"

    return re.sub(r"[^ -~]+", shifted, folder.replace("&", "&-"))
