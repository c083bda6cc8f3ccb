"""A GitHub channel's settings, and requests through PyGithub's requester, with each fault sorted by what to do.

PyGithub's own retries repeat a POST and sleep through rate limits, and its objects make hidden requests, so this
uses neither: each request is sent once. PyGithub and requests are imported where they are called, so that reading
the configuration does not load them.
"""

import json
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from email.utils import parsedate_to_datetime
from typing import TYPE_CHECKING, Any, Literal, TypeVar

import msgspec
from msgspec import Struct

from dropline.channels.base import ChannelKind, Denied, Gone, key_if_set, read_secret, read_token
from dropline.config import Config
from dropline.config.core import is_among
from dropline.home import Home
from dropline.util import clock, fs
from dropline.util.clock import Duration
from dropline.util.errors import ConfigError, DroplineError, Problems, Transient, TryAt
from dropline.util.text import one_line

if TYPE_CHECKING:
    from github.Requester import Requester

T = TypeVar("T")
_NEXT = re.compile(r'<([^>]+)>;\s*rel="next"')
_UNSTORABLE = re.compile(r"(?<!\\)((?:\\\\)*)\\u(?:0000|d[89ab]..(?!\\ud[c-f])|(?<!\\ud[89ab]..\\u)d[c-f]..)", re.I)
_LOG_BYTES = 32 << 20


class GitHubSettings(ChannelKind, frozen=True):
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

    def check_secrets(self, name: str) -> None:
        read_secret(name, variable=self.token_env, file=self.token_file or self.app_key_file)

    def is_own(self, login: str) -> bool:
        """An App's login ends in [bot] in some places and not in others."""
        return is_among(login.removesuffix("[bot]"), [self.account.removesuffix("[bot]")])

    def may_be_member(self, sender: str) -> bool:
        return bool(self.members_with) or self.has_member(sender)

    def problems(self, config: Config) -> Problems:
        if not re.fullmatch(r"[\w.-]+/[\w.-]+", self.slug or "", re.ASCII):
            yield key_if_set(self, "slug"), "give the repository as `slug: owner/name`."
        if not re.match(r"https?://[^/\s@]+(/|$)", self.api_url):
            yield ("api_url",), "write a URL such as https://HOST/api/v3."
        if sum(map(bool, (self.token_env, self.token_file, self.app_id))) != 1:
            yield (), "give one of `token_env`, `token_file` and, for a GitHub App, `app_id`."
        if bool(self.app_id) != bool(self.app_key_file):
            yield (), "a GitHub App needs both `app_id` and `app_key_file`."
        if self.webhook and not (re.fullmatch(r"([\w.-]+:)?[0-9]{1,5}", self.webhook) and self.webhook_secret_env):
            yield ("webhook",), "write a port or `address:port`, and name its secret with `webhook_secret_env`."
        yield from super().problems(config)


class User(Struct, frozen=True):
    login: str = "ghost"
    id: int = 0


def login_of(user: User | None) -> str:
    return user.login if user else "ghost"


class Label(Struct, frozen=True):
    name: str | None = None


class Issue(Struct, frozen=True):
    """A pull request is listed as an issue too."""

    id: int
    number: int
    created_at: datetime
    updated_at: datetime
    title: str = ""
    body: str | None = None
    state: str = "open"
    user: User | None = None
    html_url: str = ""
    comments: int = 0
    labels: tuple[Label | str, ...] = ()
    assignees: tuple[User | None, ...] | None = None
    pull_request: dict[str, object] | None = None

    def has_label(self, name: str) -> bool:
        return any((each if isinstance(each, str) else each.name or "").lower() == name.lower() for each in self.labels)


class Comment(Struct, frozen=True):
    """On an issue, or with a `path` on a line of a pull request."""

    id: int
    created_at: datetime
    updated_at: datetime
    body: str | None = None
    user: User | None = None
    html_url: str = ""
    issue_url: str = ""
    pull_request_url: str = ""
    pull_request_review_id: int | None = None
    in_reply_to_id: int | None = None
    path: str = ""
    line: int | None = None
    original_line: int | None = None
    diff_hunk: str = ""

    @property
    def number(self) -> int:
        return int((self.issue_url or self.pull_request_url).rpartition("/")[2])


