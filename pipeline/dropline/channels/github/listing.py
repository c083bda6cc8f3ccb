"""Read what has changed on GitHub without missing any of it, and for free when nothing has."""

from collections.abc import Callable
from typing import TypeVar

from dropline import clock
from dropline.channels.github.api import Api
from dropline.channels.github.memory import Memory, Page
from dropline.channels.github.shapes import Comment, Issue, IssueEvent

OVERLAP_SECONDS = 300  # an item may be listed this much later than its own time says
_PAGE = 100
_MOST_PAGES = 50  # GitHub refuses deep pages; the next pass goes on from here

Dated = TypeVar("Dated", Issue, Comment, IssueEvent)
Shape = TypeVar("Shape")


class Listing:
    """One pass. It starts from `before`, and `after` is what may be saved once its finds are safe."""

    def __init__(self, api: Api, before: Memory) -> None:
        self.api, self.before = api, before
        self.after = Memory(before.slug, before.start, dict(before.cursors))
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
            answer = self.api.call("GET", url, etag=page.etag if (page := self.before.pages.get(url)) else "")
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
        is_news = any(self.before.seen.get(key) != at for key, at in listed.items())
        self.after.seen |= listed
        # Items shift between pages while they are read, so a long listing counts only once it holds nothing new.
        if pages == 1 or not is_news:
            self.after.cursors[feed] = max(self.before.cursors.get(feed, 0), min(newest, self.api.now or newest))
        self.is_behind |= pages > 1 and (is_news or bool(url))
        return list({item.id: item for item in found}.values())

    def is_new(self, feed: str, item: Issue | Comment | IssueEvent) -> bool:
        return f"{feed}:{item.id}" not in self.before.seen and item.created_at.timestamp() >= self.before.start

    def changed(self, path: str, shape: type[Shape], purpose: str = "") -> list[Shape] | None:
        """Each page of an answer, or None if it is as it was last time. Only a short answer can be told so."""
        url = f"{path}{'&' if '?' in path else '?'}per_page={_PAGE}"
        known = self.before.pages.get(key := f"{url} {purpose}")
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

    def gist(self, path: str, shape: type[Shape], digest: Callable[[Shape], str]) -> str:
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

    def finished(self) -> Memory:
        floors = {feed: max(cursor - OVERLAP_SECONDS, self.after.start) for feed, cursor in self.after.cursors.items()}
        seen = self.before.seen | self.after.seen
        oldest = min(floors.values(), default=0)
        self.after.seen = {key: at for key, at in seen.items() if at >= floors.get(key.rpartition(":")[0], oldest) - 1}
        return self.after
