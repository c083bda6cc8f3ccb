"""`kind: github`, whose parts are in `channels/github/`."""

import re
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Literal

from msgspec.structs import asdict

from dropline.channels.secrets import read_secret
from dropline.channels.settings import ChannelSettings, is_among, learnt_folder
from dropline.clock import Duration
from dropline.errors import Problems

if TYPE_CHECKING:
    from dropline.channels.protocol import Channel, Fetcher
    from dropline.config import Config
    from dropline.home import Home
    from dropline.line import Line


class GitHubSettings(ChannelSettings, frozen=True):
    IS_FORGE: ClassVar[bool] = True

    slug: str | None = None
    api_url: str = "https://api.github.com"
    token_env: str | None = None
    token_file: str | None = None
    app_id: str | None = None
    app_key_file: str | None = None
    members_with: Literal["write"] | None = None
    label: str | None = None
    claim: bool = False
    write_pause: Duration = Duration(1)
    webhook: str | None = None
    webhook_secret_env: str | None = None

    def open(self, home: "Home", config: "Config", name: str) -> "Channel":
        from dropline.channels.github.api import Api
        from dropline.channels.github.posting import GitHubChannel

        return GitHubChannel(Api(home, name, self), grace=min(config.backoff, 15))

    def fetcher(self, line: "Line", name: str) -> "Fetcher":
        from dropline.channels.github.fetching import GitHubFetcher

        return GitHubFetcher(line, name, self)

    def check_secrets(self, name: str) -> None:
        read_secret(name, variable=self.token_env, file=self.token_file or self.app_key_file)

    def check_login(self, home: "Home", config: "Config", name: str) -> str:
        from dropline.channels.github import checkup
        from dropline.channels.github.api import Api

        opens_pulls = any(repo.deliver == "pr" and config.forge_for(key) == name for key, repo in config.repos.items())
        return checkup.check(Api(home, name, self), opens_pulls=opens_pulls)

    def with_state(self, home: Path, name: str) -> "GitHubSettings":
        with suppress(FileNotFoundError):
            if self.members_with:
                writers = (learnt_folder(home) / name).read_text(errors="replace").split()
                return _WithWriters(**asdict(self), writers=tuple(writers))
        return self

    def is_own(self, login: str) -> bool:
        """An App's login ends in [bot] in some places and not in others."""
        return is_among(login.removesuffix("[bot]"), [self.account.removesuffix("[bot]")])

    def may_be_member(self, sender: str) -> bool:
        return bool(self.members_with) or self.has_member(sender)

    def problems(self, config: "Config") -> Problems:
        if not re.fullmatch(r"[\w.-]+/[\w.-]+", self.slug or "", re.ASCII):
            yield ("slug",) * bool(self.slug), "give the repository as `slug: owner/name`."
        if not re.match(r"https?://[^/\s@]+(/|$)", self.api_url):
            yield ("api_url",), "write a URL such as https://HOST/api/v3."
        if sum(map(bool, (self.token_env, self.token_file, self.app_id))) != 1:
            yield (), "give one of `token_env`, `token_file` and, for a GitHub App, `app_id`."
        if bool(self.app_id) != bool(self.app_key_file):
            yield (), "a GitHub App needs both `app_id` and `app_key_file`."
        if self.webhook and not (re.fullmatch(r"([\w.-]+:)?[0-9]{1,5}", self.webhook) and self.webhook_secret_env):
            yield ("webhook",), "write a port or `address:port`, and name its secret with `webhook_secret_env`."
        yield from super().problems(config)


class _WithWriters(GitHubSettings, frozen=True):
    """A channel whose members include those whom `fetch` last saw to have write permission."""

    writers: tuple[str, ...] = ()

    def has_member(self, sender: str) -> bool:
        return is_among(sender, (*self.members, *self.writers))
