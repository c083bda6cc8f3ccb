"""One entry under `channels` in dropline.yaml. Its name is its triggers' `source`."""

from collections.abc import Iterable
from typing import Annotated, Literal

from msgspec import Meta, Struct

from dropline.clock import Duration


class ChannelSettings(Struct, frozen=True):
    kind: Literal["files", "github"]
    members: tuple[str, ...] = ()
    approvers: tuple[str, ...] | None = None  # None: every member
    bots: tuple[str, ...] = ()  # members that are programs
    account: str = "dropline"
    listen: Literal["mentions", "all"] = "mentions"
    candidates_from: Literal["members", "anyone"] = "members"
    places: tuple[str, ...] = ("*",)
    repo: str | None = None
    per_minute: Annotated[int, Meta(ge=1)] = 60

    replies: str | None = None

    slug: str | None = None
    api_url: str = "https://api.github.com"
    token_env: str | None = None
    token_file: str | None = None
    app_id: str | None = None
    app_key_file: str | None = None
    members_with: Literal["write"] | None = None
    label: str | None = None
    claim: bool = False
    poll: Duration = Duration(60)
    write_pause: Duration = Duration(1)
    check_rounds: Annotated[int, Meta(ge=0)] = 3
    webhook: str | None = None
    webhook_secret_env: str | None = None

    def has_member(self, sender: str) -> bool:
        return is_among(sender, self.members)

    def has_approver(self, sender: str) -> bool:
        return self.has_member(sender) and (self.approvers is None or is_among(sender, self.approvers))

    def is_bot(self, sender: str) -> bool:
        return sender.endswith("[bot]") or is_among(sender, self.bots)


class WithWriters(ChannelSettings, frozen=True):
    """A channel whose members include those whom `fetch` last saw to have write permission."""

    writers: tuple[str, ...] = ()

    def has_member(self, sender: str) -> bool:
        return is_among(sender, (*self.members, *self.writers))


def is_among(sender: str, names: Iterable[str]) -> bool:
    return bool(sender) and _plain(sender) in map(_plain, names)


def _plain(name: str) -> str:
    # Only ASCII is folded: by Unicode's rules the Kelvin sign would pass for the letter k.
    return name.strip().removeprefix("@").encode().lower().decode()
