"""The order of the tickets in 3-routed: by priority, then oldest first, each step at a cost that does not grow."""

import heapq
from collections.abc import Container

from dropline.store.index import Card

_Entry = tuple[int, float, str]


class Waiting:
    def __init__(self) -> None:
        self._cards: dict[str, Card] = {}
        self._ready: list[_Entry] = []
        self._delayed: list[tuple[float, _Entry]] = []

    def update(self, name: str, card: Card | None) -> None:
        """An entry that no longer matches its card is dropped when it comes up."""
        if card is None:
            self._cards.pop(name, None)
        elif self._cards.get(name) != card:
            self._cards[name] = card
            heapq.heappush(self._delayed, (card.not_before, _entry(name, card)))

    def take(self, now: float, busy: Container[str]) -> str | None:
        """The name of the next ticket to start. One whose id is `busy` keeps its turn."""
        while self._delayed and self._delayed[0][0] <= now:
            heapq.heappush(self._ready, heapq.heappop(self._delayed)[1])
        passed_over, chosen = [], None
        while self._ready and chosen is None:
            entry = heapq.heappop(self._ready)
            card = self._cards.get(name := entry[2])
            if card is None or entry != _entry(name, card) or card.not_before > now:
                continue
            if card.id in busy:
                passed_over.append(entry)
            else:
                chosen = name
                del self._cards[name]
        for entry in passed_over:
            heapq.heappush(self._ready, entry)
        return chosen

    @property
    def next_time(self) -> float | None:
        return self._delayed[0][0] or None if self._delayed else None


def _entry(name: str, card: Card) -> _Entry:
    return -card.priority, card.created, name
