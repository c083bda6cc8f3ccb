"""List what has changed on a forge without missing any of it: overlapping windows, ETags, and cursors."""

from collections.abc import Callable
from datetime import datetime
from typing import Literal, Protocol, TypeVar

import msgspec

from dropline.channels.forges.api import Api, count_of
from dropline.channels.intake import folder_of
from dropline.home import Home
from dropline.util import clock, fs

OVERLAP_SECONDS = 300  # an item may be listed this much later than its own time says
UNREACHED = "-"  # as a state's slug: no fetch has worked yet, so the settings may still be wrong
_MOST_PAGES = 50  # GitHub refuses deep pages; the next pass goes on from here
T = TypeVar("T")
Order = Literal["oldest", "newest", "any"]


class Page(msgspec.Struct, frozen=True):
    etag: str
    next: str = ""
    newest: float = 0
    gist: str = ""  # what is needed of an answer even when it has not changed


class FetchState(msgspec.Struct):
    """It is saved only once the trigger files are on disk."""

    slug: str
    start: float  # nothing older is taken unasked; these times are on the forge's clock
    cursors: dict[str, float] = {}
    pages: dict[str, Page] = {}  # by URL
    seen: dict[str, float] = {}  # the events that an overlapping window may list again, with their times


def load_state(home: Home, name: str, slug: str) -> FetchState | None:
    fetch_state = fs.load_json(folder_of(home) / f"{name}.json", FetchState)
    if not fetch_state:
        # The start alone is enough to lose nothing: all since then is listed again, and the records tell what is new.
        try:
            of, start = (folder_of(home) / f"{name}.start").read_text().split()
            fetch_state = FetchState(of, float(start))
        except (OSError, ValueError):
            return None
    if fetch_state.slug == slug:
        return fetch_state
    # A slug that was wrong for a while must not cost the requests of that while.
    return FetchState(slug, fetch_state.start) if fetch_state.slug == UNREACHED else None


def save_state(home: Home, name: str, fetch_state: FetchState) -> None:
    for suffix, data in (
        ("start", f"{fetch_state.slug} {fetch_state.start}\n".encode()),
        ("json", msgspec.json.encode(fetch_state)),
    ):
        path = folder_of(home) / f"{name}.{suffix}"
        if not path.exists() or path.read_bytes() != data:
            fs.replace(path, data)


def has_state(home: Home, name: str) -> bool:
    return (folder_of(home) / f"{name}.start").exists()


class Dated(Protocol):
    @property
    def id(self) -> int: ...

    @property
    def created_at(self) -> datetime: ...

    @property
    def updated_at(self) -> datetime: ...


D = TypeVar("D", bound=Dated)


class Listing:
    """One pass. It starts from `before`, and `after` is what may be saved once its finds are safe."""

    def __init__(self, api: Api, before: FetchState) -> None:
        self.api = api
        self.before = before
        self.after = FetchState(before.slug, before.start, dict(before.cursors))
        self.is_behind = False

    def floor(self, feed: str) -> float:
        return max(self.before.cursors.get(feed, 0) - OVERLAP_SECONDS, self.before.start)

    def since(self, feed: str) -> str:
        return clock.stamp(self.floor(feed) - 1)

    def recent(self, feed: str, path: str, shape: type[D], *, order: Order = "any", whole: bool = False) -> list[D]:
        """The items of each page that has changed, or with `whole` of every page.

        `path` asks for those updated `since(feed)`. The cursor follows the items, so an idle URL stays the same.
        If their `order` is "oldest" first, a long listing is read in several passes. If it is "newest" first, `path`
        needs no filter.
        """
        floor, url = self.floor(feed), self.api.paged(path)
        found: list[D] = []
        newest = pages = 0.0
        while url and (order != "oldest" or pages < _MOST_PAGES):
            page = None if whole else self.before.pages.get(url)
            answer = self.api.call("GET", url, etag=page.etag if page else "")
            if answer.status != 304 or not page:
                items: list[D] = answer.read(list[shape])  # type: ignore[valid-type]
                times = [item.updated_at.timestamp() for item in items]
                is_last = order == "newest" and min(times, default=0) < floor
                following = "" if is_last else self.api.next_page(url, answer, len(items))
                # A full last page can gain a successor while its own content, and so its ETag, stays the same.
                may_grow = len(items) >= self.api.PAGE_SIZE and not following and order != "newest"
                page = Page("" if may_grow else answer.headers.get("etag", ""), following, max(times, default=0))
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

    def is_new(self, feed: str, item: Dated) -> bool:
        return f"{feed}:{item.id}" not in self.before.seen and item.created_at.timestamp() >= self.before.start

    def must_read(self, feed: str, item: Dated, purpose: str, settles_in: float) -> bool:
        """For a part of an issue that has no listing of its own: whether it may have changed since it was read.

        A change within `settles_in` seconds of the last may leave the issue's `updated_at` as it is.
        """
        key, updated = f"{feed}:{item.id} {purpose}", item.updated_at.timestamp()
        if self.before.seen.get(key) == updated:
            return False
        if self.api.now > updated + settles_in:
            self.after.seen[key] = updated
        return True

    def take(self, feed: str, name: str, at: float) -> bool:
        """Whether something in such a part is new. `feed` listed its issue."""
        if at < self.floor(feed):
            return False
        key = f"{feed}:{name}"
        self.after.seen[key] = at
        return key not in self.before.seen

    def changed(self, path: str, shape: type[T], purpose: str = "") -> list[T] | None:
        """Each page of an answer, or None if it is as it was last time. Only a short answer can be told so."""
        url = self.api.paged(path)
        key = f"{url} {purpose}"
        known = self.before.pages.get(key)
        answer = self.api.call("GET", url, etag=known.etag if known else "")
        if answer.status == 304 and known:
            self.after.pages[key] = known
            return None
        pages, etag = [answer.read(shape)], answer.headers.get("etag", "")
        while url := self.api.next_page(url, answer, count_of(pages[-1])):
            answer = self.api.call("GET", url)
            pages.append(answer.read(shape))
        if etag and len(pages) == 1 and count_of(pages[0]) < self.api.PAGE_SIZE:
            self.after.pages[key] = Page(etag)
        return pages

    def gist(self, path: str, shape: type[T], digest: Callable[[T], str]) -> str:
        """What `digest` makes of one object. It is kept beside the ETag, so an unchanged object costs nothing."""
        key = f"{path} gist"
        known = self.after.pages.get(key) or self.before.pages.get(key)
        answer = self.api.call("GET", path, etag=known.etag if known else "")
        if answer.status != 304 or not known:
            known = Page(answer.headers.get("etag", ""), gist=digest(answer.read(shape)))
        self.after.pages[key] = known
        return known.gist

    def forget(self, part: str) -> None:
        """Have the next pass read the URLs that hold this again, changed or not."""
        self.after.pages = {url: page for url, page in self.after.pages.items() if part not in url}

    def finished(self) -> FetchState:
        floors = {feed: max(cursor - OVERLAP_SECONDS, self.after.start) for feed, cursor in self.after.cursors.items()}
        seen = self.before.seen | self.after.seen
        oldest = min(floors.values(), default=0)
        self.after.seen = {key: at for key, at in seen.items() if at >= floors.get(key.rpartition(":")[0], oldest) - 1}
        return self.after
