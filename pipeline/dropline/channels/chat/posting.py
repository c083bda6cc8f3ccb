"""What `send` does in a chat: a reaction to acknowledge, and otherwise a reply in the thread."""

import re
import time
from contextlib import suppress

from dropline.channels import brevity
from dropline.channels.chat.service import Post, Service, ThreadsClosed
from dropline.channels.protocol import Gone
from dropline.errors import DroplineError, TryAt
from dropline.store.outbox import Outgoing
from dropline.text import one_line


class ChatChannel:
    def __init__(self, service: Service, pause: float, grace: float) -> None:
        self.service = service
        self.pause = pause  # between two posts in one room
        self.grace = grace  # how long a request that was cut off may still be on its way
        self._posted_at: dict[str, float] = {}

    def text_of(self, message: Outgoing) -> str:
        self.service.check_length(text := brevity.compose(message, brevity.CHAT_WORDS))
        return text

    def prepare(self, message: Outgoing, text: str) -> None:
        if (last := self._posted_at.get(_post(message, text).room)) and message.kind != "acknowledgement":
            time.sleep(max(last + self.pause - time.monotonic(), 0))

    def send(self, message: Outgoing, text: str) -> None:
        post = _post(message, text)
        if message.kind == "acknowledgement":
            with suppress(Gone):  # a deleted message needs none
                self.service.react(post.room, message.to.event.partition(":")[0])
        else:
            self.service.post(post)
            self._posted_at[post.room] = time.monotonic()

    def was_sent(self, message: Outgoing, attempted_at: float) -> bool | None:
        if message.kind == "acknowledgement":
            return False
        try:
            if self.service.has_posted(_post(message, self.text_of(message))):
                return True
        except ThreadsClosed:
            return None
        if time.time() < attempted_at + self.grace:
            raise TryAt("it may still be on its way.", attempted_at + self.grace)
        return False


def _post(message: Outgoing, text: str) -> Post:
    if not (thread := re.fullmatch(r"(\w+)/([\w.-]+)", message.to.thread, re.ASCII)):
        raise DroplineError(f'"{one_line(message.to.thread)}" is no thread of {message.to.source}.')
    return Post(thread[1], thread[2], message.key, text, message.at)
