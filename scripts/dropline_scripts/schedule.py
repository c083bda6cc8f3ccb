"""Drop each schedule's task in 1-inbox when it is due.

Moves: none.
After a crash: a due time that was used up has its task in a draft, which is moved in. Any other is due still.
"""

import time
from collections.abc import Sequence

from dropline.config import Config
from dropline.errors import ConfigError
from dropline.folders import ERROR
from dropline.home import Place
from dropline.line import Line
from dropline.running.runner import Script

_LOOK_SECONDS = 30  # for a mended template or a changed clock


class Schedule(Script):
    name = "schedule"
    folders = (ERROR,)  # a script is started by a look at its folders, and this is the quietest
    batch = 10_000
    exclusive = resident = debounced = True

    @classmethod
    def is_needed(cls, config: Config) -> bool:
        return bool(config.schedules)

    @classmethod
    def preflight(cls, line: Line) -> None:
        if cls.is_needed(line.config):
            from dropline.schedules import dropping

            if problems := dropping.problems(line.home, line.config):
                raise ConfigError(f"{line.home.config.name}: {problems[0]}")

    def worth_opening(self, places: Sequence[Place]) -> Sequence[Place]:
        return ()

    def tick(self) -> float | None:
        from dropline.schedules.dropping import Dropper

        now = time.time()
        droppers = [Dropper(self.line, name) for name in self.line.config.schedules]
        for dropper in droppers:
            dropper.serve(now)
        return min(filter(None, [now + _LOOK_SECONDS, *(dropper.timetable.next(now) for dropper in droppers)]))
