"""`ForgeChannel`: a channel with pull requests, on whichever `Backend` its kind names."""

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache, cached_property, partial
from pathlib import Path
from typing import ClassVar, cast
from urllib.parse import urlsplit

import msgspec

from dropline.channels.base import Denied, Gone, Reply
from dropline.channels.forge import PullRequest
from dropline.channels.forges.api import ForgeSettings, Invalid, Response, Unreadable, new_session
from dropline.channels.forges.backend import Backend
from dropline.channels.forges.fetch import ForgeFetcher
from dropline.channels.forges.pulls import Opener
from dropline.channels.forges.text import comment_text, marker
from dropline.channels.intake import Fetcher
from dropline.config import Config, plugins
from dropline.config.core import ChannelSettings, is_among, learnt_folder
from dropline.home import Home
from dropline.store.outbox import Outgoing
from dropline.store.store import Store
from dropline.task.record import Origin
from dropline.util.errors import DroplineError, TryAt
from dropline.util.text import one_line

_IDEMPOTENT = ("acknowledgement", "claim", "release", "close")  # doing one of these again changes nothing
_PROBE_SECONDS = 3
_REMOTE = re.compile(
    r"(?:(?P<scheme>https?|ssh|git)://(?:[^/@]+@)?(?P<host>[\w.-]+)(?P<port>:\d+)?/|(?:[\w.-]+@)?(?P<short>[\w.-]+):/?)"
    r"(?P<slug>[\w.-]+(?:/[\w.-]+)+)/?",
    re.ASCII,
)


class ForgeChannel(ForgeSettings, frozen=True):
    IS_FORGE = True
    TRANSIENT_IS_UNSENT = False
    HOSTS: ClassVar[tuple[str, ...]] = ()  # public servers of this kind
    PULL_SIGN: ClassVar[str] = "#"  # before a pull request's number

    @classmethod
    def backend_class(cls) -> type[Backend]:
        raise NotImplementedError

    @cached_property
    def _backend(self) -> Backend:
        # A copy, since a cycle would keep its connection open after a reload has replaced this channel.
        return self.backend_class()(self._context.home, self._context.name, msgspec.structs.replace(self))

    def fetcher(self, store: Store, name: str) -> Fetcher:
        return ForgeFetcher(store, self.backend_class()(store.home, name, self), partial(self._diagnosed, name))

    def check_login(self, home: Home, config: Config, name: str) -> str:
        backend = self.backend_class()(home, name, self)
        repos = {
            key: repo for key, repo in config.repos.items() if repo.deliver == "pr" and config.forge_for(key) == name
        }
        with self._diagnosed(name):
            backend.repository()
            login = backend.login()
            if not is_among(login, [self.account]):
                raise Denied(f"the token is {login}'s, but `account` is {self.account}. Make them agree.")
            backend.try_rights(opens_pulls=bool(repos))
        for key, repo in repos.items():
            unknown = backend.unknown(repo.pr.labels, [each.removeprefix("@") for each in repo.pr.reviewers])
            if unknown:
                raise Denied(f"repos.{key}.pr: {self.slug} has no {', '.join(unknown)}. Add or correct that.")
        return f"{login} can read {self.slug}, and write there"

    @contextmanager
    def _diagnosed(self, name: str) -> Iterator[None]:
        """Another forge, or another path on the right one, answers with faults that would mislead."""
        try:
            yield
        except (Gone, Denied, Invalid, Unreadable):
            parts = urlsplit(self.api_url)
            site = re.sub(r"/api(/v\d)?/?$", "", self.api_url)
            found = (
                None if parts.hostname == "api.github.com" else _served_at([site, f"{parts.scheme}://{parts.netloc}"])
            )
            if not found or found == (self.kind, self.api_url.rstrip("/")):
                raise
            keys = {"kind": (self.kind, found[0]), "api_url": (self.api_url.rstrip("/"), found[1])}
            fix = " and ".join(f"`{key}: {right}`" for key, (given, right) in keys.items() if given != right)
            raise Denied(f"channels.{name}: the server at {parts.netloc} is a {found[0]}. Write {fix}.") from None

    def with_state(self, home: Path, name: str) -> "ForgeChannel":
        if not self.members_with:
            return self
        try:
            writers = (learnt_folder(home) / name).read_text(errors="replace").split()
        except FileNotFoundError:
            return self
        kind = type(self) if hasattr(self, "writers") else _with_writers(type(self))
        return cast(ForgeChannel, kind(**msgspec.structs.asdict(self) | {"writers": tuple(writers)}))

    def has_member(self, sender: str) -> bool:
        return is_among(sender, (*self.members, *getattr(self, "writers", ())))

    def ensure_pull_request(self, pull: PullRequest) -> Origin:
        return Opener(self._context.home, self._context.config, self._backend).ensure(pull)

    def text_of(self, message: Outgoing) -> str:
        return comment_text(message)

    def prepare(self, reply: Reply) -> None:
        """The first request reads the credential."""

    def send(self, reply: Reply) -> None:
        backend, key = self._backend, self._key(reply)
        if reply.kind == "acknowledgement":
            backend.react(key, reply.origin.event)
        elif reply.kind in ("claim", "release"):
            backend.assign(key, is_assigned=reply.kind == "claim")
        elif reply.kind == "close":
            if backend.pull(key).state == "open":
                backend.close_pull(key)
        else:
            backend.comment(key, reply.text, private=reply.origin.private)

    def was_sent(self, reply: Reply) -> bool:
        if reply.kind in _IDEMPOTENT:
            return False
        key = self._key(reply)
        count = self._backend.issue(key).comments
        comments = list(self._backend.comments(key))
        marked = (each.author.login for each in comments if each.body.rstrip().endswith(marker(reply.id)))
        # A stranger could write the mark too. A member's would be ours, where the token is a member's own.
        if any(self.is_own(login) or is_among(login.removesuffix("[bot]"), self.members) for login in marked):
            return True
        # A listing may lag. It is believed once it is as long as the issue says, or after the longest lag.
        age = time.time() - reply.attempted_at
        grace = self._context.grace
        if age < grace or (len(comments) < count and age < 300):
            raise TryAt("it may still be on its way.", time.time() + grace)
        return False

    def _key(self, reply: Reply) -> str:
        thread = re.fullmatch(rf"(.+)([#{self.PULL_SIGN}][0-9]+)", reply.thread)
        if not thread or thread[1].lower() != (self.slug or "").lower():
            raise DroplineError(f'"{one_line(reply.thread)}" is no issue of {self.slug}.')
        return thread[2]


