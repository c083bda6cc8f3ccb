"""`kind: slack` and `kind: feishu`: a reaction acknowledges a request, and all else is a reply in its thread."""

import re
import time
from functools import cached_property

from dropline.channels.base import Gone, Reply
from dropline.channels.chat.base import ChatSettings, FeishuSettings, Post, Service, SlackSettings, ThreadsClosed
from dropline.channels.chat.fetch import ChatFetcher
from dropline.channels.intake import Fetcher
from dropline.config import Config
from dropline.home import Home
from dropline.store.outbox import Outgoing
from dropline.store.store import Store
from dropline.util.errors import ConfigError, DroplineError, TryAt
from dropline.util.text import counted, one_line


class ChatChannel(ChatSettings, frozen=True):
    TRANSIENT_IS_UNSENT = False

    @cached_property
    def _service(self) -> Service:
        return self.service(self._context.name)

    @cached_property
    def _posted_at(self) -> dict[str, float]:
        """By room, on the monotonic clock."""
        return {}

    def fetcher(self, store: Store, name: str) -> Fetcher:
        return ChatFetcher(store, name, self)

    def check_login(self, home: Home, config: Config, name: str) -> str:
        service = self.service(name)
        who, rooms = service.check(), service.rooms()
        named = {place for place in (*self.places, *self.candidates_in) if place.isidentifier()}
        absent = sorted(room for room in named - set(rooms) if not service.room(room).is_direct)
        if absent:
            raise ConfigError(f"{who} is not in {', '.join(absent)}. Add it there.")
        return f"{who} can connect, and is in {counted(len(rooms), 'conversation')}"

    def text_of(self, message: Outgoing) -> str:
        text = super().text_of(message)
        self._service.check_length(text)
        return text

    def prepare(self, reply: Reply) -> None:
        last = self._posted_at.get(_post(reply).room)
        if last and reply.kind != "acknowledgement":
            time.sleep(max(last + self.write_pause - time.monotonic(), 0))

    def send(self, reply: Reply) -> None:
        post = _post(reply)
        if reply.kind != "acknowledgement":
            self._service.post(post)
            self._posted_at[post.room] = time.monotonic()
            return
        try:
            self._service.react(post.room, reply.origin.event.partition(":")[0])
        except Gone:
            return  # A deleted message needs no acknowledgement.

    def was_sent(self, reply: Reply) -> bool | None:
        if reply.kind == "acknowledgement":
            return False
        try:
            if self._service.has_posted(_post(reply)):
                return True
        except ThreadsClosed:
            return None
        certain_at = reply.attempted_at + self._context.grace
        if time.time() < certain_at:
            raise TryAt("it may still be on its way.", certain_at)
        return False


class SlackChannel(SlackSettings, ChatChannel, frozen=True):
    def service(self, name: str, *, waits_out_limits: bool = False) -> Service:
        from dropline.channels.chat.slack import Slack  # here, as slack_sdk is an extra and slow to import

        return Slack(name, self, waits_out_limits=waits_out_limits)


class FeishuChannel(FeishuSettings, ChatChannel, frozen=True):
    def service(self, name: str, *, waits_out_limits: bool = False) -> Service:
        from dropline.channels.chat.feishu import Feishu  # here, as requests is slow to import

        return Feishu(name, self, waits_out_limits=waits_out_limits)


def _post(reply: Reply) -> Post:
    thread = re.fullmatch(r"(\w+)/([\w.-]+)", reply.thread, re.ASCII)
    if not thread:
        raise DroplineError(f'"{one_line(reply.thread)}" is no thread of {reply.origin.source}.')
    return Post(thread[1], thread[2], reply.id, reply.text, reply.at)
