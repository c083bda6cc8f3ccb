"""`kind: command`: any program, with the prompt on standard input and the summary on standard output."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

from dropline.agents.settings import AgentSettings, Command
from dropline.errors import Problems

if TYPE_CHECKING:
    from dropline.agents.protocol import Agent
    from dropline.config import Config


class CommandSettings(AgentSettings, frozen=True):
    run: Command | None = None

    def build(self, config: "Config", name: str) -> "Agent":
        from dropline.agents.command import CommandAgent

        return CommandAgent(self.command_line, self.model, config.models.get(self.model))

    def warm_up(self) -> None:
        import dropline.agents.command  # noqa: F401 (importing it is the point)

    @property
    def command_line(self) -> Sequence[str]:
        return self.run or ()

    @property
    def kind_in_words(self) -> str:
        return f"{self.kind} {os.path.basename(self.command_line[0])}"

    def problems(self, config: "Config") -> Problems:
        if not self.run:
            yield (), "a command agent needs `run`, as in `run: [codespell, -w]`."
        yield from super().problems(config)
