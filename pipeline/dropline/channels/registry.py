"""From an entry under `channels` to something that can speak."""

from pathlib import Path

from dropline.channels.files import FilesChannel
from dropline.channels.protocol import Channel
from dropline.config import Config
from dropline.errors import Transient
from dropline.home import Home


def open_channel(home: Home, config: Config, name: str) -> Channel:
    if not (settings := config.channels.get(name)):
        raise Transient(f'the channel "{name}" is no longer in dropline.yaml. Add it again to have this sent.')
    return FilesChannel(Path(settings.replies) if settings.replies else home.root / "replies" / name)
