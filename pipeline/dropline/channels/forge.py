"""A forge is a channel that also has pull requests. `push` knows of forges only through this module."""

from dataclasses import dataclass
from typing import Protocol, runtime_checkable

from dropline.channels.base import open_channel
from dropline.store.history import Threads, entry_for
from dropline.store.index import pulls_of
from dropline.store.store import Store
from dropline.task.record import Origin, Record, thread_id
from dropline.util.errors import ConfigError


@dataclass(frozen=True, kw_only=True)
class PullRequest:
    """What a ticket's pull request should be. `title` and `request` must be fit to publish."""

    record: Record
    branch: str
    base: str
    title: str
    request: str
    draft: bool


@runtime_checkable
class Forge(Protocol):
    """What a `ChannelKind` with `IS_FORGE` must also do."""

    def ensure_pull_request(self, pull: PullRequest) -> Origin:
        """Open the branch's one pull request, or bring its body up to date. Returns its thread and its URL.

        It is called again after a crash, so it asks the forge first. Raises as `ChannelKind.send` does.
        """


def open_pull_request(store: Store, repo: str, pull: PullRequest) -> Origin:
    """Open or update a ticket's pull request on the repository's forge, and have `fetch` follow it."""
    name = store.config.forge_for(repo)
    assert name, "checked with the configuration"
    forge = open_channel(store.home, store.config, name)
    if not isinstance(forge, Forge):
        raise ConfigError(f"channels.{name}: a {forge.kind} channel opens no pull requests. Use another `deliver`.")
    opened = forge.ensure_pull_request(pull)
    if opened != pull.record.code.pull:
        Threads(store.home).add(thread_id(name, opened.thread), entry_for(pull.record, "", is_ticket=True))
    pulls_of(store.home).add(pull.record.id, durable=True)
    return opened
