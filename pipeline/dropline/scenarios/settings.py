"""`scenarios` in dropline.yaml."""

from typing import TYPE_CHECKING, Annotated, Literal

from msgspec import Meta, Struct

from dropline.clock import Duration
from dropline.errors import Problems, suggest
from dropline.paths import HomePath

if TYPE_CHECKING:
    from dropline.config import Config

Against = Literal["source", "release"]


class ScenarioSettings(Struct, frozen=True):
    folder: HomePath = HomePath("scenarios")
    agent: str | None = None  # None: the repository's
    against: Against = "source"
    install: dict[str, str] = {}  # by repository: the command that installs its release
    auto_approve: bool = False
    reopens: Annotated[int, Meta(ge=0)] = 2
    breaker: Annotated[int, Meta(ge=1)] = 3
    poll: Duration = Duration(60)

    def problems(self, config: "Config") -> Problems:
        if self.agent and self.agent not in config.agents:
            yield ("agent",), f'no agent "{self.agent}". {suggest(self.agent, config.agents)}'
        for repo in self.install:
            if repo not in config.repos:
                yield ("install", repo), f'no repo "{repo}". {suggest(repo, config.repos)}'
        if self.poll < 0.1:
            yield ("poll",), "write at least 100ms."


def settings_of(config: "Config") -> ScenarioSettings:
    """The commands also work in a home that has no such section."""
    return config.scenarios or ScenarioSettings()


def usual_agent(config: "Config", repo: str) -> str:
    return settings_of(config).agent or config.agent_for(repo)
