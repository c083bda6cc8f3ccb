"""What one mail is to the line: a message, an invitation, or nothing."""

import re
from dataclasses import dataclass

from dropline.channels import effort
from dropline.channels.enclosures import Attachment
from dropline.channels.kinds.mail import MailSettings
from dropline.channels.mail import body as bodies
from dropline.channels.mail import chains, quoting
from dropline.channels.mail.body import INVITING, Body
from dropline.channels.mail.chains import Note
from dropline.channels.mail.charsets import decoded
from dropline.channels.mail.headers import Heading, digest
from dropline.channels.triggers import Trigger
from dropline.errors import BadText
from dropline.limits import MIB
from dropline.task import speech
from dropline.task.record import Origin
from dropline.text import fenced
from dropline_prompts import Prompts

MOST_TEXT = 200_000  # characters, which fit in a task file in any script

_ANSWERING = re.compile(r"(?:re|aw|sv|fwd?|回复|答复|转发)\s*[:：]", re.IGNORECASE)


@dataclass(frozen=True)
class Letter:
    event: str
    heading: Heading
    body: Body
    arrived: float
    doubt: str = ""


def opened(event: str, heading: Heading, raw: bytes, arrived: float, most_mb: int, prompts: Prompts) -> Letter:
    """`raw` may be cut off at `most_mb`. What cannot be taken apart is kept as it is, for a person."""
    try:
        with effort.reading("the mail"):
            body = bodies.read(raw)
    except BadText as error:
        body = Body(fenced(decoded(raw[:20_000], None)), [("mail.eml", raw)])
        return Letter(event, heading, body, arrived, str(error))
    if len(raw) >= most_mb * MIB:
        del body.files[-1:]  # the one that was cut
        why = prompts.render("channel/notes", note="mail_too_large", most_mb=most_mb)
    elif len(body.text) > MOST_TEXT:
        body.files.insert(0, ("whole-text.txt", body.text.encode()))
        why = prompts.render("channel/notes", note="text_cut")
    else:
        return Letter(event, heading, body, arrived)
    body.text = f"{body.text[:MOST_TEXT]}\n\n{speech.quoted(why)}"
    return Letter(event, heading, body, arrived)


def why_passed_over(letter: Letter, settings: MailSettings) -> str:
    """Automatic mail starts nothing and steers nothing, or an out-of-office note would answer the agent's question."""
    heading, method = letter.heading, letter.body.method
    if heading.address in settings.own_addresses:
        return "it is from the agent's own address"
    if method and method not in INVITING:
        return "it is an answer to an invitation"
    # Calendars mark the invitations that people make as automatic.
    is_wanted = not heading.is_reaction and (bool(method) or settings.is_bot(heading.sender))
    return "" if is_wanted else heading.automatic


def trigger_for(letter: Letter, name: str, settings: MailSettings, parent: Note | None) -> Trigger:
    heading = letter.heading
    first = next(iter(heading.references), heading.message_id or letter.event)
    origin = Origin(
        source=parent.source if parent else name,
        event=letter.event,
        thread=parent.thread if parent else digest(first),
        sender=heading.sender,
        addressed=any(address in settings.own_addresses for address in heading.to),
        url=chains.url_of(heading.message_id),
        subject=heading.subject,
        doubt=letter.doubt,
        private=True,
        recipients=recipients_for(heading),
    )
    words = quoting.marked(letter.body.text, heading.name)
    is_opening = not heading.references and not _ANSWERING.match(heading.subject)
    if is_opening and all(line.startswith(">") for line in words.split("\n") if line.strip()):
        words = f"{heading.subject}\n\n{words}".strip()  # the subject is all that it says
    written = min(heading.date or letter.arrived, letter.arrived) if approves(words, settings) else letter.arrived
    # These clocks tell whole seconds, but no reply is older than what it answers.
    at = max(written, parent.at + 0.5 if parent else 0)
    return Trigger(origin, words, at, [Attachment(*file) for file in letter.body.files])


def approves(words: str, settings: MailSettings) -> bool:
    """An approval is timed by its writing: while it was on its way, a newer commit may have been announced."""
    command = speech.command_in(words, settings.account)
    return command is not None and command.verb == "approve"


def recipients_for(heading: Heading) -> tuple[str, ...]:
    """Never Reply-To or Cc, for which the server does not vouch."""
    return (heading.address,) if heading.is_verified and not heading.automatic else ()
