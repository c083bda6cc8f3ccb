"""`kind: builtin`: Dropline's own agent. Its loop and its key stay on the host, and its tools run in the sandbox."""

from typing import Annotated

from msgspec import Meta

from dropline.agents.base import AgentKind, Round
from dropline.agents.builtin.loop import Loop
from dropline.agents.builtin.tools import TOOLS, native_tools
from dropline.config.core import DEFAULT_MODEL
from dropline.llm import client
from dropline.task.record import Outcome
from dropline.util.errors import DroplineError
from dropline_prompts import Prompts


class _CallRefused(Exception):
    """Carries a refusal, such as a spent budget, past the handlers that would retry a server's error."""

    def __init__(self, reason: DroplineError) -> None:
        self.reason = reason


class BuiltinAgent(AgentKind, frozen=True):
    NO_MODEL_ADVICE = "make it a command: `agents: {default: {kind: command, run: [...]}}`"

    model: str = DEFAULT_MODEL
    steps: Annotated[int, Meta(ge=1)] = 80

    def work(self, round: Round) -> Outcome:
        job = round.job
        assert round.model, "check_agent requires one"

        def permit() -> None:
            try:
                job.permit()
            except DroplineError as reason:
                raise _CallRefused(reason) from None

        model = client.Model(round.model_name, round.model, job.prompts, job.meter, permit, job.report)
        try:
            return Loop(job, model).run(self.steps)
        except _CallRefused as refused:
            raise refused.reason from None

    def warm_up(self) -> None:
        warm_up()


def warm_up() -> None:
    for prompt in ("worker/system", "worker/opening", "worker/notes"):
        Prompts().load(prompt)
    native_tools(Prompts(), TOOLS)
