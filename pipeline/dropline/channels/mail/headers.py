"""What a mail's headers say: who sent it, to whom, in answer to what, and whether a program did."""

import hashlib
import re
from contextlib import suppress
from dataclasses import dataclass
from email import policy
from email.errors import HeaderParseError
from email.header import decode_header
from email.message import Message
from email.parser import BytesHeaderParser
from email.utils import getaddresses, mktime_tz, parsedate_tz

from dropline.channels.mail import addresses, authentication
from dropline.channels.mail.charsets import decoded
from dropline.text import one_line

_ID = re.compile(r"<([!-;=?-~]{1,900})>")
_WORDS = re.compile(r"=\?[^?\s]+\?[bq]\?[^?]*\?=(?:\s*=\?[^?\s]+\?[bq]\?[^?]*\?=)*", re.IGNORECASE)
_ROBOT = re.compile(r"(?:mailer-daemon|postmaster|(?:do[-_.]?not|no)[-_.]?reply)(?:[-+].*)?@")
_LONGEST = 20_000  # characters of one header


@dataclass(frozen=True)
class Heading:
    address: str  # what From claims
    is_verified: bool
    name: str
    to: tuple[str, ...]
    subject: str
    message_id: str
    references: tuple[str, ...]  # oldest first, ending with the parent
    date: float | None
    automatic: str  # what shows that a program sent it
    is_reaction: bool  # a bounce, a receipt or an out-of-office note

    @property
    def sender(self) -> str:
        return addresses.sender_for(self.address, is_verified=self.is_verified)


def digest(*parts: object) -> str:
    return hashlib.sha256("\0".join(map(str, parts)).encode(errors="replace")).hexdigest()[:20]


def identity(heading: Heading, raw: bytes) -> str:
    """The same for each delivery of one mail. Nobody can use up another sender's Message-ID."""
    return digest(heading.sender, heading.date, heading.message_id or hashlib.sha256(raw).hexdigest())


def read(raw: bytes, server: str) -> Heading:
    message = BytesHeaderParser().parsebytes(raw)
    authors = _all(message, "from")
    address = _only_address(authors)
    parents = _ID.findall(_first(message, "in-reply-to"))[:1]
    earlier = [each for each in _ID.findall(_first(message, "references")) if each not in parents]
    own_id = _first(message, "message-id").strip("<> ")
    reaction = _reaction(message)
    return Heading(
        address=address,
        is_verified=authentication.vouches(_all(message, "authentication-results"), server, address),
        name=one_line(text_of(authors[0].rpartition("<")[0]).strip('" '), 80) if authors else "",
        to=tuple(filter(None, (addresses.plain(each) for each in _listed(_all(message, "to"))))),
        subject=one_line(text_of(_first(message, "subject")), 300),
        message_id=next(iter(_ID.findall(f"{_first(message, 'message-id')} <{own_id}>")), ""),
        references=(*dict.fromkeys(earlier), *parents),
        date=_moment(_first(message, "date")),
        automatic=reaction or _automatic(message, address),
        is_reaction=bool(reaction),
    )


def text_of(value: str) -> str:
    """A header's text, whether it is in encoded words or in raw bytes."""

    def spelled_out(words: re.Match[str]) -> str:
        with suppress(HeaderParseError):
            parts = decode_header(words[0])
            return "".join(decoded(data, charset) if isinstance(data, bytes) else data for data, charset in parts)
        return words[0]

    return _WORDS.sub(spelled_out, decoded(value.encode(errors="surrogateescape"), None))


def _all(message: Message, name: str) -> list[str]:
    """Not decoded, as an encoded word could otherwise turn into syntax."""
    return [" ".join(value[:_LONGEST].split()) for key, value in message.raw_items() if key.lower() == name]


def _first(message: Message, name: str) -> str:
    return next(iter(_all(message, name)), "")


def _listed(values: list[str]) -> list[str]:
    with suppress(RecursionError):
        return [address for value in values for _, address in getaddresses([value])]
    return []


def _only_address(authors: list[str]) -> str:
    """Nothing unless two parsers find the same single address, since the server's may be a third."""
    with suppress(Exception):  # the newer parser fails in many ways on broken syntax
        (author,) = authors
        (mailbox,) = policy.default.header_factory("from", author).addresses
        if _listed(authors) == [mailbox.addr_spec]:
            return addresses.plain(mailbox.addr_spec)
    return ""


def _moment(text: str) -> float | None:
    with suppress(ValueError, OverflowError, IndexError):
        return mktime_tz(parts) if (parts := parsedate_tz(text)) else None
    return None


def _keyword(message: Message, name: str) -> str:
    return re.split(r"[\s;(]", _first(message, name).lower())[0]


def _reaction(message: Message) -> str:
    if message.get_content_type() == "multipart/report":
        return "it is a delivery report"
    if _keyword(message, "auto-submitted") == "auto-replied" or _keyword(message, "precedence") == "auto_reply":
        return "it is an automatic reply"
    return "it is an automatic reply" if "x-autoreply" in message or "x-autorespond" in message else ""


def _automatic(message: Message, address: str) -> str:
    if "auto-submitted" in message and _keyword(message, "auto-submitted") != "no":
        return "it has Auto-Submitted"
    if _keyword(message, "precedence") in ("bulk", "junk"):
        return "it is bulk mail"
    if _first(message, "return-path").replace(" ", "") == "<>":
        return "it has no return path"
    return "its address takes no replies" if _ROBOT.match(address) else ""
