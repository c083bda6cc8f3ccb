"""`kind: files`: any script drops trigger files in 1-inbox, and each reply is a file in a folder."""

import os
from pathlib import Path

from dropline.channels.base import ChannelKind, Reply
from dropline.config import Config
from dropline.config.values import HomePath
from dropline.home import Home
from dropline.task.header import Header
from dropline.util import clock, fs
from dropline.util.errors import DroplineError, Transient


class FilesSettings(ChannelKind, frozen=True):
    replies: HomePath | None = None


class FilesChannel(FilesSettings, frozen=True):
    """A reply is written beside its place, and sent by a rename."""

    IS_FETCHED = False
    TRANSIENT_IS_UNSENT = False

    def check_login(self, home: Home, config: Config, name: str) -> str:
        replies = self._replies_folder(home, name)
        nearest = next(folder for folder in (replies, *replies.parents) if folder.exists())
        if not nearest.is_dir() or not os.access(nearest, os.W_OK):
            raise DroplineError(f"cannot write to {replies}. Check the channel's `replies`.")
        return f"replies go to {replies}"

    def prepare(self, reply: Reply) -> None:
        keys = {
            "kind": reply.kind,
            "channel": reply.origin.source,
            "thread": reply.thread,
            "to": reply.to,
            "in_reply_to": reply.origin.event,
            "task": reply.task,
            "commit": reply.commit,
            "at": clock.stamp(reply.at),
        }
        try:
            fs.write(self._draft(reply), f"{Header().render(keys)}{reply.text}\n".encode())
            fs.sync([self._draft(reply), self._folder])
        except OSError as error:
            raise self._fault(error) from None

    def send(self, reply: Reply) -> None:
        try:
            self._draft(reply).rename(self._folder / f"{reply.id}.md")
            fs.sync([self._folder])
        except OSError as error:
            raise self._fault(error) from None

    def was_sent(self, reply: Reply) -> bool:
        """The reply itself may have been read and deleted already, but its draft goes only by being sent."""
        return not self._draft(reply).exists()

    def _replies_folder(self, home: Home, name: str) -> Path:
        return Path(self.replies) if self.replies else home.root / "replies" / name

    @property
    def _folder(self) -> Path:
        return self._replies_folder(self._context.home, self._context.name)

    def _draft(self, reply: Reply) -> Path:
        return self._folder / f".{reply.id}.tmp"

    def _fault(self, error: OSError) -> Transient:
        return Transient(f"cannot write to {self._folder}: {error.strerror}. Check the channel's `replies`.")
