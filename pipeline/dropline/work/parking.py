"""Tickets in 3-routed whose model is paused. Each is read and written once, and then waits here by name."""

import time
from collections.abc import Iterable

from dropline.line import Line
from dropline.llm import breaker
from dropline.llm.breaker import Pause, models_in
from dropline.store.index import Card
from dropline.store.task import Change, Task

_BATCH = 256  # between two batches the workers are looked after
_LOOK_SECONDS = 1.0  # another process may find that the provider is back


class Parking:
    def __init__(self, line: Line) -> None:
        self.line = line
        self.next_time: float | None = None
        self._config = line.config
        self._parked: dict[str, dict[str, Card | None]] = {}  # by the model that they wait for
        self._notices: list[Change] = []
        self._newly_parked = 0

    @property
    def has_full_batch(self) -> bool:
        return self._newly_parked >= _BATCH

    def park(self, task: Task, card: Card | None, model: str, pause: Pause) -> None:
        self._parked.setdefault(model, {})[task.place.name] = card
        self._newly_parked += 1
        self._look_again(pause)
        if not pause.is_shown_in(task.record):
            self._notices.append(pause.shown_in(task))

    def keeps(self, name: str, card: Card | None) -> bool:
        """A file that has changed is let go, as it may now name another agent."""
        for cards in self._parked.values():
            if card and cards.get(name) == card:
                return True
            cards.pop(name, None)
        return False

    def write_notices(self) -> None:
        notices, self._notices = self._notices, []
        if notices:
            self.line.ledger.apply_all(notices)

    def release(self, in_use: Iterable[str]) -> list[str]:
        """The names of those that may try again. `in_use` are the models that workers are calling."""
        home, config, in_use = self.line.home, self.line.config, set(in_use)
        is_reloaded, self._config = config is not self._config, config
        self.next_time, self._newly_parked, released = None, 0, []
        for model, cards in list(self._parked.items()):
            choice = None if is_reloaded or not cards else breaker.choose_model(home, config, model, in_use)
            if isinstance(choice, Pause):
                self._look_again(choice)
            elif choice and breaker.load_breaker(home, models_in(config)[choice]).waiting:
                # One is the probe. They take turns, so that one whose own request fails cannot hold up the rest.
                released.append(probe := next(iter(cards)))
                del cards[probe]
                self._look_again(None)
            else:
                released += self._parked.pop(model)
        return released

    def _look_again(self, pause: Pause | None) -> None:
        now = time.time()
        times = [now + _LOOK_SECONDS, self.next_time, pause and pause.until]
        self.next_time = min(at for at in times if at and at > now)
