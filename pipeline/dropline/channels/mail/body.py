"""A mail's text, its files and its invitation, out of whatever MIME structure it has."""

import mimetypes
import re
from dataclasses import dataclass, field
from email import message_from_bytes
from email.message import Message
from email.utils import collapse_rfc2231_value

from dropline.channels.mail import headers
from dropline.channels.mail.charsets import decoded, unfolded
from dropline.text import unix

INVITING = ("REQUEST", "CANCEL")

_CALENDARS = ("text/calendar", "application/ics")
_SEALS = ("application/pgp-signature", "application/pkcs7-signature", "application/x-pkcs7-signature")
_METHOD = re.compile(r"^METHOD:\s*(\w+)", re.MULTILINE | re.IGNORECASE)
_META_CHARSET = re.compile(rb"<meta[^>]{0,200}charset=[\"']?([\w-]+)", re.IGNORECASE)
_HIDDEN = re.compile(r"display\s*:\s*none|visibility\s*:\s*hidden", re.IGNORECASE)
_QUOTES = "div.gmail_quote, div.yahoo_quoted, div.protonmail_quote"


@dataclass
class Body:
    text: str = ""
    files: list[tuple[str, bytes]] = field(default_factory=list)
    calendar: str = ""  # one that asks, cancels or answers. Any other is a file like the rest
    method: str = ""


def read(raw: bytes) -> Body:
    body = Body()
    body.text = _text_in(message_from_bytes(raw), body).strip("\n")
    return body


def _text_in(part: Message, body: Body) -> str:
    """All that is not text is added to `body`."""
    kind, payload = part.get_content_type(), part.get_payload()
    if isinstance(payload, list):
        inner = [each for each in payload if isinstance(each, Message)]
        if part.get_content_maintype() == "message":  # someone else's words, and someone else's invitation
            body.files += [(_name_of(part) or "forwarded.eml", each.as_bytes()) for each in inner]
            return ""
        texts = [(each, text) for each in inner if (text := _text_in(each, body)).strip()]
        if kind == "multipart/alternative":
            texts = sorted(texts, key=lambda found: found[0].get_content_type() != "text/plain")[:1]
        return "\n\n".join(text for _, text in texts)
    data, name, charset = part.get_payload(decode=True), _name_of(part), part.get_content_charset()
    if not isinstance(data, bytes) or kind in _SEALS:
        return ""
    calendar = unfolded(data, charset) if kind in _CALENDARS else ""
    method = named[1].upper() if (named := _METHOD.search(calendar)) else "PUBLISH"
    is_inline = not name and part.get_content_disposition() != "attachment"
    if method in INVITING or (method != "PUBLISH" and is_inline):
        body.calendar, body.method = body.calendar or calendar, body.method or method
        return ""
    if is_inline:
        if kind == "text/html":
            declared = _META_CHARSET.search(data)
            return from_html(decoded(data, charset or (declared[1].decode() if declared else None)))
        if kind == "text/plain" or kind.startswith("multipart/"):  # one whose boundary is never found
            text = unix(decoded(data, charset))
            is_flowed, drops_space = (str(part.get_param(key, "")).lower() for key in ("format", "delsp"))
            return _unflowed(text, drops_space == "yes") if is_flowed == "flowed" else text
    body.files.append((name or f"attachment{mimetypes.guess_extension(kind) or ''}", data))
    return ""


def _name_of(part: Message) -> str:
    # The parser's own accessors would turn a name in raw UTF-8 into question marks.
    fields = Message()
    for key, value in part.raw_items():
        if key.lower() in ("content-type", "content-disposition"):
            fields[key] = decoded(value.encode(errors="surrogateescape"), None)
    name = fields.get_param("filename", header="content-disposition") or fields.get_param("name") or ""
    return headers.text_of(collapse_rfc2231_value(name))


def _unflowed(text: str, drops_space: bool) -> str:
    """Join the lines that the sender's program wrapped (RFC 3676)."""
    paragraphs: list[tuple[int, list[str]]] = []
    goes_on = False
    for line in text.split("\n"):
        depth, words = len(line) - len(line.lstrip(">")), line.lstrip(">").removeprefix(" ")
        if not goes_on or paragraphs[-1][0] != depth:
            paragraphs.append((depth, []))
        goes_on = words.endswith(" ") and words != "-- "
        paragraphs[-1][1].append(words[:-1] if goes_on and drops_space else words)
    return "\n".join(">" * depth + " " * bool(depth) + "".join(words) for depth, words in paragraphs)


def from_html(html: str) -> str:
    """As Markdown, without what a reader would not have seen."""
    from bs4 import BeautifulSoup
    from markdownify import MarkdownConverter

    page = BeautifulSoup(html, "html.parser")
    unseen = [*page.select("title, style, script, template, [hidden]"), *page.find_all(style=_HIDDEN)]
    for tag in unseen:
        tag.extract()
    for tag in page.select(_QUOTES):
        if not tag.find("blockquote"):  # with one, the sender may have answered between its parts
            tag.name = "blockquote"
    for tag in page.select("#divRplyFwdMsg"):
        tag.insert_before(BeautifulSoup("<p>-----Original Message-----</p>", "html.parser"))
    for tag in page.select("img"):
        tag.replace_with(f"[{tag.get('alt')}]" if tag.get("alt") else "")
    for tag in page.select("table:not(:has(th))"):  # it is there for the layout
        for cell in (tag, *tag.select("tbody, tr, td")):
            cell.name = "div"
    converter = MarkdownConverter(escape_asterisks=False, escape_underscores=False, heading_style="atx")
    text = unix(converter.convert_soup(page)).replace("\xa0", " ")
    return re.sub(r"\n{3,}", "\n\n", "\n".join(line.rstrip() for line in text.split("\n")))
