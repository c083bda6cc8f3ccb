"""From an entry under `channels` to something that can speak."""

from pathlib import Path

from dropline.channels.files import FilesChannel
from dropline.channels.github.api import Api
from dropline.channels.github.posting import GitHubChannel
from dropline.channels.protocol import Channel
from dropline.channels.secrets import read_secret
from dropline.config import Config
from dropline.errors import Transient
from dropline.home import Home


def open_channel(home: Home, config: Config, name: str) -> Channel:
    if not (settings := config.channels.get(name)):
        raise Transient(f'the channel "{name}" is no longer in dropline.yaml. Add it again to have this sent.')
    if settings.kind == "github":
        return GitHubChannel(Api(home, name, settings), grace=min(config.backoff, 15))
    return FilesChannel(Path(settings.replies) if settings.replies else home.root / "replies" / name)


def check_secrets(config: Config) -> None:
    """Raise `ConfigError` for a credential that is named and not there."""
    for name, settings in config.channels.items():
        if settings.kind == "github":
            read_secret(name, variable=settings.token_env, file=settings.token_file or settings.app_key_file)
