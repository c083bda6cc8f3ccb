"""Tell the operator what needs them, and send the digest when it is due.

Moves: none.
After a crash: a message that was on its way is not repeated, and the next says that it may be lost.
"""

import time
from collections.abc import Sequence

from dropline.config import Config
from dropline.home import DONE, ERROR, HELD, Place
from dropline.reporting.services import require_apprise, services_in
from dropline.scheduler.runner import Script
from dropline.store.store import Store

_REST = 2  # at least, between two looks, each of which lists every queue
_RESTS_A_LOOK = 20  # so that long queues cost a twentieth of one core at most
_LOOK_SECONDS = 60  # for what no file's move announces, such as an incident


class Notify(Script):
    name = "notify"
    folders = (HELD, DONE, ERROR)
    batch = 10_000
    resident = debounced = True

    def __init__(self, store: Store) -> None:
        super().__init__(store)
        self._rested = 0.0

    @classmethod
    def is_needed(cls, config: Config) -> bool:
        return config.notify is not None

    @classmethod
    def preflight(cls, store: Store) -> None:
        if store.config.notify:
            require_apprise()
            for service in services_in(store.config.notify):
                service.url()

    def worth_opening(self, places: Sequence[Place]) -> Sequence[Place]:
        return ()

    def rescanned(self) -> None:
        self._rested = 0  # `--until-idle` ends with a rescan, and what is due must go before it does

    def tick(self) -> float | None:
        from dropline.reporting.notify import flush  # 30 ms, which a home with no `notify` need not pay

        rest = self._rested - time.monotonic()
        if rest > 0:
            return time.time() + rest
        spent = time.process_time()
        due = flush(self.store)
        self._rested = time.monotonic() + min(max(_REST, _RESTS_A_LOOK * (time.process_time() - spent)), _LOOK_SECONDS)
        return min(filter(None, [due, time.time() + _LOOK_SECONDS]))
