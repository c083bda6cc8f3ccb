"""`people`, which links one person's accounts, and `privacy`."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from msgspec import Struct

from dropline.channels.settings import is_among
from dropline.errors import Problems, suggest

if TYPE_CHECKING:
    from dropline.config.settings import Config

People = dict[str, dict[str, tuple[str, ...]]]  # each person's accounts, by channel


class Privacy(Struct, frozen=True):
    share: tuple[str, ...] = ()  # channels whose private messages any ticket may read

    def problems(self, config: "Config") -> Problems:
        for name in self.share:
            if name not in config.channels:
                yield ("share",), f'no channel "{name}". {suggest(name, config.channels)}'


def named(config: "Config", source: str, sender: str) -> str:
    """Whose account this is, or nothing. It makes nobody a member."""
    other = config.channels[source].accounts_from if source in config.channels else ""
    return _listed(config.people, source, sender) or _listed(config.people, other, sender)


def _listed(people: People, source: str, sender: str) -> str:
    return next((name for name, accounts in people.items() if is_among(sender, accounts.get(source, ()))), "")


def problems(people: People, channels: Mapping[str, object]) -> Problems:
    for name, accounts in people.items():
        for channel, senders in accounts.items():
            if channel not in channels:
                yield ("people", name, channel), f'no channel "{channel}". {suggest(channel, channels)}'
            for sender in senders:
                if (first := _listed(people, channel, sender)) not in (name, ""):
                    yield ("people", name, channel), f'"{sender}" is listed for {first} too. Keep one.'
