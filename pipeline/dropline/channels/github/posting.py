"""What `send` and `push` do on GitHub. Nothing here merges or approves."""

import time
from urllib.parse import quote

from dropline.channels.github import wording
from dropline.channels.github.api import Api, Invalid
from dropline.channels.github.shapes import Comment, Issue, Pull, login_of
from dropline.channels.settings import is_among
from dropline.errors import DroplineError, Transient, TryAt
from dropline.store.outbox import Outgoing
from dropline.task.record import Origin, Record
from dropline.text import fenced, one_line

_DEEDS = ("acknowledgement", "claim", "release", "close")  # doing one of these again changes nothing
_COMMENTS = {"comment": "issues/comments", "inline": "pulls/comments"}


class GitHubChannel:
    def __init__(self, api: Api, grace: float) -> None:
        self.api = api
        self.grace = grace  # how long a request that was cut off may still be on its way

    def text_of(self, message: Outgoing) -> str:
        """In a fence, the agent's words ping nobody."""
        words, rest = message.words.strip(), ""
        if message.kind == "text":
            if len(block := fenced(message.words)) > wording.MOST_CHARACTERS:
                raise DroplineError(f"the text has more than {wording.MOST_CHARACTERS:,} characters. Shorten it.")
            return f"{block}\n{_mark(message)}"
        if message.kind == "reply" and not message.opening:  # the reply to a command is all code's own
            return "\n\n".join(filter(None, [words, message.closing, _mark(message)]))
        while len(block := fenced(words) if words else "") > wording.MOST_CHARACTERS:
            words, rest = words[: len(words) * 3 // 4].rpartition(" ")[0], f"The rest: `dropline show {message.about}`"
        return "\n\n".join(filter(None, [message.opening, block.rstrip(), rest, message.closing, _mark(message)]))

    def prepare(self, message: Outgoing, text: str) -> None:
        pass

    def send(self, message: Outgoing, text: str) -> None:
        api, issue = self.api, self._issue(message)
        if message.kind == "acknowledgement":
            kind, _, number = message.to.event.partition(":")
            target = f"{api.repo}/{_COMMENTS[kind]}/{number}" if kind in _COMMENTS else issue
            api.call("POST", f"{target}/reactions", {"content": "eyes"})
        elif message.kind in ("claim", "release"):
            verb = "POST" if message.kind == "claim" else "DELETE"
            api.call(verb, f"{issue}/assignees", {"assignees": [api.settings.account]})
        elif message.kind == "close":
            pull = issue.replace("/issues/", "/pulls/")
            if api.get(pull, Pull).state == "open":
                api.call("PATCH", pull, {"state": "closed"})
        else:
            api.call("POST", f"{issue}/comments", {"body": text})

    def was_sent(self, message: Outgoing, attempted_at: float) -> bool:
        if message.kind in _DEEDS:
            return False
        issue, settings = self._issue(message), self.api.settings
        count = self.api.get(issue, Issue).comments
        comments = self.api.get_all(f"{issue}/comments", Comment)
        marked = (login_of(each.user) for each in comments if (each.body or "").rstrip().endswith(_mark(message)))
        # A stranger could write the mark too. A member's would be ours, where the token is a member's own.
        if any(settings.is_own(login) or is_among(login.removesuffix("[bot]"), settings.members) for login in marked):
            return True
        # A listing may lag. It is believed once it is as long as the issue says, or after the longest lag.
        age = time.time() - attempted_at
        if age < self.grace or (len(comments) < count and age < 300):
            raise TryAt("it may still be on its way.", time.time() + self.grace)
        return False

    def _issue(self, message: Outgoing) -> str:
        slug, _, number = message.to.thread.rpartition("#")
        if not number.isdecimal() or slug.lower() != (self.api.settings.slug or "").lower():
            raise DroplineError(f'"{one_line(message.to.thread)}" is no issue of {self.api.settings.slug}.')
        return f"{self.api.repo}/issues/{number}"


def ensure_pull(api: Api, record: Record, *, branch: str, base: str, title: str, request: str, draft: bool) -> Origin:
    """The ticket's one pull request, opened if need be and with its body up to date. GitHub is asked first."""
    slug = api.settings.slug or ""
    asked_in = (each for each in (record.origin, *record.steerers) if each and each.source == api.name)
    issues = dict.fromkeys(each.thread.removeprefix(slug) for each in asked_in if "/pull/" not in each.url)
    body = wording.pull_body(record, request, [issue for issue in issues if issue[1:].isdecimal()], f"/{slug}")
    head = quote(f"{slug.partition('/')[0]}:{branch}", safe="")
    search = f"{api.repo}/pulls?state=all&head={head}"
    if pull := next((each for each in api.get_all(search, Pull) if each.head.ref == branch), None):
        if pull.state == "open":
            api.call("PATCH", f"{api.repo}/pulls/{pull.number}", {"body": body})
    else:
        fields = {"title": wording.inert(one_line(title, 200)) or f"Task {record.id}", "body": body, "draft": draft}
        try:
            pull = api.call("POST", f"{api.repo}/pulls", {**fields, "head": branch, "base": base}).read(Pull)
        except Invalid as error:
            if "already exists" in str(error):
                raise Transient("its pull request exists, but GitHub does not list it yet.") from None
            raise
    return Origin(api.name, thread=f"{slug}#{pull.number}", url=pull.html_url)


def _mark(message: Outgoing) -> str:
    return f"<!-- dropline:{message.key} -->"
