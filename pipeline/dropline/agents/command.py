"""Any program as an agent: the prompt on standard input, the summary on standard output."""

import os
import time
from collections.abc import Mapping, Sequence

import msgspec

from dropline import limits
from dropline.agents.briefing import describe_assignment
from dropline.agents.protocol import Job
from dropline.errors import DroplineError, Transient
from dropline.models.settings import ModelSettings
from dropline.task.outcome import Outcome, Status
from dropline.text import decode, ends_of, readable
from dropline.workspace.cell import Cell
from dropline.workspace.machine import Away
from dropline.workspace.process import Finished

_NOT_RUNNABLE = (126, 127)


class _Result(msgspec.Struct):
    status: Status = "done"
    summary: str | None = None


class CommandAgent:
    def __init__(self, argv: Sequence[str], model_name: str = "", model: ModelSettings | None = None) -> None:
        self.argv = argv
        self.model_name = model_name
        self.model = model

    def run(self, job: Job) -> Outcome:
        # A new name for each run, so that an earlier run's result is never taken for this one's.
        result_name = job.result_name or f"result-{os.urandom(4).hex()}.json"

        prompt = describe_assignment(job.prompts, job.assignment) + "\n"
        env = {"DROPLINE_RESULT": f"{job.cell.inside('out')}/{result_name}"}
        finished = self.run_program(job, prompt, env)
        if not finished.ok:
            raise failure_of(finished, finished.output)
        result = _Result() if job.result_name else _read_result(job.cell, result_name)
        summary = readable(finished.stdout or finished.stderr) if result.summary is None else result.summary
        return Outcome(result.status, summary.strip())

    def run_program(self, job: Job, stdin: str, env: Mapping[str, str]) -> Finished:
        """With its output in the log, and with the proxy if there is a model."""

        def log(chunk: bytes) -> None:
            job.log(readable(chunk))

        env = {**job.assignment.variables, **env}
        if not self.model:
            data, timeout = stdin.encode(errors="replace"), job.deadline - time.monotonic()
            return job.cell.run(
                self.argv, stdin=data, env=env, timeout=timeout, apart=True, on_stdout=log, on_stderr=log
            )
        # Imported here, so that a command with no model pays nothing for the proxy.
        from dropline.agents.tether import Tether
        from dropline.proxy.upstream import Upstream

        with Tether(job, Upstream(self.model_name, self.model)) as tether:
            assert tether.access
            tether.say(stdin)
            tether.hang_up()
            finished = tether.run(self.argv, env | tether.access.environment(), log, log)
        if tether.fault and not finished.ok and not finished.cut:
            raise tether.fault
        return finished


def failure_of(finished: Finished, output: str) -> DroplineError:
    message = f"the agent {finished.ending}\n{ends_of(output, limits.SHOWN_OUTPUT_CHARACTERS)}"
    if finished.exit_code in _NOT_RUNNABLE and not finished.cut:
        return DroplineError(f"{message}\nIf the program lives outside the system's folders, add it to `read`.")
    return (Transient if finished.cut in (None, "timeout") else DroplineError)(message)


def _read_result(cell: Cell, name: str) -> _Result:
    try:
        data = cell.take(name, limits.RESULT_BYTES)
        return _Result() if data is None else msgspec.json.decode(decode(data), type=_Result)
    except (Away, Transient):
        raise
    except (ValueError, RecursionError, msgspec.MsgspecError, DroplineError) as cause:
        raise DroplineError(
            f"the agent's $DROPLINE_RESULT is unusable: {cause}. "
            'Have it write {"status": "done|answer|question|nothing|handback|failed", "summary": "..."}.'
        ) from None
