"""The `notify` section. docs/morning.md describes each key."""

import re

from msgspec import Struct

from dropline.clock import Duration
from dropline.errors import Problems

_HOURS = re.compile(r"([01]?\d|2[0-4])(?::([0-5]\d))?\s*(?:-|–|to)\s*([01]?\d|2[0-4])(?::([0-5]\d))?")
_DAY_MINUTES = 24 * 60


class NotifySettings(Struct, frozen=True):
    url_env: tuple[str, ...] = ()
    url_file: tuple[str, ...] = ()
    batch: Duration = Duration(300)
    quiet: str = ""
    digest: str = ""  # a cron expression
    timezone: str = ""  # the machine's

    @property
    def quiet_minutes(self) -> tuple[int, int] | None:
        """The minutes of the day at which the quiet hours start and end."""
        if not (match := _HOURS.fullmatch(self.quiet)):
            return None
        start, end = (int(match[at]) * 60 + int(match[at + 1] or 0) for at in (1, 3))
        return start % _DAY_MINUTES, end % _DAY_MINUTES

    def problems(self, config: object) -> Problems:
        from dropline.schedules import timetable

        if not self.url_env and not self.url_file:
            yield (), "no service is named. Add `url_env` or `url_file`."
        # Neither message repeats the value, which may be the secret itself.
        if not all(re.fullmatch(r"[A-Za-z_]\w*", variable) for variable in self.url_env):
            yield ("url_env",), "write the name of a variable that holds the URL, such as NOTIFY_URL."
        if any("://" in path for path in self.url_file):
            yield ("url_file",), "write the path of a file that holds the URL."
        if self.quiet and (not (minutes := self.quiet_minutes) or minutes[0] == minutes[1]):
            yield ("quiet",), "write two different times of day, as in 22:00-07:00."
        if self.digest and (problem := timetable.cron_problem(self.digest)):
            yield ("digest",), problem
        if problem := timetable.zone_problem(self.timezone):
            yield ("timezone",), problem
