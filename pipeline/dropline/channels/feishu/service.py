"""Feishu's and Lark's messaging API, and their long connection."""

import hashlib
import json
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from functools import cached_property, partial
from itertools import takewhile
from typing import Any
from urllib.parse import quote

from requests import RequestException

from dropline.channels.chat.service import Post, Room, Said, Service
from dropline.channels.enclosures import Attachment
from dropline.channels.feishu import sdk, wording
from dropline.channels.kinds.feishu import FeishuSettings
from dropline.channels.protocol import Denied, Gone
from dropline.errors import DroplineError, Transient
from dropline.text import one_line

Json = dict[str, Any]

MOST_BYTES = 30_000  # of the request for a rich text
_MESSAGES = "/open-apis/im/v1/messages"
_UUID_HOLDS = 50 * 60  # Feishu drops a repeated uuid for an hour
_LIMITED = (99991400, 230020)
_STALE_TOKEN = (99991661, 99991663, 99991664)
_NO_PERMISSION = (99991672, 99991679, 230006, 230027)
_RECALLED = (230011, 230110, 231003)
_NOT_IN_CHAT = (230002, 232009, 232011)
_NO_THREADS = (230071, 230072)
_STILL_SENDING = 230049


class _Recalled(Gone):
    pass


class _Unthreaded(DroplineError):
    pass


