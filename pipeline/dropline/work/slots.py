"""Whose turn it is. This machine, its reply slots and each other machine have their own queue and their own slots."""

import time
from collections import defaultdict
from collections.abc import Mapping

from dropline.config import Config
from dropline.store.index import Card
from dropline.work.pool import Worker
from dropline.work.waiting import Waiting

_Kind = tuple[str, bool]  # a machine, and whether these are the reply slots
_HERE, _REPLIES = ("", False), ("", True)


class Slots:
    def __init__(self) -> None:
        self._queues: dict[_Kind, Waiting] = defaultdict(Waiting, {_REPLIES: Waiting(), _HERE: Waiting()})
        self._cards: dict[str, Card] = {}

    def update(self, name: str, card: Card | None, config: Config) -> None:
        kinds: list[_Kind] = []
        self._cards.pop(name, None)
        if card:
            self._cards[name] = card
            # One that names an unknown machine is told so when its turn comes here.
            machine = config.machine_for(card.repo, card.machine)
            kinds = [(machine, False)] if machine in config.machines else [_HERE, *[_REPLIES] * card.is_reply]
        for kind in {*self._queues, *kinds}:
            self._queues[kind].update(name, card if kind in kinds else None)

    def sort_again(self, config: Config) -> None:
        """A repository may have moved to another machine."""
        if config.machines or len(self._queues) > len((_HERE, _REPLIES)):
            for name, card in list(self._cards.items()):
                self.update(name, card, config)

    def take(self, config: Config, workers: Mapping[str, Worker]) -> tuple[str, bool] | None:
        """The next ticket for which a slot is free, and whether that is a reply slot."""
        room = {_REPLIES: config.reply_slots, _HERE: config.workers}
        room |= {(name, False): machine.workers for name, machine in config.machines.items()}
        for kind, most in room.items():
            is_free = sum((worker.machine, worker.in_reply_slot) == kind for worker in workers.values()) < most
            if is_free and (name := self._queues[kind].take(time.time(), workers)):
                self.update(name, None, config)
                return name, kind == _REPLIES
        return None

    @property
    def next_time(self) -> float | None:
        return min(filter(None, (queue.next_time for kind, queue in self._queues.items() if not kind[1])), default=None)
