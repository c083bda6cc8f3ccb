"""One entry under `channels` in dropline.yaml. Its name is its triggers' `source`."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal

from msgspec import Meta

from dropline.clock import Duration
from dropline.errors import Problems
from dropline.kinds import Kinded

if TYPE_CHECKING:
    from dropline.config import Config


class ChannelSettings(Kinded, frozen=True, kw_only=True):
    LIBRARIES: ClassVar[tuple[str, ...]] = ()  # the modules of the extra that is named like the kind
    IS_FETCHED: ClassVar[bool] = True
    IS_FORGE: ClassVar[bool] = False  # it has pull requests, and other bots that take commands

    members: tuple[str, ...] = ()
    approvers: tuple[str, ...] | None = None  # None: every member
    bots: tuple[str, ...] = ()  # members that are programs
    account: str = "dropline"
    listen: Literal["mentions", "all"] = "mentions"
    candidates_from: Literal["members", "anyone"] = "members"
    places: tuple[str, ...] = ("*",)
    candidates_in: tuple[str, ...] = ("*",)
    repo: str = ""  # once loaded, never empty
    per_minute: Annotated[int, Meta(ge=1)] = 60
    check_rounds: Annotated[int, Meta(ge=0)] = 3
    poll: Duration = Duration(60)
    attachments: Annotated[int, Meta(ge=0)] = 10  # of one message
    attachment_mb: Annotated[int, Meta(ge=1)] = 10

    def with_state(self, home: Path, name: str) -> "ChannelSettings":
        """With whatever `fetch` has learnt that the other scripts must know."""
        return self

    def problems(self, config: "Config") -> Problems:
        if self.has_member(self.account):
            yield ("members",), f'"{self.account}" is the agent\'s own account. Remove it.'
        for key, senders in (("approvers", self.approvers or ()), ("bots", self.bots)):
            for sender in senders:
                if not self.may_be_member(sender):
                    yield (key,), f'"{sender}" is no member. Add them to `members` too.'
        if self.poll < 0.1:
            yield ("poll",), "write at least 100ms."
        for key in self.__struct_fields__:
            variable = getattr(self, key) if key.endswith("_env") else None
            if variable and not re.fullmatch(r"(?!gh[pousr]_|github_pat_)[A-Za-z_]\w*", variable):
                yield (key,), "write the name of the variable that holds the secret, not the secret."

    @property
    def accounts_from(self) -> str:
        """Another channel whose accounts under `people` are this one's too."""
        return ""

    def has_member(self, sender: str) -> bool:
        return is_among(sender, self.members)

    def may_be_member(self, sender: str) -> bool:
        """As far as the configuration alone can tell."""
        return self.has_member(sender)

    def has_approver(self, sender: str) -> bool:
        return self.has_member(sender) and (self.approvers is None or is_among(sender, self.approvers))

    def has_place(self, thread: str) -> bool:
        return self.is_in(thread, self.places)

    def has_candidates_in(self, thread: str) -> bool:
        return self.is_in(thread, self.candidates_in)

    def is_in(self, thread: str, places: tuple[str, ...]) -> bool:
        return any(fnmatchcase(thread, place) for place in places)

    def is_bot(self, sender: str) -> bool:
        return sender.endswith("[bot]") or is_among(sender, self.bots)


def learnt_folder(home: Path) -> Path:
    """For `with_state`. The configuration is loaded again whenever a file in here is replaced."""
    return home / "state" / "channels" / "writers"


def is_among(sender: str, names: Iterable[str]) -> bool:
    return bool(sender) and _plain(sender) in map(_plain, names)


def _plain(name: str) -> str:
    # Only ASCII is folded: by Unicode's rules the Kelvin sign would pass for the letter k.
    return name.strip().removeprefix("@").encode().lower().decode()