class Feishu(Service):
    def __init__(self, name: str, settings: FeishuSettings, *, is_patient: bool) -> None:
        super().__init__(name, "Feishu", is_patient=is_patient)
        self.settings = settings
        self._domain = settings.api_url.rstrip("/").removesuffix("/open-apis")
        self._token, self._token_until = "", 0.0
        self._direct: set[str] = set()
        self._connection: sdk.Connection | None = None

    @cached_property
    def _me(self) -> Json:
        bot = self._call("GET", "/open-apis/bot/v3/info").get("bot")
        if not isinstance(bot, dict) or not bot.get("open_id"):
            raise Denied(f"channels.{self.name}: the app has no bot. Add that feature, and publish a version.")
        return bot

    def check(self) -> str:
        for room in list(self.rooms())[:1]:
            self._call("GET", _MESSAGES, container_id_type="chat", container_id=room, page_size=1)
        return str(self._me.get("app_name") or self.settings.app_id)

    def rooms(self) -> dict[str, Room]:
        """Direct conversations are not listed."""
        return {each["chat_id"]: self.room(each["chat_id"]) for each in self._pages("/open-apis/im/v1/chats")}

    def room(self, room: str) -> Room:
        if room in self._direct:
            return Room(is_direct=True)
        with suppress(Gone):
            chat = self._call("GET", f"/open-apis/im/v1/chats/{quote(room, safe='')}")
            return Room(chat.get("chat_mode") == "p2p", chat.get("chat_type") != "public")
        return Room()

    def history(self, room: str, since: float, roots_since: float, followed: Collection[str]) -> Iterator[Said]:
        listed = self._in_chat(room, roots_since)
        for root in set(followed) - {each.get("message_id") for each in listed}:
            with suppress(Gone):
                listed += self._message(root)
        # A group lists only the first message of a thread, and does not say which threads have news.
        for thread in {each["thread_id"] for each in listed if each.get("thread_id")}:
            with suppress(Gone):
                listed += self._in_thread(thread, since)
        yield from self._spoken(listed)

    def thread(self, room: str, root: str) -> list[Said]:
        listed = self._message(root)
        return self._spoken(listed + [each for first in listed for each in self._in_thread(first.get("thread_id"), 0)])

    def listen(self, take: Callable[[Said], object], missed: Callable[[], object]) -> None:
        def on_event(payload: bytes) -> None:
            data = json.loads(payload)
            if data.get("header", {}).get("event_type") == "im.message.receive_v1":
                message, sender = data["event"]["message"], data["event"]["sender"]
                if message.get("chat_type") == "p2p":
                    self._direct.add(message["chat_id"])
                for said in self._spoken([_as_listed(message, sender)]):
                    take(said)

        _, secret = self._me, self.settings.secret(self.name, "app_secret")
        self._connection = self._connection or sdk.Connection(self._domain, self.settings.app_id, secret, on_event)
        try:
            self._connection.open(secret)
        except Exception as error:  # the SDK passes on whatever its libraries raise, and their words may hold a ticket
            why = one_line(str(error), 100) if hasattr(error, "code") else type(error).__name__
            raise Transient(f"channels.{self.name}: no long connection ({why}), so messages come late.") from None

    @property
    def is_listening(self) -> bool:
        return self._connection is not None and self._connection.is_open

    def check_length(self, text: str) -> None:
        if len(json.dumps(_body(text, ""), ensure_ascii=False).encode(errors="replace")) > MOST_BYTES - 100:
            raise DroplineError(f"Feishu takes no more than {MOST_BYTES // 1000} kB. Shorten the text.")

    def react(self, room: str, message: str) -> None:
        self._call("POST", f"{_path(message)}/reactions", {"reaction_type": {"emoji_type": "OnIt"}})

    def post(self, post: Post) -> None:
        body, reply = _body(post.text, post.key), f"{_path(post.root)}/reply"
        try:
            self._call("POST", reply, body | {"reply_in_thread": True})
        except _Unthreaded:
            self._call("POST", reply, body)
        except _Recalled:
            self._call("POST", _MESSAGES, body | {"receive_id": post.room}, receive_id_type="chat_id")

    def has_posted(self, post: Post) -> bool:
        """While its uuid holds, posting it again is the surest way to ask. After that only its words tell."""
        if time.time() < post.since + _UUID_HOLDS:
            return False
        found: list[Said] = []
        with suppress(_Recalled):
            found = self.thread(post.room, post.root)
        since = post.since + self.skew - 5
        found += [
            each for each in self._spoken(self._in_chat(post.room, since)) if each.is_root or each.root == post.root
        ]
        return any(each.is_ours and each.at >= since and each.words.split() == post.text.split() for each in found)

    def _in_chat(self, room: str, since: float) -> list[Json]:
        return list(self._pages(_MESSAGES, container_id_type="chat", container_id=room, start_time=int(max(since, 0))))

    def _in_thread(self, thread: str | None, since: float) -> list[Json]:
        if not thread:
            return []
        listed = self._pages(_MESSAGES, container_id_type="thread", container_id=thread, sort_type="ByCreateTimeDesc")
        return list(takewhile(lambda each: _seconds(each.get("create_time")) >= since, listed))

    def _message(self, message: str) -> list[Json]:
        return list(self._call("GET", _path(message)).get("items") or [])[:1]

    def _spoken(self, listed: list[Json]) -> list[Said]:
        whole = (each for each in listed if each.get("message_id") and each.get("chat_id") and not each.get("deleted"))
        return [self._said(each) for each in {each["message_id"]: each for each in whole}.values()]

    def _said(self, message: Json) -> Said:
        own, account = (self._me["open_id"], self.settings.app_id), self.settings.account.removeprefix("@")
        # By id, as anyone can take the app's name.
        names = {
            key: account if each.get("id") in own else str(each.get("id"))
            for each in message.get("mentions") or []
            for key in (each.get("key"), each.get("id"))
        }
        content = wording.read(message.get("msg_type", ""), (message.get("body") or {}).get("content", ""), names)
        event, sender = message["message_id"], (message.get("sender") or {}).get("id") or ""
        return Said(
            event,
            message["chat_id"],
            message.get("root_id") or event,
            sender,
            content.words,
            _seconds(message.get("create_time")),
            is_ours=sender in own,
            edited_at=_seconds(message.get("update_time")) if message.get("updated") else 0,
            files=[Attachment(name, partial(self._content, event, key, kind)) for name, key, kind in content.files],
            unreadable=content.unreadable,
        )

    def _content(self, message: str, key: str, kind: str, most: int) -> bytes:
        url = f"{self._domain}{_path(message)}/resources/{quote(key, safe='')}?type={kind}"
        return self._download(url, self._login(), most)

    def _pages(self, path: str, **query: Any) -> Iterator[Json]:
        while True:
            page = self._call("GET", path, page_size=50, **query)
            yield from page.get("items") or []
            if not page.get("has_more") or not page.get("page_token"):
                return
            query["page_token"] = page["page_token"]

    def _login(self) -> str:
        if time.time() >= self._token_until:
            body = {"app_id": self.settings.app_id, "app_secret": self.settings.secret(self.name, "app_secret")}
            answer = self._send("POST", "/open-apis/auth/v3/tenant_access_token/internal", "", {}, body)
            if answer["code"] or not answer.get("tenant_access_token"):
                source = self.settings.app_secret_env or self.settings.app_secret_file
                said = f"{answer['code']} ({one_line(str(answer.get('msg')), 100)})"
                raise Denied(f"channels.{self.name}: logging in got {said}. Check `app_id` and the secret in {source}.")
            self._token, self._token_until = answer["tenant_access_token"], time.time() + answer.get("expire", 0) - 600
        return self._token

    def _call(self, verb: str, path: str, body: Json | None = None, **query: Any) -> Json:
        def request() -> Json:
            if (answer := self._send(verb, path, self._login(), query, body))["code"] in _STALE_TOKEN:
                self._token_until = 0
                answer = self._send(verb, path, self._login(), query, body)
            if answer["code"]:
                raise self._fault(f"{verb} {path}", answer)
            return answer.get("data") or answer

        return self._paced(verb, request)

    def _send(self, verb: str, path: str, token: str, query: Json, body: Json | None) -> Json:
        try:
            raw = sdk.request(self._domain, verb, path, token, query, body)
        except RequestException as error:
            raise self._no_answer(error) from None
        headers, answer = {key.lower(): value for key, value in raw.headers.items()}, {}
        self._note_clock(headers)
        with suppress(ValueError, TypeError):
            answer = dict(json.loads(raw.content))
        if raw.status_code == 429 or answer.get("code") in _LIMITED:
            raise self._rate_limit(headers.get("x-ogw-ratelimit-reset", "5"))
        if raw.status_code >= 500 or answer.get("code") in (None, _STILL_SENDING):
            raise Transient(f"channels.{self.name}: {verb} {path} got {raw.status_code}.")
        return answer

    def _fault(self, request: str, answer: Json) -> DroplineError:
        code = answer["code"]
        what = f"channels.{self.name}: {request} got {code} ({one_line(str(answer.get('msg')), 300)})."
        if code in (*_NO_PERMISSION, *_STALE_TOKEN):
            return Denied(f"{what} Give the app the permissions in docs/chat.md, and publish a version.")
        kinds = ((_RECALLED, _Recalled), (_NOT_IN_CHAT, Gone), (_NO_THREADS, _Unthreaded))
        return next((kind for codes, kind in kinds if code in codes), DroplineError)(what)


def _as_listed(message: Json, sender: Json) -> Json:
    """An event names a message's parts otherwise than a listing does."""
    mentions = [each | {"id": (each.get("id") or {}).get("open_id")} for each in message.get("mentions") or []]
    return message | {
        "msg_type": message.get("message_type", ""),
        "body": {"content": message.get("content", "")},
        "sender": {"id": (sender.get("sender_id") or {}).get("open_id")},
        "mentions": mentions,
    }


def _body(text: str, key: str) -> Json:
    uuid = hashlib.sha256(key.encode()).hexdigest()[:40]
    return {"msg_type": "post", "content": wording.content_for(text), "uuid": uuid}


def _path(message: str) -> str:
    return f"{_MESSAGES}/{quote(message, safe='')}"


def _seconds(milliseconds: object) -> float:
    return int(text) / 1000 if (text := str(milliseconds)).isdecimal() else 0
