"""Drop each schedule's task in 1-inbox when it is due.

Moves: none.
After a crash: a due time that was used up has its task in a draft, which is moved in. Any other is due still.
"""

import time
from collections.abc import Sequence

from dropline.config import Config
from dropline.home import ERROR, Place
from dropline.scheduler.runner import Script
from dropline.store.store import Store
from dropline.util.errors import ConfigError

_POLL_SECONDS = 30  # for a fixed template or a changed clock


class Schedule(Script):
    name = "schedule"
    folders = (ERROR,)  # a script is started by a look at its folders, and this is the quietest
    batch = 10_000
    exclusive = resident = debounced = True

    @classmethod
    def is_needed(cls, config: Config) -> bool:
        return bool(config.schedules)

    @classmethod
    def preflight(cls, store: Store) -> None:
        if cls.is_needed(store.config):
            from dropline import schedules  # here, so that only a home with schedules loads it

            problems = schedules.problems(store.home, store.config)
            if problems:
                raise ConfigError(f"{store.home.config.name}: {problems[0]}")

    def worth_opening(self, places: Sequence[Place]) -> Sequence[Place]:
        return ()

    def tick(self) -> float | None:
        from dropline.schedules import Dropper  # here, so that only a home with schedules loads it

        now = time.time()
        droppers = [Dropper(self.store, name) for name in self.store.config.schedules]
        for dropper in droppers:
            dropper.serve(now)
        return min(filter(None, [now + _POLL_SECONDS, *(dropper.timetable.next(now) for dropper in droppers)]))