class IssueEvent(Struct, frozen=True):
    id: int
    event: str
    created_at: datetime
    actor: User | None = None
    assigner: User | None = None
    assignee: User | None = None
    label: Label | None = None
    issue: Issue | None = None

    @property
    def updated_at(self) -> datetime:
        return self.created_at


class Review(Struct, frozen=True):
    id: int
    state: str = ""
    body: str | None = None
    user: User | None = None
    html_url: str = ""
    submitted_at: datetime | None = None  # absent while it is a draft


class Head(Struct, frozen=True):
    sha: str
    ref: str = ""


class Pull(Struct, frozen=True):
    number: int
    head: Head
    state: str = "open"
    html_url: str = ""
    merged_at: datetime | None = None


class ChangedFile(Struct, frozen=True):
    filename: str
    patch: str | None = None


class Output(Struct, frozen=True):
    title: str | None = None
    summary: str | None = None
    text: str | None = None


class App(Struct, frozen=True):
    slug: str = ""


class CheckRun(Struct, frozen=True):
    id: int
    name: str = ""
    conclusion: str | None = None
    html_url: str | None = None
    output: Output = Output()
    app: App | None = None


class CheckRuns(Struct, frozen=True):
    check_runs: tuple[CheckRun, ...] = ()


class Status(Struct, frozen=True):
    id: int
    state: str
    context: str = ""
    description: str | None = None
    target_url: str | None = None


class Statuses(Struct, frozen=True):
    statuses: tuple[Status, ...] = ()


class Permission(Struct, frozen=True):
    permission: str = "none"


class Repository(Struct, frozen=True):
    permissions: dict[str, bool] = {}


class Invalid(DroplineError):
    """GitHub understood the request, and will never carry it out."""


@dataclass(frozen=True)
class Response:
    status: int
    headers: Mapping[str, str]
    body: str

    @property
    def next_page(self) -> str:
        link = _NEXT.search(self.headers.get("link", ""))
        return link[1] if link else ""

    def read(self, shape: type[T]) -> T:
        try:
            return msgspec.json.decode(_UNSTORABLE.sub(r"\1\\ufffd", self.body), type=shape)
        except msgspec.MsgspecError as error:
            raise Transient(f"GitHub's answer cannot be read ({error}). If this lasts, check `api_url`.") from None


