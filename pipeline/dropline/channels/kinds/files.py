"""`kind: files`: any script drops trigger files in 1-inbox, and each reply is a file in a folder."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from dropline import clock, fs
from dropline.channels import brevity
from dropline.channels.settings import ChannelSettings
from dropline.errors import DroplineError, Transient
from dropline.paths import HomePath
from dropline.store.outbox import Outgoing
from dropline.task.header import Header

if TYPE_CHECKING:
    from dropline.config import Config
    from dropline.home import Home


class FilesSettings(ChannelSettings, frozen=True):
    IS_FETCHED = False

    replies: HomePath | None = None

    def open(self, home: "Home", config: "Config", name: str) -> "FilesChannel":
        return FilesChannel(Path(self.replies) if self.replies else home.root / "replies" / name)

    def check_login(self, home: "Home", config: "Config", name: str) -> str:
        replies = self.open(home, config, name).replies
        nearest = next(folder for folder in (replies, *replies.parents) if folder.exists())
        if not nearest.is_dir() or not os.access(nearest, os.W_OK):
            raise DroplineError(f"cannot write to {replies}. Check the channel's `replies`.")
        return f"replies go to {replies}"


class FilesChannel:
    """A reply is written beside its place, and sent by a rename."""

    def __init__(self, replies: Path) -> None:
        self.replies = replies

    def text_of(self, message: Outgoing) -> str:
        return brevity.compose(message, brevity.CHAT_WORDS)

    def prepare(self, message: Outgoing, text: str) -> None:
        to = message.to
        keys = {"kind": message.kind, "channel": to.source, "thread": to.thread, "to": to.sender}
        keys |= {
            "in_reply_to": to.event,
            "task": message.about,
            "commit": message.commit,
            "at": clock.stamp(message.at),
        }
        try:
            fs.write(self._draft(message), f"{Header().render(keys)}{text}\n".encode())
            fs.sync([self._draft(message), self.replies])
        except OSError as error:
            raise self._fault(error) from None

    def send(self, message: Outgoing, text: str) -> None:
        try:
            self._draft(message).rename(self.replies / f"{message.key}.md")
            fs.sync([self.replies])
        except OSError as error:
            raise self._fault(error) from None

    def was_sent(self, message: Outgoing, attempted_at: float) -> bool:
        """The reply itself may have been read and deleted already, but its draft goes only by being sent."""
        return not self._draft(message).exists()

    def _draft(self, message: Outgoing) -> Path:
        return self.replies / f".{message.key}.tmp"

    def _fault(self, error: OSError) -> Transient:
        return Transient(f"cannot write to {self.replies}: {error.strerror}. Check the channel's `replies`.")
