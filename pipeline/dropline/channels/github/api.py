"""Requests to GitHub through PyGithub's requester, each sent once, with every fault sorted by what to do about it.

PyGithub's own retries repeat a POST and sleep through rate limits, and its objects make hidden requests, so this
uses neither.
"""

import json
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec

from dropline import clock, fs
from dropline.channels.kinds.github import GitHubSettings
from dropline.channels.protocol import Denied, Gone
from dropline.channels.secrets import read_secret, read_token
from dropline.errors import ConfigError, DroplineError, Transient, TryAt
from dropline.home import Home
from dropline.text import one_line

if TYPE_CHECKING:
    from github.Requester import Requester

Shape = TypeVar("Shape")
_NEXT = re.compile(r'<([^>]+)>;\s*rel="next"')
_UNSTORABLE = re.compile(r"(?<!\\)((?:\\\\)*)\\u(?:0000|d[89ab]..(?!\\ud[c-f])|(?<!\\ud[89ab]..\\u)d[c-f]..)", re.I)
_LOG_BYTES = 32 << 20


class Invalid(DroplineError):
    """GitHub understood the request, and will never carry it out."""


@dataclass(frozen=True)
class Answer:
    status: int
    headers: Mapping[str, str]
    body: str

    @property
    def next_page(self) -> str:
        return link[1] if (link := _NEXT.search(self.headers.get("link", ""))) else ""

    def read(self, shape: type[Shape]) -> Shape:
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

    def get(self, path: str, shape: type[Shape]) -> Shape:
        return self.call("GET", path).read(shape)

    def get_all(self, path: str, shape: type[Shape]) -> list[Shape]:
        items: list[Shape] = []
        url = f"{path}{'&' if '?' in path else '?'}per_page=100"
        while url:
            answer = self.call("GET", url)
            items += answer.read(list[shape])  # type: ignore[valid-type]
            url = answer.next_page
        return items

    def call(self, verb: str, url: str, body: Mapping[str, Any] | None = None, *, etag: str = "") -> Answer:
        """Raises `TryAt` if nothing was done, and a plain `Transient` if a write may or may not have happened."""
        from github import GithubException
        from requests import RequestException

        with suppress(OSError, ValueError):
            if (until := float(self._limited.read_bytes())) > time.time():
                raise self._rate_limit(until)
        try:
            requester = self._requester = self._requester or self._connect()
            answer = Answer(*requester.requestJson(verb, url, None, {"If-None-Match": etag} if etag else {}, body))
        except GithubException as error:  # from an App's request for a token
            answer = Answer(error.status, error.headers or {}, json.dumps(error.data))
        except (RequestException, RuntimeError) as error:
            raise Transient(f"channels.{self.name}: no answer from GitHub ({type(error).__name__}).") from None
        with suppress(KeyError, ValueError):
            self.now = parsedate_to_datetime(answer.headers["date"]).timestamp()
            self.skew = skew if abs(skew := self.now + 0.5 - time.time()) > 2 else 0
        if answer.status >= 400:
            raise self._fault(f"{verb} {url.partition('?')[0].removeprefix(self.settings.api_url)}", answer)
        return answer

    def download(self, path: str) -> bytes:
        """The end of a file that GitHub keeps elsewhere. The token does not follow the redirect."""
        import requests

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
        from github import Auth, Github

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

    def _fault(self, request: str, answer: Answer) -> DroplineError:
        said = answer.body
        with suppress(ValueError, AttributeError, TypeError):
            data = json.loads(said)
            details = (each.get("message", "") if isinstance(each, dict) else each for each in data.get("errors", []))
            said = " ".join([data.get("message", ""), *details])
        what = f"channels.{self.name}: {request} got {answer.status} ({one_line(said, 200) or 'no message'})."
        if until := limited_until(answer, time.time(), self.skew):
            fs.write(self._limited, b"%.1f" % until)
            return self._rate_limit(until)
        if answer.status == 401:
            source = self.settings.app_key_file or self.settings.token_file or self.settings.token_env
            return Denied(f"{what} The credential in {source} is wrong or has expired. Replace it.")
        if answer.status == 403 and not re.search("locked|archived", said, re.IGNORECASE):
            needed = answer.headers.get("x-accepted-github-permissions", "the permissions in docs/github.md")
            return Denied(f"{what} Give the token {one_line(needed)}.")
        if answer.status in (404, 410):
            return Gone(f"{what} It is gone, or the token cannot see it: check `slug` and the token's repositories.")
        return Transient(what) if answer.status >= 500 or answer.status == 408 else Invalid(what)

    def _rate_limit(self, until: float) -> TryAt:
        return TryAt(f"channels.{self.name}: GitHub's rate limit holds until {clock.stamp(until)}.", until)


def limited_until(answer: Answer, now: float, skew: float) -> float:
    """When a rate limit ends. 0 if the answer is none."""
    headers = answer.headers
    if answer.status not in (403, 429):
        return 0
    if headers.get("retry-after", "").isdecimal():
        return now + min(int(headers["retry-after"]), 3600)
    if headers.get("x-ratelimit-remaining") == "0" and headers.get("x-ratelimit-reset", "").isdecimal():
        return min(max(int(headers["x-ratelimit-reset"]) - skew, now) + 1, now + 3600)
    return now + 60 if answer.status == 429 or "rate limit" in answer.body.lower() else 0
