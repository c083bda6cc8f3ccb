"""Slack's Web API and Socket Mode. Each request is sent once: the SDK's own retry would repeat a post."""

import json
import logging
import os
import re
import socket
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from functools import cached_property, partial
from http.client import HTTPException
from importlib.resources import files
from typing import Any, TypeVar
from urllib.parse import urlsplit

import msgspec
import yaml
from slack_sdk import WebClient
from slack_sdk.errors import SlackApiError, SlackClientError
from slack_sdk.socket_mode import SocketModeClient
from slack_sdk.socket_mode.client import BaseSocketModeClient
from slack_sdk.socket_mode.request import SocketModeRequest

from dropline.channels.chat.service import TIMEOUT, Post, Room, Said, Service, ThreadsClosed
from dropline.channels.enclosures import Attachment
from dropline.channels.kinds.slack import SlackSettings
from dropline.channels.protocol import Denied, Gone
from dropline.channels.slack import wording
from dropline.channels.slack.shapes import Conversation, File, Identity, Message
from dropline.errors import DroplineError, Transient
from dropline.task.speech import quoted
from dropline.text import one_line

Shape = TypeVar("Shape")

MOST_CHARACTERS = 40_000  # Slack drops the rest without a word
_MARK = "dropline_message"
_SPOKEN = (None, "thread_broadcast", "file_share", "bot_message", "me_message")
_BAD_LOGIN = re.compile("invalid_auth|not_authed|account_inactive|token_(revoked|expired)|not_allowed_token_type")
_GONE = re.compile("(channel|thread|message)_not_found|not_in_channel|is_archived")
_NOT_ALLOWED = re.compile("missing_scope|not_allowed_token_type|no_permission|access_denied")
_PASSING = re.compile("internal_error|fatal_error|service_unavailable|request_timeout|team_added_to_org")
_BARE: dict[str, object] = {"attachments": [], "files": [], "metadata": None}
_QUIET = logging.Logger("slack", logging.CRITICAL + 1)  # its faults are reported as ours


