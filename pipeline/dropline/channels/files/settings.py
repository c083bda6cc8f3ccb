"""The keys of `kind: files`."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from dropline.channels.settings import ChannelSettings
from dropline.errors import DroplineError
from dropline.paths import HomePath

if TYPE_CHECKING:
    from dropline.channels.files.replies import FilesChannel
    from dropline.config import Config
    from dropline.home import Home


class FilesSettings(ChannelSettings, frozen=True):
    IS_FETCHED = False

    replies: HomePath | None = None

    def open(self, home: "Home", config: "Config", name: str) -> "FilesChannel":
        from dropline.channels.files.replies import FilesChannel

        return FilesChannel(Path(self.replies) if self.replies else home.root / "replies" / name)

    def check_login(self, home: "Home", config: "Config", name: str) -> str:
        replies = self.open(home, config, name).replies
        nearest = next(folder for folder in (replies, *replies.parents) if folder.exists())
        if not nearest.is_dir() or not os.access(nearest, os.W_OK):
            raise DroplineError(f"cannot write to {replies}. Check the channel's `replies`.")
        return f"replies go to {replies}"
