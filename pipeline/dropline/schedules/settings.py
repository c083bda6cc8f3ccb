"""An entry under `schedules`. docs/schedules.md describes each key."""

from msgspec import Struct

from dropline.errors import Problems
from dropline.paths import HomePath


class ScheduleSettings(Struct, frozen=True):
    cron: str
    task: HomePath
    timezone: str = ""  # the machine's

    def problems(self, config: object) -> Problems:
        from dropline.schedules import timetable

        if problem := timetable.cron_problem(self.cron):
            yield ("cron",), problem
        if problem := timetable.zone_problem(self.timezone):
            yield ("timezone",), problem
