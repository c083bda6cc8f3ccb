"""From an entry under `channels` to something that can speak, fetch or be checked, whatever its kind."""

from importlib.util import find_spec

from dropline.channels.protocol import Channel, Fetcher
from dropline.channels.settings import ChannelSettings
from dropline.config import Config
from dropline.errors import ConfigError, Transient
from dropline.home import Home
from dropline.line import Line


def open_channel(home: Home, config: Config, name: str) -> Channel:
    if name not in config.channels:
        raise Transient(f'the channel "{name}" is no longer in dropline.yaml. Add it again to have this sent.')
    return _installed(config, name).open(home, config, name)


def open_fetcher(line: Line, name: str) -> Fetcher:
    return _installed(line.config, name).fetcher(line, name)


def check_login(home: Home, config: Config, name: str) -> str:
    return _installed(config, name).check_login(home, config, name)


def check_secrets(config: Config) -> None:
    """Raise `ConfigError` for a library or a credential that is needed and not there."""
    for name in config.channels:
        _installed(config, name).check_secrets(name)


def fetched(config: Config) -> dict[str, ChannelSettings]:
    return {name: settings for name, settings in config.channels.items() if settings.IS_FETCHED}


def _installed(config: Config, name: str) -> ChannelSettings:
    settings = config.channels[name]
    if missing := [library for library in settings.LIBRARIES if not find_spec(library)]:
        fix = f'Run `pip install ".[{settings.kind}]"` in Dropline\'s checkout.'
        raise ConfigError(f"channels.{name}: a {settings.kind} channel needs {' and '.join(missing)}. {fix}")
    return settings