class Slack(Service):
    def __init__(self, name: str, settings: SlackSettings, *, is_patient: bool) -> None:
        super().__init__(name, "Slack", is_patient=is_patient)
        self.settings = settings
        base_url = settings.api_url.rstrip("/") + "/"
        self._client = WebClient(base_url=base_url, timeout=TIMEOUT, retry_handlers=[], logger=_QUIET)
        self._socket: SocketModeClient | None = None
        self._scopes = ""

    @cached_property
    def _me(self) -> Identity:
        return self._read(self._call("auth.test"), Identity)

    def check(self) -> str:
        me = self._me
        needed = yaml.safe_load(files(__package__).joinpath("manifest.yaml").read_text())["oauth_config"]["scopes"]
        if not me.bot_id:
            raise Denied("the `token` is a person's. Use the Bot User OAuth Token, which starts with xoxb-.")
        if self._scopes and (missing := set(needed["bot"]) - set(re.split(r",\s*", self._scopes))):
            raise Denied(f"the app lacks {', '.join(sorted(missing))}. Add that, and install the app again.")
        self._call("apps.connections.open", secret="app_token")
        return f"{me.user} of {me.team}"

    def rooms(self) -> dict[str, Room]:
        kinds = "public_channel,private_channel,mpim,im"
        listed = self._pages("users.conversations", "channels", Conversation, types=kinds, exclude_archived=True)
        return {each.id: _room(each) for each in listed}

    def room(self, room: str) -> Room:
        with suppress(Gone):
            return _room(self._read(self._call("conversations.info", channel=room).get("channel"), Conversation))
        return Room()

    def history(self, room: str, since: float, roots_since: float, followed: Collection[str]) -> Iterator[Said]:
        listed = self._messages("conversations.history", channel=room, oldest=f"{max(roots_since, 0):.6f}")
        yield from self._spoken(room, listed)
        changed = {each.ts for each in listed if each.latest_reply >= since}
        for root in changed | (set(followed) - {each.ts for each in listed}):
            with suppress(Gone):
                yield from self.thread(room, root)

    def thread(self, room: str, root: str) -> list[Said]:
        return self._spoken(room, self._messages("conversations.replies", channel=room, ts=root))

    def listen(self, take: Callable[[Said], object], missed: Callable[[], object]) -> None:
        def on_request(client: BaseSocketModeClient, request: SocketModeRequest) -> None:
            event = request.payload.get("event", {}) if request.type == "events_api" else {}
            if event.get("type") in ("message", "app_mention"):
                inner = event.get("message") if event.get("subtype") == "message_changed" else event
                for said in self._spoken(event.get("channel", ""), _readable([inner])):
                    take(said)
            client.send_socket_mode_response({"envelope_id": request.envelope_id})

        def on_message(text: str) -> None:
            # The SDK answers this by connecting again, and what is said in between may go to the old connection.
            if '"disconnect"' in text and json.loads(text).get("type") == "disconnect":
                missed()

        _ = self._me
        url = self._call("apps.connections.open", secret="app_token").get("url", "")
        if not self._socket:
            # One worker, so that messages are written in the order in which they came.
            self._socket = SocketModeClient(
                self.settings.secret(self.name, "app_token"), _QUIET, self._client, False, concurrency=1
            )
            self._socket.socket_mode_request_listeners.append(on_request)
            self._socket.on_message_listeners.append(on_message)
        with self._socket.connect_operation_lock:
            self._socket.wss_uri = url
            self._socket.connect()
        if not self.is_listening:
            raise Transient(f"channels.{self.name}: Slack's socket cannot be reached, so messages come late.")

    @property
    def is_listening(self) -> bool:
        session = self._socket.current_session if self._socket else None
        # At a connection's end without a farewell, the SDK spins until its pings have long gone unanswered.
        if session and session.sock and _has_ended(session.sock):
            session.disconnect()
        return session is not None and session.is_active()

    def check_length(self, text: str) -> None:
        if len(wording.escaped(text)) > MOST_CHARACTERS:
            raise DroplineError(f"Slack would cut the text at {MOST_CHARACTERS:,} characters. Shorten it.")

    def react(self, room: str, message: str) -> None:
        self._call("reactions.add", allow="already_reacted", channel=room, timestamp=message, name="eyes")

    def post(self, post: Post) -> None:
        mark = json.dumps({"event_type": _MARK, "event_payload": {"key": post.key}})
        inert: dict[str, Any] = dict.fromkeys(("mrkdwn", "link_names", "unfurl_links", "unfurl_media"), False)
        text = wording.escaped(post.text)
        self._call("chat.postMessage", channel=post.room, thread_ts=post.root, text=text, metadata=mark, **inert)

    def has_posted(self, post: Post) -> bool:
        # A reply to a deleted message may land in the room itself.
        since = f"{post.since + self.skew - 60:.6f}"
        listed = self._messages("conversations.history", channel=post.room, oldest=since)
        with suppress(Gone):
            listed += self._messages("conversations.replies", channel=post.room, ts=post.root)
        marks = (each.metadata for each in listed if self._is_ours(each) and each.metadata)
        return any(mark.event_type == _MARK and mark.event_payload.get("key") == post.key for mark in marks)

    def _spoken(self, room: str, messages: list[Message]) -> list[Said]:
        return [self._said(room, each) for each in messages if each.subtype in _SPOKEN]

    def _said(self, room: str, message: Message) -> Said:
        plain = partial(wording.plain, own_id=self._me.user_id, account=self.settings.account)
        cards = ("\n".join(filter(None, [each.title, each.text or each.fallback])) for each in message.attachments)
        words = [plain(message.text or ""), *(quoted(plain(card)) for card in cards if card)]
        root = message.thread_ts or message.ts
        url = f"{self._me.url}archives/{room}/p{message.ts.replace('.', '')}"
        return Said(
            f"{message.ts}:{room}",
            room,
            root,
            message.user or message.bot_id or "",
            "\n\n".join(filter(None, words)),
            float(message.ts),
            is_ours=self._is_ours(message),
            edited_at=message.edited.ts if message.edited else 0,
            url=url if root == message.ts else f"{url}?thread_ts={root}",
            files=[Attachment(each.name or "", partial(self._content, each), each.size) for each in message.files],
        )

    def _is_ours(self, message: Message) -> bool:
        return message.user == self._me.user_id or (bool(message.bot_id) and message.bot_id == self._me.bot_id)

    def _content(self, file: File, most: int) -> bytes:
        """A file that is kept elsewhere has a stranger's address, which must not see the token."""
        url = file.url_private_download or file.url_private or ""
        api = urlsplit(self.settings.api_url)
        if not url.startswith(tuple(f"{api.scheme}://{prefix}{api.netloc}/" for prefix in ("", "files."))):
            raise DroplineError("Slack does not hold it")
        return self._download(url, self.settings.secret(self.name, "token"), most, is_html=file.mimetype == "text/html")

    def _messages(self, method: str, **arguments: Any) -> list[Message]:
        return _readable(self._pages(method, "messages", object, include_all_metadata=True, **arguments))

    def _pages(self, method: str, key: str, shape: type[Shape], **arguments: Any) -> list[Shape]:
        items: list[Shape] = []
        while True:
            answer = self._call(method, limit=200, **arguments)
            items += self._read(answer.get(key), list[shape])  # type: ignore[valid-type]
            if not (cursor := (answer.get("response_metadata") or {}).get("next_cursor")):
                return items
            arguments["cursor"] = cursor

    def _read(self, data: object, shape: type[Shape]) -> Shape:
        try:
            return msgspec.convert(data, shape, strict=False)
        except msgspec.ValidationError as error:
            raise Transient(f"channels.{self.name}: Slack's answer cannot be read ({error}).") from None

    def _call(self, method: str, *, secret: str = "token", allow: str = "", **arguments: Any) -> dict[str, Any]:
        def request() -> dict[str, Any]:
            headers = {"Authorization": f"Bearer {self.settings.secret(self.name, secret)}"}
            try:
                answer = self._client.api_call(method, params=arguments, headers=headers)
            except SlackApiError as error:
                answer = error.response
            except (SlackClientError, OSError, HTTPException, ValueError) as error:
                raise self._no_answer(error) from None
            got = {key.lower(): value for key, value in answer.headers.items()}
            data = answer.data if isinstance(answer.data, dict) else {}
            self._note_clock(got)
            self._scopes = got.get("x-oauth-scopes", "") if method == "auth.test" else self._scopes
            if answer.status_code == 429 or data.get("error") in ("ratelimited", "rate_limited"):
                raise self._rate_limit(got.get("retry-after", ""))
            if not data.get("ok") and data.get("error") != allow:
                raise self._fault(method, secret, answer.status_code, data)
            return data

        return self._paced(method, request)

    def _fault(self, method: str, secret: str, status: int, data: dict[str, Any]) -> DroplineError:
        code = str(data.get("error", ""))
        what = f"channels.{self.name}: {method} got {one_line(code, 60) if status == 200 and code else status}."
        if method == "conversations.replies" and _NOT_ALLOWED.fullmatch(code):
            return ThreadsClosed(
                f"{what} Replies in threads are heard only live, so ask people to repeat any made while the line "
                "was off. `dropline doctor` checks the app's scopes."
            )
        if _BAD_LOGIN.fullmatch(code):
            source = getattr(self.settings, f"{secret}_env") or getattr(self.settings, f"{secret}_file")
            start = "xapp-" if secret == "app_token" else "xoxb-"
            return Denied(f"{what} The token in {source} is wrong or revoked. Replace it; it starts with {start}.")
        if code == "missing_scope":
            return Denied(f"{what} Give the app {one_line(str(data.get('needed')), 100)}, and install it again.")
        if _GONE.fullmatch(code):
            return Gone(f"{what} It is gone, or the app is not in that conversation.")
        if status != 200 or _PASSING.fullmatch(code) or not code.isidentifier():
            return Transient(what)
        return DroplineError(what)


def _has_ended(connection: socket.socket) -> bool:
    """Looks beneath TLS, and takes nothing."""
    try:
        with socket.socket(fileno=os.dup(connection.fileno())) as plain:
            return not plain.recv(1, socket.MSG_PEEK | socket.MSG_DONTWAIT)
    except OSError as error:
        return not isinstance(error, BlockingIOError)


def _room(conversation: Conversation) -> Room:
    return Room(conversation.is_im, conversation.is_private or conversation.is_im or conversation.is_mpim)


def _readable(messages: list[object]) -> list[Message]:
    """One of an unknown shape must not keep the others out, and an odd card must not keep out its words."""
    found = []
    for message in (each for each in messages if isinstance(each, dict)):
        for tried in (message, message | _BARE):
            with suppress(msgspec.ValidationError, ValueError):
                float((read := msgspec.convert(tried, Message, strict=False)).ts)
                found.append(read)
                break
    return found
