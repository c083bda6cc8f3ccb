"""Moved to `dropline.channels.github.channel`. A kind is found only by a class that its module defines."""

from dropline.channels.github.channel import GitHubChannel as _Moved
from dropline.channels.github.client import GitHubSettings

__all__ = ["GitHubChannel", "GitHubSettings"]


class GitHubChannel(_Moved, frozen=True):
    pass
