"""Is the line well: the scheduler, the channels, the patrol and the budgets, as they are now."""

from dataclasses import dataclass
from functools import cached_property

from dropline.channels import intake as channel_health
from dropline.channels.base import fetched_channels
from dropline.config import Config
from dropline.home import Home
from dropline.llm.budget import SpendingSummary, spending_summary
from dropline.patrol import incidents
from dropline.patrol.incidents import Incident
from dropline.reporting.alerts import alerts_in
from dropline.scheduler import liveness
from dropline.store.outbox import Outbox

_CLEARED_SHOWN = 10


@dataclass(frozen=True)
class Channel:
    name: str
    kind: str
    is_fetched: bool
    fetched_at: float | None
    problem: str


@dataclass(frozen=True)
class Alarm:
    text: str
    is_fault: bool = True
    ticket: str = ""


@dataclass(frozen=True)
class Health:
    home: Home
    config: Config
    config_problem: str

    @cached_property
    def _status(self) -> liveness.SchedulerStatus:
        return liveness.scheduler_status(self.home)

    @property
    def scheduler(self) -> str:
        return self._status.holder

    @property
    def cron(self) -> str:
        return self._status.cron_note

    @cached_property
    def paused(self) -> str:
        return liveness.pause_reason(self.home)

    @cached_property
    def money(self) -> SpendingSummary:
        return spending_summary(self.home, self.config)

    @cached_property
    def unsent(self) -> list[str]:
        return Outbox(self.home).problems()

    @cached_property
    def channels(self) -> list[Channel]:
        problems, fetched = channel_health.fetch_problems(self.home), fetched_channels(self.config)
        return [
            Channel(
                name, each.kind, name in fetched, channel_health.fetched_at(self.home, name), problems.get(name, "")
            )
            for name, each in self.config.channels.items()
        ]

    @cached_property
    def patrolled_at(self) -> float | None:
        return incidents.last_run(self.home)

    @property
    def is_patrol_late(self) -> bool:
        return self.patrolled_at is not None and incidents.is_overdue(self.patrolled_at, self.config.patrol.every)

    @cached_property
    def _incidents(self) -> list[Incident]:
        return incidents.incidents(self.home)[::-1]

    @property
    def open_incidents(self) -> list[Incident]:
        return [incident for incident in self._incidents if not incident.cleared]

    @property
    def cleared_incidents(self) -> list[Incident]:
        return [incident for incident in self._incidents if incident.cleared][:_CLEARED_SHOWN]

    def alarms(self) -> list[Alarm]:
        """What stands in the line's way, for the first page."""
        found = [Alarm(f"The configuration is broken: {self.config_problem}")] if self.config_problem else []
        found += [Alarm(alert.text, alert.is_fault) for alert in alerts_in(self.home, self.config)]
        return found + [Alarm(each.summary, ticket=each.ticket) for each in self.open_incidents if each.needs_person]
