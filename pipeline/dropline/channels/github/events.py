"""List what has changed on GitHub without missing any of it, and turn it into triggers."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from itertools import islice
from typing import TypeVar
from urllib.parse import quote, urlsplit

import msgspec
from msgspec.structs import replace

from dropline.channels import intake
from dropline.channels.base import Denied, Gone
from dropline.channels.github.client import (
    Api,
    ChangedFile,
    Comment,
    Invalid,
    Issue,
    IssueEvent,
    Permission,
    Review,
    User,
    login_of,
)
from dropline.channels.intake import Trigger, folder_of
from dropline.config.core import is_among
from dropline.home import ERROR, HELD, Home
from dropline.store.history import Threads
from dropline.store.store import Store
from dropline.task import request
from dropline.task.record import Origin, thread_id
from dropline.task.request import quoted
from dropline.util import clock, fs
from dropline.util.text import ends_of, fenced, one_line
from dropline_prompts import Notes

OVERLAP_SECONDS = 300  # an item may be listed this much later than its own time says
_PAGE = 100
_MOST_PAGES = 50  # GitHub refuses deep pages; the next pass goes on from here
T = TypeVar("T")
_DIFF_CHARACTERS = 60_000
_HUNK_LINES = 8
OWN_MARK = re.compile(r"<!-- dropline:[\w-]+ -->\s*\Z")
_CLAIMS_A_ROUND = 5
_EDITED = "query($o:String!,$r:String!,$n:Int!){repository(owner:$o,name:$r){issue(number:$n){lastEditedAt}}}"


class Page(msgspec.Struct, frozen=True):
    etag: str
    next: str = ""
    newest: float = 0
    gist: str = ""  # what is needed of an answer even when it has not changed


class FetchState(msgspec.Struct):
    """It is saved only once the trigger files are on disk."""

    slug: str
    start: float  # nothing older is taken unasked; these times are on GitHub's clock
    cursors: dict[str, float] = {}
    pages: dict[str, Page] = {}  # by URL
    seen: dict[str, float] = {}  # the events that an overlapping window may list again, with their times


def load_state(home: Home, name: str, slug: str) -> FetchState | None:
    fetch_state = fs.load_json(folder_of(home) / f"{name}.json", FetchState)
    if fetch_state:
        return fetch_state if fetch_state.slug == slug else None
    # The start alone is enough to lose nothing: all since then is listed again, and the records tell what is new.
    try:
        of, start = (folder_of(home) / f"{name}.start").read_text().split()
        return FetchState(slug, float(start)) if of == slug else None
    except (OSError, ValueError):
        return None


def save_state(home: Home, name: str, fetch_state: FetchState) -> None:
    for suffix, data in (
        ("start", f"{fetch_state.slug} {fetch_state.start}\n".encode()),
        ("json", msgspec.json.encode(fetch_state)),
    ):
        path = folder_of(home) / f"{name}.{suffix}"
        if not path.exists() or path.read_bytes() != data:
            fs.replace(path, data)


Dated = TypeVar("Dated", Issue, Comment, IssueEvent)


class Listing:
    """One pass. It starts from `before`, and `after` is what may be saved once its finds are safe."""

    def __init__(self, api: Api, before: FetchState) -> None:
        self.api, self.before = api, before
        self.after = FetchState(before.slug, before.start, dict(before.cursors))
        self.is_behind = False

    def floor(self, feed: str) -> float:
        return max(self.before.cursors.get(feed, 0) - OVERLAP_SECONDS, self.before.start)

    def recent(self, feed: str, shape: type[Dated], query: str = "") -> list[Dated]:
        """The items of each page that has changed. The cursor follows the items, so an idle URL stays the same."""
        floor, is_events = self.floor(feed), shape is IssueEvent
        # Events have no `since`, and come newest first.
        window = "" if is_events else f"&sort=updated&direction=asc&since={clock.stamp(floor - 1)}"
        url = f"{self.api.repo}/{feed}?per_page={_PAGE}{query}{window}"
        found: list[Dated] = []
        newest = pages = 0.0
        while url and (is_events or pages < _MOST_PAGES):
            page = self.before.pages.get(url)
            answer = self.api.call("GET", url, etag=page.etag if page else "")
            if answer.status != 304 or not page:
                items: list[Dated] = answer.read(list[shape])  # type: ignore[valid-type]
                times = [item.updated_at.timestamp() for item in items]
                is_last = is_events and min(times, default=0) < floor
                # A full last page can gain a successor while its own content, and so its ETag, stays the same.
                may_grow = len(items) >= _PAGE and not answer.next_page and not is_events
                etag = "" if may_grow else answer.headers.get("etag", "")
                page = Page(etag, "" if is_last else answer.next_page, max(times, default=0))
                found += [item for item, at in zip(items, times, strict=True) if at >= floor - 1]
            self.after.pages[url] = page
            url, newest, pages = page.next, max(newest, page.newest), pages + 1
        listed = {f"{feed}:{item.id}": item.updated_at.timestamp() for item in found}
        has_changes = any(self.before.seen.get(key) != at for key, at in listed.items())
        self.after.seen |= listed
        # Items shift between pages while they are read, so a long listing counts only once it holds nothing new.
        if pages == 1 or not has_changes:
            self.after.cursors[feed] = max(self.before.cursors.get(feed, 0), min(newest, self.api.now or newest))
        self.is_behind |= pages > 1 and (has_changes or bool(url))
        return list({item.id: item for item in found}.values())

    def is_new(self, feed: str, item: Issue | Comment | IssueEvent) -> bool:
        return f"{feed}:{item.id}" not in self.before.seen and item.created_at.timestamp() >= self.before.start

    def changed(self, path: str, shape: type[T], purpose: str = "") -> list[T] | None:
        """Each page of an answer, or None if it is as it was last time. Only a short answer can be told so."""
        url = f"{path}{'&' if '?' in path else '?'}per_page={_PAGE}"
        key = f"{url} {purpose}"
        known = self.before.pages.get(key)
        answer = self.api.call("GET", url, etag=known.etag if known else "")
        if answer.status == 304 and known:
            self.after.pages[key] = known
            return None
        pages = [answer.read(shape)]
        if not answer.next_page and not (isinstance(pages[0], list) and len(pages[0]) >= _PAGE):
            self.after.pages[key] = Page(answer.headers.get("etag", ""))
        while answer.next_page:
            answer = self.api.call("GET", answer.next_page)
            pages.append(answer.read(shape))
        return pages

    def gist(self, path: str, shape: type[T], digest: Callable[[T], str]) -> str:
        """What `digest` makes of one object. It is kept beside the ETag, so an unchanged object costs nothing."""
        known = self.after.pages.get(path) or self.before.pages.get(path)
        answer = self.api.call("GET", path, etag=known.etag if known else "")
        if answer.status != 304 or not known:
            known = Page(answer.headers.get("etag", ""), gist=digest(answer.read(shape)))
        self.after.pages[path] = known
        return known.gist

    def forget(self, path: str) -> None:
        """Have the next pass read this again, changed or not."""
        self.after.pages = {url: page for url, page in self.after.pages.items() if not url.startswith(path)}

    def finished(self) -> FetchState:
        floors = {feed: max(cursor - OVERLAP_SECONDS, self.after.start) for feed, cursor in self.after.cursors.items()}
        seen = self.before.seen | self.after.seen
        oldest = min(floors.values(), default=0)
        self.after.seen = {key: at for key, at in seen.items() if at >= floors.get(key.rpartition(":")[0], oldest) - 1}
        return self.after


def issue_text(issue: Issue) -> str:
    return f"{issue.title}\n\n{issue.body or ''}".rstrip()


def issue_context(issue: Issue, files: Sequence[ChangedFile], note: Notes) -> str:
    heading = note("issue", is_pull=bool(issue.pull_request), number=issue.number, author=login_of(issue.user))
    parts = [heading, "", issue_text(issue)]
    if files:
        diff = "\n".join(f"--- {file.filename}\n{file.patch or note('no_diff')}" for file in files)
        parts += ["", fenced(ends_of(diff, _DIFF_CHARACTERS), "diff")]
    return quoted("\n".join(parts))


def review_text(
    review: Review | None,
    own: Sequence[Comment],
    others: Sequence[Comment],
    is_trusted: Callable[[str], bool],
    note: Notes,
) -> str:
    """The body, then each inline comment under its file, its line and what members said there before."""
    parts = [review.body.strip()] if review and review.body else []
    for comment in own:
        root = comment.in_reply_to_id or comment.id
        chain = [each for each in others if root in (each.id, each.in_reply_to_id) and each.id < comment.id]
        earlier = [f"{login_of(each.user)}: {each.body}" for each in chain if is_trusted(login_of(each.user))]
        line = comment.line or comment.original_line
        hunk = fenced("\n".join(comment.diff_hunk.split("\n")[-_HUNK_LINES:]), "diff") if comment.diff_hunk else ""
        place = note("place", path=one_line(comment.path), line=line)
        parts += [quoted("\n".join([place, hunk, *earlier[-10:]])), comment.body or ""]
    return "\n\n".join(parts) or (note("changes_requested") if review and review.state == "CHANGES_REQUESTED" else "")


class EventReader:
    def __init__(self, store: Store, listing: Listing) -> None:
        self.store, self.listing, self.api = store, listing, listing.api
        self.name, self.settings = listing.api.name, listing.api.settings
        self.threads = Threads(store.home)
        self._note = store.prompts.notes("channel/notes")
        self.writers: dict[str, bool] = {}  # for each login that was looked up
        self.state_changes: list[IssueEvent] = []  # a member closed an issue, or reopened a pull request
        self._asked_in: set[str] = set()

    def read(self, followed: Sequence[int]) -> list[Trigger]:
        """All that is new. `followed` are the pull requests of open tickets."""
        listing = self.listing
        issues = listing.recent("issues", Issue, "&state=all")
        comments = listing.recent("issues/comments", Comment)
        inline = listing.recent("pulls/comments", Comment)
        events = listing.recent("issues/events", IssueEvent)
        found = [self._of_issue(issue) for issue in issues if listing.is_new("issues", issue)]
        found += [self._of_comment(comment) for comment in comments if listing.is_new("issues/comments", comment)]
        found += [self._of_event(event) for event in events if listing.is_new("issues/events", event)]
        updated = {issue.number for issue in issues if issue.pull_request} | {comment.number for comment in inline}
        for number in sorted(updated.union(followed)):
            try:
                found += self._of_reviews(number, is_ours=number in followed)
            except Gone:
                continue
        # A refused stranger leaves no record under the event's id, and an old issue is listed after every comment.
        floor = 0 if self.settings.candidates_from == "anyone" else listing.floor("issues")
        wanted = (each for each in found if each and (each.at >= floor or self.is_member(each.origin.sender)))
        return sorted(wanted, key=lambda trigger: trigger.at)

    def is_member(self, login: str) -> bool:
        if is_among(login, self.settings.members) or self.settings.members_with != "write":
            return is_among(login, self.settings.members)
        if login not in self.writers:
            self.writers[login] = False
            with suppress(Gone):
                path = f"{self.api.repo}/collaborators/{quote(login, safe='')}/permission"
                level = self.listing.gist(path, Permission, lambda found: found.permission)
                self.writers[login] = level in ("write", "admin") and not self.settings.is_own(login)
        return self.writers[login]

    def is_request(self, trigger: Trigger) -> bool:
        origin = trigger.origin
        is_asking = origin.addressed or request.addresses(trigger.words, self.settings.account)
        return self.is_member(origin.sender) and is_asking and not request.is_courtesy(trigger.words)

    def completed(self, trigger: Trigger) -> Trigger:
        """A request that opens a ticket carries the issue's text, as it was when the member asked."""
        origin = trigger.origin
        command = request.command_in(trigger.words, self.settings.account)
        if not self.is_request(trigger) or (command and command.verb != "new"):
            return trigger
        is_followed = origin.thread in self._asked_in or self._has_ticket(origin.thread, at_work=True)
        was_asked = origin.thread in self._asked_in
        self._asked_in.add(origin.thread)
        if is_followed and origin.event.startswith("event:"):  # a label or an assignment has nothing to add
            return Trigger(replace(origin, addressed=False), trigger.words, trigger.at)
        if origin.event.startswith("issue:") or ((is_followed or self._has_ticket(origin.thread)) and not command):
            return trigger
        try:
            issue = self.api.get(f"{self.api.repo}/issues/{origin.thread.rpartition('#')[2]}", Issue)
        except Gone:
            return trigger
        if not self._is_as_it_was(issue, trigger.at):
            origin = replace(origin, doubt="its text may have been changed since you asked. Read it, and ask again")
            if not was_asked:  # it opens no ticket, so the next request here must be looked at as closely
                self._asked_in.remove(origin.thread)
        words = f"{trigger.words}\n\n{self._background(issue)}"
        return Trigger(replace(origin, subject=issue.title), words, trigger.at)

    def imported(self, issue: Issue) -> Trigger:
        origin = replace(
            self._origin(f"import:{issue.id}", issue.number, issue.user, issue.html_url), subject=issue.title
        )
        words = self._background(issue) if issue.pull_request else issue_text(issue)
        return Trigger(origin, words, 0)

    def has_ticket(self, issue: Issue) -> bool:
        return self._has_ticket(self._thread(issue.number))

    def claims(self) -> list[Trigger]:
        path = f"{self.api.repo}/issues?state=open&assignee=none&sort=created&direction=desc"
        pages = self.listing.changed(path, list[Issue]) or []
        found = list(islice(filter(None, (self._claim(issue) for page in pages for issue in page)), _CLAIMS_A_ROUND))
        if len(found) == _CLAIMS_A_ROUND:
            self.listing.forget(path)
        return found

    def _claim(self, issue: Issue) -> Trigger | None:
        origin = self._origin(f"claim:{issue.id}", issue.number, issue.user, issue.html_url)
        trigger = Trigger(
            replace(origin, subject=issue.title, signal="claim"), issue_text(issue), _at(issue.created_at)
        )
        if (
            issue.pull_request
            or issue.assignees
            or intake.is_known(self.store, trigger)
            or origin.thread in self._asked_in
        ):
            return None
        is_admissible = self.settings.candidates_from == "anyone" or self.is_member(origin.sender)
        is_free = not self.threads.tickets(thread_id(self.name, origin.thread)) and not self.is_request(trigger)
        return trigger if is_admissible and is_free and not self.settings.is_own(origin.sender) else None

    def _of_issue(self, issue: Issue) -> Trigger | None:
        origin = replace(
            self._origin(f"issue:{issue.id}", issue.number, issue.user, issue.html_url), subject=issue.title
        )
        trigger = Trigger(origin, issue_text(issue), _at(issue.created_at))
        if self.settings.is_own(origin.sender) or (issue.pull_request and "\nDropline task `" in (issue.body or "")):
            return None
        # These leave no record unless they are requests, so only their age shows that a mention is an edit.
        if (issue.pull_request or self.settings.claim) and trigger.at < self.listing.floor("issues"):
            return None
        if not self.is_request(trigger):
            is_for_claims = self.settings.claim and not issue.assignees
            return None if issue.pull_request or is_for_claims else trigger
        if issue.pull_request:
            return Trigger(origin, f"{trigger.words}\n\n{self._background(issue)}", trigger.at)
        return trigger

    def _of_comment(self, comment: Comment) -> Trigger | None:
        if self.settings.is_own(login_of(comment.user)) or OWN_MARK.search(comment.body or ""):
            return None
        origin = self._origin(f"comment:{comment.id}", comment.number, comment.user, comment.html_url)
        return Trigger(origin, comment.body or "", _at(comment.created_at))

    def _of_event(self, event: IssueEvent) -> Trigger | None:
        actor, issue, label = event.assigner or event.actor, event.issue, self.settings.label
        if not issue or self.settings.is_own(login_of(actor)):
            return None
        if event.event == ("reopened" if issue.pull_request else "closed") and self.is_member(login_of(actor)):
            self.state_changes.append(event)
        if event.event == "labeled" and label and event.label and (event.label.name or "").lower() == label.lower():
            action, stands = "labelled", issue.has_label(label)
        elif event.event == "assigned" and self.settings.is_own(login_of(event.assignee)):
            action, stands = "assigned", any(self.settings.is_own(login_of(each)) for each in issue.assignees or ())
        else:
            return None
        origin = self._origin(f"event:{event.id}", issue.number, actor, issue.html_url)
        origin = replace(origin, addressed=stands and issue.state == "open", subject=issue.title)
        return Trigger(origin, self._note(action, sender=origin.sender, label=label), _at(event.created_at))

    def _of_reviews(self, number: int, *, is_ours: bool) -> Iterator[Trigger]:
        """A review and its inline comments are one message. A comment that is listed after its review is its own."""
        listing, path = self.listing, f"{self.api.repo}/pulls/{number}"
        purpose = "ours" if is_ours else "mentions"
        looks = [listing.changed(f"{path}/{part}", list[object], purpose) for part in ("reviews", "comments")]
        if looks == [None, None]:
            return
        # The reviews first: a review that is listed has its comments by then, or soon after.
        reviews, comments = self.api.get_all(f"{path}/reviews", Review), self.api.get_all(f"{path}/comments", Comment)
        for review in reviews:
            if not review.submitted_at or review.submitted_at.timestamp() < listing.before.start:
                continue
            own = [comment for comment in comments if comment.pull_request_review_id == review.id]
            whole = self._of_review(f"review:{review.id}", number, review, own, comments, is_ours=is_ours)
            if whole and f"reviews:{review.id}" not in listing.before.seen:
                yield whole
            elif whole:
                for late in (each for each in own if f"inline:{each.id}" not in listing.before.seen):
                    bare = Review(review.id, user=review.user, html_url=late.html_url, submitted_at=review.submitted_at)
                    yield from filter(
                        None, [self._of_review(f"inline:{late.id}", number, bare, [late], comments, is_ours=is_ours)]
                    )
            keys = [f"reviews:{review.id}", *(f"inline:{each.id}" for each in own)] if whole else []
            listing.after.seen |= dict.fromkeys(keys, review.submitted_at.timestamp())

    def _of_review(
        self, event: str, number: int, review: Review, own: list[Comment], others: list[Comment], *, is_ours: bool
    ) -> Trigger | None:
        assert review.submitted_at
        words = review_text(review, own, others, self.is_member, self._note)
        origin = self._origin(event, number, review.user, review.html_url)
        is_for_us = is_ours or request.addresses(words, self.settings.account)
        if not words or not is_for_us or self.settings.is_own(origin.sender):
            return None
        remarks = [*([review.body] if review.state != "APPROVED" else []), *(comment.body for comment in own)]
        for_the_agent = (text for text in remarks if text and not any(map(self.is_member, request.mentions(text))))
        asks = review.state == "CHANGES_REQUESTED" or not all(map(request.is_courtesy, for_the_agent))
        return Trigger(replace(origin, addressed=is_ours and asks), words, _at(review.submitted_at))

    def _is_as_it_was(self, issue: Issue, asked_at: float) -> bool:
        """Whether a stranger's text is certainly the one that the member saw."""
        if issue.updated_at.timestamp() <= asked_at or self.is_member(login_of(issue.user)):
            return True
        if issue.pull_request:
            return False  # a push changes what it says, and leaves no trace here
        # Any comment or label moves `updated_at`. Only GraphQL tells an edit from those.
        owner, _, repo = (self.settings.slug or "").partition("/")
        url = re.sub(r"(/v3)?/?$", "", self.settings.api_url, count=1) + "/graphql"
        try:
            query = {"query": _EDITED, "variables": {"o": owner, "r": repo, "n": issue.number}}
            edited = self.api.call("POST", url, query).read(dict)["data"]["repository"]["issue"]["lastEditedAt"]
            events = self.api.get_all(f"{self.api.repo}/issues/{issue.number}/events", IssueEvent)
            changes = [event.created_at for event in events if event.event == "renamed"]
            return all(
                at.timestamp() <= asked_at for at in changes + ([datetime.fromisoformat(edited)] if edited else [])
            )
        except (Gone, Denied, Invalid, LookupError, TypeError, ValueError):
            return False

    def _background(self, issue: Issue) -> str:
        path = f"{self.api.repo}/pulls/{issue.number}/files"
        return issue_context(issue, self.api.get_all(path, ChangedFile) if issue.pull_request else [], self._note)

    def _has_ticket(self, thread: str, *, at_work: bool = False) -> bool:
        tickets = self.threads.tickets(thread_id(self.name, thread))
        return any(not ticket.ended and not (at_work and ticket.folder in (HELD, ERROR)) for ticket in tickets)

    def _origin(self, event: str, number: int, user: User | None, url: str) -> Origin:
        login, host = login_of(user), (urlsplit(self.settings.api_url).hostname or "").removeprefix("api.")
        self.is_member(login)  # so that the gate knows too
        credit = f"{login} <{user.id}+{login}@users.noreply.{host}>" if user and user.id else ""
        return Origin(self.name, event, self._thread(number), login, url=url, credit=credit)

    def _thread(self, number: int) -> str:
        return f"{self.settings.slug}#{number}"


def _at(moment: datetime) -> float:
    """GitHub counts whole seconds, so this is the latest that it can have been."""
    return moment.timestamp() + 0.99
