"""What one mail is to Dropline: which thread it is in, and whether it is a message, an invitation or nothing."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote, unquote

import msgspec

from dropline.channels import intake
from dropline.channels.intake import Attachment, Trigger
from dropline.channels.mail import parse
from dropline.channels.mail.history import quote_history
from dropline.channels.mail.parse import INVITING, Body, Headers, decode_part, digest
from dropline.channels.mail.settings import MailSettings
from dropline.home import Home
from dropline.task import request
from dropline.task.record import Origin
from dropline.util import fs
from dropline.util.errors import BadText
from dropline.util.limits import MIB
from dropline.util.text import fenced
from dropline_prompts import Prompts

_MOST_REFERENCES = 20
MOST_TEXT = 200_000  # characters, which fit in a task file in any script
_ANSWERING = re.compile(r"(?:re|aw|sv|fwd?|回复|答复|转发)\s*[:：]", re.IGNORECASE)


class ThreadEntry(msgspec.Struct, frozen=True):
    source: str  # a calendar's name, for an invitation and whatever answers it
    thread: str
    references: tuple[str, ...]
    at: float


class MailThreads:
    def __init__(self, home: Home, name: str) -> None:
        self.folder = intake.folder_of(home) / f"{name}.mails"

    def note_on(self, message_id: str) -> ThreadEntry | None:
        return fs.load_json(self._path(message_id), ThreadEntry)

    def nearest(self, references: Sequence[str]) -> ThreadEntry | None:
        return next(filter(None, map(self.note_on, reversed(references))), None)

    def add(self, message_id: str, note: ThreadEntry) -> None:
        """The first stands, so that a later mail with the same id moves no thread."""
        if message_id and not self.note_on(message_id):
            fs.replace(self._path(message_id), msgspec.json.encode(note))

    def forget_old(self) -> None:
        for path in intake.stale_files(self.folder):
            path.unlink(missing_ok=True)

    def references_for_reply(self, parent: str) -> tuple[str, ...]:
        if not parent:
            return ()
        note = self.note_on(parent)
        chain = (*note.references, parent) if note else (parent,)
        return (*chain[:1], *chain[1:][1 - _MOST_REFERENCES :])

    def _path(self, message_id: str) -> Path:
        return self.folder / digest(message_id)


def url_of(message_id: str) -> str:
    """As in RFC 2392."""
    return f"mid:{quote(message_id, safe='@')}" if message_id else ""


def id_in(url: str) -> str:
    message_id = unquote(url.removeprefix("mid:")) if url.startswith("mid:") else ""
    return message_id if message_id.isascii() and message_id.isprintable() else ""


@dataclass(frozen=True)
class Mail:
    event: str
    headers: Headers
    body: Body
    arrived: float
    doubt: str = ""


def read_mail(event: str, headers: Headers, raw: bytes, arrived: float, most_mb: int, prompts: Prompts) -> Mail:
    """`raw` may be cut off at `most_mb`. What cannot be taken apart is kept as it is, for a person."""
    try:
        with intake.cpu_limit("the mail"):
            body = parse.read_body(raw)
    except BadText as error:
        body = Body(fenced(decode_part(raw[:20_000], None)), [("mail.eml", raw)])
        return Mail(event, headers, body, arrived, str(error))
    if len(raw) >= most_mb * MIB:
        del body.files[-1:]  # the one that was cut
        why = prompts.render("channel/notes", note="mail_too_large", most_mb=most_mb)
    elif len(body.text) > MOST_TEXT:
        body.files.insert(0, ("whole-text.txt", body.text.encode()))
        why = prompts.render("channel/notes", note="text_cut")
    else:
        return Mail(event, headers, body, arrived)
    body.text = f"{body.text[:MOST_TEXT]}\n\n{request.quoted(why)}"
    return Mail(event, headers, body, arrived)


def skip_reason(mail: Mail, settings: MailSettings) -> str:
    """Automatic mail starts nothing and steers nothing, or an out-of-office note would answer the agent's question."""
    headers, method = mail.headers, mail.body.method
    if headers.address in settings.own_addresses:
        return "it is from the agent's own address"
    if method and method not in INVITING:
        return "it is an answer to an invitation"
    # Calendars mark the invitations that people make as automatic.
    is_wanted = not headers.is_reaction and (bool(method) or settings.is_bot(headers.sender))
    return "" if is_wanted else headers.automatic


def trigger_for(mail: Mail, name: str, settings: MailSettings, parent: ThreadEntry | None) -> Trigger:
    headers = mail.headers
    first = next(iter(headers.references), headers.message_id or mail.event)
    origin = Origin(
        source=parent.source if parent else name,
        event=mail.event,
        thread=parent.thread if parent else digest(first),
        sender=headers.sender,
        addressed=any(address in settings.own_addresses for address in headers.to),
        url=url_of(headers.message_id),
        subject=headers.subject,
        doubt=mail.doubt,
        private=True,
        recipients=recipients_for(headers),
    )
    words = quote_history(mail.body.text, headers.name)
    is_opening = not headers.references and not _ANSWERING.match(headers.subject)
    if is_opening and all(line.startswith(">") for line in words.split("\n") if line.strip()):
        words = f"{headers.subject}\n\n{words}".strip()  # the subject is all that it says
    written = min(headers.date or mail.arrived, mail.arrived) if approves(words, settings) else mail.arrived
    # These clocks tell whole seconds, but no reply is older than what it answers.
    at = max(written, parent.at + 0.5 if parent else 0)
    return Trigger(origin, words, at, [Attachment(*file) for file in mail.body.files])


def approves(words: str, settings: MailSettings) -> bool:
    """An approval is timed by its writing: while it was on its way, a newer commit may have been announced."""
    command = request.command_in(words, settings.account)
    return command is not None and command.verb == "approve"


def recipients_for(headers: Headers) -> tuple[str, ...]:
    """Never Reply-To or Cc, for which the server does not vouch."""
    return (headers.address,) if headers.is_verified and not headers.automatic else ()
