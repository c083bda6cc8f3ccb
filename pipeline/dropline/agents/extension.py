"""The public way to write an agent, and what fits it to the protocol that Dropline's own agents use."""

import traceback
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from subprocess import CompletedProcess
from typing import TYPE_CHECKING, get_args

from dropline import fs
from dropline.agents.briefing import describe_assignment
from dropline.agents.command import CommandAgent, failure_of
from dropline.agents.protocol import Agent, Job
from dropline.agents.settings import AgentSettings
from dropline.errors import DroplineError
from dropline.models.settings import ModelSettings
from dropline.task.outcome import Outcome, Status

if TYPE_CHECKING:
    from dropline.config import Config


class Round:
    """One run of an agent on a ticket."""

    def __init__(self, job: Job, model_name: str, model: ModelSettings | None) -> None:
        self.task_id: str = job.assignment.task_id
        self.request: str = job.assignment.request
        self.prompt: str = describe_assignment(job.prompts, job.assignment)
        self.log: Callable[[str], None] = lambda text: job.log(text.removesuffix("\n") + "\n")
        self._job = job
        self._model = (model_name, model)

    def run(
        self, argv: Sequence[str], *, stdin: str = "", env: Mapping[str, str] | None = None
    ) -> CompletedProcess[str]:
        """Run a program in the checkout, in the sandbox. Raises if the ticket's time or a limit ends it."""
        if isinstance(argv, str):
            raise TypeError('`run` takes a list, such as ["sh", "-c", COMMAND]')
        finished = CommandAgent(argv, *self._model).run_program(self._job, stdin, env or {})
        if finished.cut:
            raise failure_of(finished, finished.output)
        stdout, stderr = (data.decode(errors="replace") for data in (finished.stdout, finished.stderr))
        return CompletedProcess(argv, finished.exit_code, stdout, stderr)


class AgentKind(AgentSettings, frozen=True):
    """Its fields are its keys in dropline.yaml."""

    def work(self, round: Round) -> Outcome:
        """Raises `Transient` if another try may help. The process may be killed at any instant."""
        raise NotImplementedError

    def build(self, config: "Config", name: str) -> Agent:
        return _Fitted(self, config.models.get(self.model))


@dataclass(frozen=True)
class _Fitted:
    agent: AgentKind
    model: ModelSettings | None

    def run(self, job: Job) -> Outcome:
        work = Round(job, self.agent.model, self.model)
        try:
            outcome = self.agent.work(work)
        except DroplineError:
            raise
        except Exception as error:
            if isinstance(error, OSError) and fs.is_disk_fault(error):
                raise
            job.log(traceback.format_exc())
            raise DroplineError(
                f'the kind "{self.agent.kind}" crashed with {error!r}. `dropline logs` shows where.'
            ) from None
        if not (isinstance(outcome, Outcome) and outcome.status in get_args(Status)):
            statuses = ", ".join(get_args(Status))
            raise DroplineError(
                f'`work` of the kind "{self.agent.kind}" must return an Outcome with one of: {statuses}.'
            )
        return outcome
