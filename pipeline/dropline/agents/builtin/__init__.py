"""The built-in agent. Its loop and its key stay on the host, and its tools run in the sandbox."""

from dataclasses import dataclass

from dropline.agents.protocol import Job, Outcome
from dropline.models.settings import ModelSettings


@dataclass(frozen=True)
class BuiltinAgent:
    model_name: str
    model: ModelSettings
    steps: int

    def run(self, job: Job) -> Outcome:
        # Imported here, because `openai` takes most of a second to load.
        from dropline.agents.builtin.loop import Loop
        from dropline.models.client import Model

        model = Model(self.model_name, self.model, job.prompts, job.meter, job.permit, job.report)
        return Loop(job, model).run(self.steps)
