"""What the mail and calendar channels' settings share."""

from typing import TYPE_CHECKING

from dropline.channels.mail import addresses
from dropline.channels.settings import ChannelSettings
from dropline.errors import Problems

if TYPE_CHECKING:
    from dropline.config import Config


class AddressedSettings(ChannelSettings, frozen=True):
    """A channel whose senders are mail addresses."""

    def has_member(self, sender: str) -> bool:
        return bool(addresses.plain(sender)) and super().has_member(sender)

    def problems(self, config: "Config") -> Problems:
        for member in self.members:
            if not addresses.plain(member):
                yield ("members",), f'"{member}" is no bare address. Write it as in alice@example.com.'
        yield from super().problems(config)
