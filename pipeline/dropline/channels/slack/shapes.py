"""The parts of Slack's answers and events that are read."""

from typing import Any

from msgspec import Struct


class Identity(Struct):
    user_id: str
    user: str = ""
    team: str = ""
    url: str = ""
    bot_id: str | None = None


class Conversation(Struct):
    id: str
    is_im: bool = False
    is_mpim: bool = False
    is_private: bool = True


class File(Struct):
    name: str | None = None
    size: int = 0
    mimetype: str | None = None
    url_private_download: str | None = None
    url_private: str | None = None


class Card(Struct):
    """A forwarded message, a link's preview, or a program's report."""

    title: str | None = None
    text: str | None = None
    fallback: str | None = None


class Edit(Struct):
    ts: float = 0


class Metadata(Struct):
    event_type: str = ""
    event_payload: dict[str, Any] = {}


class Message(Struct):
    ts: str
    thread_ts: str | None = None
    subtype: str | None = None
    user: str | None = None
    bot_id: str | None = None
    text: str | None = None
    latest_reply: float = 0
    edited: Edit | None = None
    files: list[File] = []
    attachments: list[Card] = []
    metadata: Metadata | None = None