@cache
def _with_writers(kind: type) -> type:
    """The same kind, with those whom `fetch` last saw to have write permission. They are no key of dropline.yaml."""
    return msgspec.defstruct(kind.__name__, [("writers", tuple[str, ...], ())], bases=(kind,), frozen=True)


def _kinds() -> dict[str, type[ForgeChannel]]:
    return {name: kind for name, kind in plugins.every(ChannelSettings).items() if issubclass(kind, ForgeChannel)}


def _served_at(sites: list[str]) -> tuple[str, str] | None:
    """The kind of forge that is there, and its API's URL. No token is sent."""
    from requests import RequestException

    def get(root: str, path: str) -> Response:
        return Response.of(session.get(f"{root}{path}", timeout=_PROBE_SECONDS))

    with new_session() as session, suppress(RequestException):
        for site in dict.fromkeys(sites):
            for name, kind in _kinds().items():
                if kind.backend_class().is_at(partial(get, f"{site}{kind.API_PATH}")):
                    return name, f"{site}{kind.API_PATH}"
    return None


def recognise(url: str, *, may_ask: bool = True) -> dict[str, str]:
    """The `kind`, `slug` and any `api_url` of the forge that has a git remote. Empty if none is recognised.

    A public forge is known by its name. Any other server is asked, and failing that its name is taken as a hint.
    """
    remote = _REMOTE.fullmatch(url)
    if not remote:
        return {}
    host, slug = (remote["host"] or remote["short"]).lower(), remote["slug"].removesuffix(".git")
    is_web = remote["scheme"] in ("http", "https")
    site = f"{remote['scheme']}://{host}{remote['port'] or ''}" if is_web else f"https://{host}"
    kinds = _kinds()
    for name, kind in kinds.items():
        if host.removeprefix("ssh.").removeprefix("altssh.") in kind.HOSTS:
            is_default = bool(kind(kind=name).api_url)
            return {"kind": name, "slug": slug} | ({} if is_default else {"api_url": f"https://{host}{kind.API_PATH}"})
    may_ask &= is_web or bool(re.search(r"\.[a-z]", host))  # an SSH alias or a bare address has no certificate
    if may_ask and (found := _served_at([site])):
        return {"kind": found[0], "slug": slug, "api_url": found[1]}
    folder, _, rest = slug.partition("/")
    if may_ask and is_web and "/" in rest and (found := _served_at([f"{site}/{folder}"])):  # it is served under a path
        return {"kind": found[0], "slug": rest, "api_url": found[1]}
    hinted = next((name for name in kinds if name in re.split(r"[.-]", host)), "")
    return (
        {"kind": hinted, "slug": slug, "api_url": f"{site}{kinds[hinted].API_PATH}"} if hinted and "." in host else {}
    )
