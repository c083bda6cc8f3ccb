"""What dropline.yaml may hold. docs/configuration.md describes each key."""

from collections.abc import Iterator
from typing import Annotated, Literal

from msgspec import Meta, Struct

from dropline.agents.settings import AgentSettings
from dropline.channels.settings import ChannelSettings
from dropline.clock import Duration
from dropline.config import persons
from dropline.config.front_desk import RouterSettings, TriageSettings
from dropline.config.preview import Preview
from dropline.fleet.settings import FleetSettings
from dropline.machines.settings import LOCAL, MachineSettings, unknown
from dropline.models.settings import ModelSettings
from dropline.money.settings import Budget
from dropline.paths import HomePath
from dropline.patrol.settings import PatrolSettings
from dropline.reporting.settings import NotifySettings
from dropline.scenarios.settings import ScenarioSettings
from dropline.schedules.settings import ScheduleSettings
from dropline.workspace.settings import Limits

Count = Annotated[int, Meta(ge=0)]
NO_REPO = "none"  # as a task's or a channel's `repo`: the work is a text
_DAY = 86400


class Repo(Struct, frozen=True):
    url: str
    base: str | None = None  # None: the remote's default branch
    setup: str | None = None
    verify: str | None = None
    scope: tuple[str, ...] = ("**",)
    protected: tuple[str, ...] = ()
    deliver: Literal["branch", "base", "pr"] = "branch"
    review: Literal["folder", "pr"] = "folder"
    tests: tuple[str, ...] = ("tests/**", "test/**", "**/test_*.py", "**/*_test.*", "**/*.{test,spec}.*")
    agent: str | None = None
    read: tuple[HomePath, ...] = ()
    hide: tuple[HomePath, ...] = ()
    network: bool | tuple[str, ...] = False  # or a list of hosts
    setup_network: bool | tuple[str, ...] = False
    env: tuple[str, ...] = ()
    machine: str = ""
    preview: Preview | None = None

    def problems(self, config: "Config") -> Iterator[tuple[tuple[str, ...], str]]:
        if self.machine and (problem := unknown(self.machine, config)):
            yield ("machine",), problem

    def destination(self, task_id: str) -> str:
        """Where an approval sends a ticket's commit, in words."""
        if self.deliver != "base":
            return f"the branch `dropline/{task_id}`"
        return f"the base, `{self.base}`" if self.base else "the remote's default branch"


class Keep(Struct, frozen=True):
    pushed: Duration = Duration(7 * _DAY)
    workspaces: Duration = Duration(14 * _DAY)
    transcripts: Duration = Duration(30 * _DAY)
    caches: Duration = Duration(30 * _DAY)


class Config(Struct, frozen=True):
    repos: dict[str, Repo]
    models: dict[str, ModelSettings] = {}
    agents: dict[str, AgentSettings] = {}
    workers: Annotated[int, Meta(ge=1)] = 3
    reply_slots: Count = 1
    retries: Count = 3
    backoff: Duration = Duration(15)
    repairs: Count = 2
    timeout: Duration = Duration(1800)
    stall: Duration = Duration(300)
    settle: Duration = Duration(1)
    sandbox: Literal["auto", "bubblewrap", "none"] = "auto"
    watch: Literal["auto", "events", "poll"] = "auto"
    author: str = "Dropline <dropline@localhost>"
    keep: Keep = Keep()
    patrol: PatrolSettings = PatrolSettings()
    budget: Budget = Budget()
    schedules: dict[str, ScheduleSettings] = {}
    notify: NotifySettings | None = None
    limits: Limits = Limits()
    channels: dict[str, ChannelSettings] = {}
    people: persons.People = {}
    privacy: persons.Privacy = persons.Privacy()
    machines: dict[str, MachineSettings] = {}
    fleet: FleetSettings = FleetSettings()
    triage: TriageSettings = TriageSettings()
    router: RouterSettings = RouterSettings()
    scenarios: ScenarioSettings | None = None

    @property
    def desk_model(self) -> str | None:
        """The model that triages and routes, if there is one."""
        return next((name for name in ("router", "worker") if name in self.models), None)

    @property
    def default_repo(self) -> str:
        return next(iter(self.repos))

    def repo(self, name: str) -> Repo:
        return Repo("") if name == NO_REPO else self.repos[name]

    def problems(self, config: "Config") -> Iterator[tuple[tuple[str, ...], str]]:
        if NO_REPO in self.repos:
            yield ("repos", NO_REPO), "that name stands for work with no repository. Choose another."
        yield from persons.problems(self.people, self.channels)

    def forge_for(self, repo: str) -> str | None:
        """The channel in which a repository's pull requests are opened."""
        return next((name for name, each in self.channels.items() if each.IS_FORGE and each.repo == repo), None)

    def agent_for(self, repo: str) -> str:
        return self.repo(repo).agent or ("default" if "default" in self.agents else next(iter(self.agents)))

    def machine_for(self, repo: str, named: str = "") -> str:
        """The task's own choice, or else its repository's. Empty for this machine."""
        name = named or (self.repos[repo].machine if repo in self.repos else "")
        return "" if name == LOCAL else name

    def retry_delay(self, failures: int) -> float:
        """15, 30 and 60 s by default, and never more than an hour."""
        return min(self.backoff * 2.0 ** min(failures - 1, 20), 3600)