class Api:
    def __init__(self, home: Home, name: str, settings: GitHubSettings) -> None:
        self.name, self.settings = name, settings
        self.repo = f"/repos/{settings.slug}"
        self.skew = 0.0  # how far GitHub's clock is ahead of ours
        self.now = 0.0  # on GitHub's clock, at the last answer
        self._limited = home.state / "channels" / f"{name}.limited"  # shared, so that no script makes it worse
        self._requester: Requester | None = None

    def get(self, path: str, shape: type[T]) -> T:
        return self.call("GET", path).read(shape)

    def get_all(self, path: str, shape: type[T]) -> list[T]:
        items: list[T] = []
        url = f"{path}{'&' if '?' in path else '?'}per_page=100"
        while url:
            answer = self.call("GET", url)
            items += answer.read(list[shape])  # type: ignore[valid-type]
            url = answer.next_page
        return items

    def call(self, verb: str, url: str, body: Mapping[str, Any] | None = None, *, etag: str = "") -> Response:
        """Raises `TryAt` if nothing was done, and a plain `Transient` if a write may or may not have happened."""
        from github import GithubException  # here, so that reading the configuration does not load it
        from requests import RequestException

        with suppress(OSError, ValueError):
            until = float(self._limited.read_bytes())
            if until > time.time():
                raise self._rate_limit(until)
        try:
            requester = self._requester = self._requester or self._connect()
            answer = Response(*requester.requestJson(verb, url, None, {"If-None-Match": etag} if etag else {}, body))
        except GithubException as error:  # from an App's request for a token
            answer = Response(error.status, error.headers or {}, json.dumps(error.data))
        except (RequestException, RuntimeError) as error:
            raise Transient(f"channels.{self.name}: no answer from GitHub ({type(error).__name__}).") from None
        with suppress(KeyError, ValueError):
            self.now = parsedate_to_datetime(answer.headers["date"]).timestamp()
            skew = self.now + 0.5 - time.time()
            self.skew = skew if abs(skew) > 2 else 0
        if answer.status >= 400:
            raise self._fault(f"{verb} {url.partition('?')[0].removeprefix(self.settings.api_url)}", answer)
        return answer

    def download(self, path: str) -> bytes:
        """The end of a file that GitHub keeps elsewhere. The token does not follow the redirect."""
        import requests  # here, so that reading the configuration does not load it

        answer = self.call("GET", path)
        if "location" not in answer.headers:
            return answer.body.encode(errors="replace")
        tail, received = b"", 0
        try:
            with requests.get(answer.headers["location"], stream=True, timeout=15) as response:
                for chunk in response.iter_content(1 << 20) if response.ok else ():
                    tail, received = (tail + chunk)[-2 << 20 :], received + len(chunk)
                    if received > _LOG_BYTES:
                        break
        except requests.RequestException as error:
            raise Transient(f"channels.{self.name}: a log could not be read ({type(error).__name__}).") from None
        return tail

    def _connect(self) -> "Requester":
        from github import Auth, Github  # here, so that reading the configuration does not load it

        def requester(auth: Auth.Auth) -> "Requester":
            pause = self.settings.write_pause or None
            options: dict[str, Any] = {"retry": None, "seconds_between_requests": None, "seconds_between_writes": pause}
            return Github(auth=auth, base_url=self.settings.api_url.rstrip("/"), **options).requester

        if not self.settings.app_id:
            token = read_token(self.name, "token", variable=self.settings.token_env, file=self.settings.token_file)
            return requester(Auth.Token(token))
        app = Auth.AppAuth(self.settings.app_id, read_secret(self.name, file=self.settings.app_key_file))
        try:
            app.create_jwt()
        except Exception:  # the libraries under PyGithub raise their own kinds
            raise ConfigError(
                f"channels.{self.name}: `app_key_file` holds no private key. Download it again."
            ) from None
        _, installation = requester(app).requestJsonAndCheck("GET", f"{self.repo}/installation")
        return requester(Auth.AppInstallationAuth(app, installation["id"]))

    def _fault(self, request: str, answer: Response) -> DroplineError:
        detail = answer.body
        with suppress(ValueError, AttributeError, TypeError):
            data = json.loads(detail)
            details = (each.get("message", "") if isinstance(each, dict) else each for each in data.get("errors", []))
            detail = " ".join([data.get("message", ""), *details])
        what = f"channels.{self.name}: {request} got {answer.status} ({one_line(detail, 200) or 'no message'})."
        until = limited_until(answer, time.time(), self.skew)
        if until:
            fs.write(self._limited, b"%.1f" % until)
            return self._rate_limit(until)
        if answer.status == 401:
            source = self.settings.app_key_file or self.settings.token_file or self.settings.token_env
            return Denied(f"{what} The credential in {source} is wrong or has expired. Replace it.")
        if answer.status == 403 and not re.search("locked|archived", detail, re.IGNORECASE):
            needed = answer.headers.get("x-accepted-github-permissions", "the permissions in docs/github.md")
            return Denied(f"{what} Give the token {one_line(needed)}.")
        if answer.status in (404, 410):
            return Gone(f"{what} It is gone, or the token cannot see it: check `slug` and the token's repositories.")
        return Transient(what) if answer.status >= 500 or answer.status == 408 else Invalid(what)

    def _rate_limit(self, until: float) -> TryAt:
        return TryAt(f"channels.{self.name}: GitHub's rate limit holds until {clock.stamp(until)}.", until)


def limited_until(answer: Response, now: float, skew: float) -> float:
    """When a rate limit ends. 0 if the answer is none."""
    headers = answer.headers
    if answer.status not in (403, 429):
        return 0
    if headers.get("retry-after", "").isdecimal():
        return now + min(int(headers["retry-after"]), 3600)
    if headers.get("x-ratelimit-remaining") == "0" and headers.get("x-ratelimit-reset", "").isdecimal():
        return min(max(int(headers["x-ratelimit-reset"]) - skew, now) + 1, now + 3600)
    return now + 60 if answer.status == 429 or "rate limit" in answer.body.lower() else 0
