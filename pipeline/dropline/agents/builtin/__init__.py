"""The built-in agent. Its loop and its key stay on the host, and its tools run in the sandbox."""

from dataclasses import dataclass

from dropline.agents.protocol import Job
from dropline.errors import DroplineError
from dropline.models.settings import ModelSettings
from dropline.task.outcome import Outcome
from dropline_prompts import Prompts


class _Forbidden(Exception):
    """Carries a refused call past all the handlers that would take it for a server's fault and try again."""

    def __init__(self, reason: DroplineError) -> None:
        self.reason = reason


@dataclass(frozen=True)
class BuiltinAgent:
    model_name: str
    model: ModelSettings
    steps: int

    def run(self, job: Job) -> Outcome:
        # Imported here, because `openai` takes most of a second to load.
        from dropline.agents.builtin.loop import Loop
        from dropline.models.client import Model

        def permit() -> None:
            try:
                job.permit()
            except DroplineError as reason:
                raise _Forbidden(reason) from None

        model = Model(self.model_name, self.model, job.prompts, job.meter, permit, job.report)
        try:
            return Loop(job, model).run(self.steps)
        except _Forbidden as forbidden:
            raise forbidden.reason from None


def warm_up() -> None:
    from dropline.agents.builtin import actions, loop  # noqa: F401 (importing it is the point)
    from dropline.models import transport

    transport.warm_up()
    for prompt in ("worker/system", "worker/opening", "worker/notes"):
        Prompts().load(prompt)
    actions.native_tools(Prompts(), actions.TOOLS)
