"""`kind: builtin`: Dropline's own agent, whose parts are in `agents/builtin/`."""

from typing import TYPE_CHECKING, Annotated

from msgspec import Meta

from dropline.agents.settings import USUAL_MODEL, AgentSettings

if TYPE_CHECKING:
    from dropline.agents.protocol import Agent
    from dropline.config import Config


class BuiltinSettings(AgentSettings, frozen=True):
    WITHOUT_A_MODEL = "make it a command: `agents: {default: {kind: command, run: [...]}}`"

    model: str = USUAL_MODEL
    steps: Annotated[int, Meta(ge=1)] = 80

    def build(self, config: "Config", name: str) -> "Agent":
        from dropline.agents.builtin import BuiltinAgent

        return BuiltinAgent(self.model, config.models[self.model], self.steps)

    def warm_up(self) -> None:
        from dropline.agents.builtin import warm_up

        warm_up()
