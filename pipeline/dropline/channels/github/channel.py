"""`kind: github`: a channel and a forge."""

import time
from functools import cached_property
from pathlib import Path

from msgspec.structs import asdict

from dropline.channels.base import Denied, Reply
from dropline.channels.forge import PullRequest
from dropline.channels.github.client import Api, Comment, GitHubSettings, Issue, Pull, Repository, User, login_of
from dropline.channels.github.fetch import GitHubFetcher
from dropline.channels.github.send import comment_text, ensure_pull, marker
from dropline.channels.intake import Fetcher
from dropline.config import Config
from dropline.config.core import is_among, learnt_folder
from dropline.home import Home
from dropline.store.outbox import Outgoing
from dropline.store.store import Store
from dropline.task.record import Origin
from dropline.util.errors import DroplineError, TryAt
from dropline.util.text import one_line

_IDEMPOTENT = ("acknowledgement", "claim", "release", "close")  # doing one of these again changes nothing
_COMMENTS = {"comment": "issues/comments", "inline": "pulls/comments"}


class GitHubChannel(GitHubSettings, frozen=True):
    IS_FORGE = True
    TRANSIENT_IS_UNSENT = False

    @cached_property
    def _api(self) -> Api:
        return Api(self._context.home, self._context.name, self)

    def fetcher(self, store: Store, name: str) -> Fetcher:
        return GitHubFetcher(store, name, self)

    def check_login(self, home: Home, config: Config, name: str) -> str:
        opens_pulls = any(repo.deliver == "pr" and config.forge_for(key) == name for key, repo in config.repos.items())
        return _check_token(Api(home, name, self), opens_pulls=opens_pulls)

    def with_state(self, home: Path, name: str) -> "GitHubChannel":
        if not self.members_with:
            return self
        try:
            writers = (learnt_folder(home) / name).read_text(errors="replace").split()
        except FileNotFoundError:
            return self
        return _WithWriters(**asdict(self), writers=tuple(writers))

    def ensure_pull_request(self, pull: PullRequest) -> Origin:
        return ensure_pull(
            self._api,
            pull.record,
            branch=pull.branch,
            base=pull.base,
            title=pull.title,
            request=pull.request,
            draft=pull.draft,
        )

    def text_of(self, message: Outgoing) -> str:
        return comment_text(message)

    def prepare(self, reply: Reply) -> None:
        """The first request reads the credential."""

    def send(self, reply: Reply) -> None:
        api, issue = self._api, self._issue(reply)
        if reply.kind == "acknowledgement":
            kind, _, number = reply.origin.event.partition(":")
            target = f"{api.repo}/{_COMMENTS[kind]}/{number}" if kind in _COMMENTS else issue
            api.call("POST", f"{target}/reactions", {"content": "eyes"})
        elif reply.kind in ("claim", "release"):
            verb = "POST" if reply.kind == "claim" else "DELETE"
            api.call(verb, f"{issue}/assignees", {"assignees": [self.account]})
        elif reply.kind == "close":
            pull = issue.replace("/issues/", "/pulls/")
            if api.get(pull, Pull).state == "open":
                api.call("PATCH", pull, {"state": "closed"})
        else:
            api.call("POST", f"{issue}/comments", {"body": reply.text})

    def was_sent(self, reply: Reply) -> bool:
        if reply.kind in _IDEMPOTENT:
            return False
        issue = self._issue(reply)
        count = self._api.get(issue, Issue).comments
        comments = self._api.get_all(f"{issue}/comments", Comment)
        marked = (login_of(each.user) for each in comments if (each.body or "").rstrip().endswith(marker(reply.id)))
        # A stranger could write the mark too. A member's would be ours, where the token is a member's own.
        if any(self.is_own(login) or is_among(login.removesuffix("[bot]"), self.members) for login in marked):
            return True
        # A listing may lag. It is believed once it is as long as the issue says, or after the longest lag.
        age = time.time() - reply.attempted_at
        grace = self._context.grace
        if age < grace or (len(comments) < count and age < 300):
            raise TryAt("it may still be on its way.", time.time() + grace)
        return False

    def _issue(self, reply: Reply) -> str:
        slug, _, number = reply.thread.rpartition("#")
        if not number.isdecimal() or slug.lower() != (self.slug or "").lower():
            raise DroplineError(f'"{one_line(reply.thread)}" is no issue of {self.slug}.')
        return f"{self._api.repo}/issues/{number}"


class _WithWriters(GitHubChannel, frozen=True):
    """A channel whose members include those whom `fetch` last saw to have write permission."""

    writers: tuple[str, ...] = ()

    def has_member(self, sender: str) -> bool:
        return is_among(sender, (*self.members, *self.writers))


def _check_token(api: Api, *, opens_pulls: bool) -> str:
    """Only reads, so a fine-grained token's right to write shows no sooner than its first write."""
    settings = api.settings
    rights = api.get(api.repo, Repository).permissions
    login = settings.account if settings.app_id else api.get("/user", User).login
    if not is_among(login, [settings.account]):
        raise Denied(f"the token is {login}'s, but `account` is {settings.account}. Make them agree.")
    for path in ("issues", "pulls", *(["commits/HEAD/check-runs", "commits/HEAD/status"] if opens_pulls else [])):
        api.call("GET", f"{api.repo}/{path}?per_page=1")
    needs_write = opens_pulls or settings.claim or settings.members_with == "write"
    if needs_write and not settings.app_id and rights.get("push") is False:
        raise Denied(f"{login} has no write access to {settings.slug}. Invite the account as a collaborator.")
    return f"{login} can read {settings.slug}"
