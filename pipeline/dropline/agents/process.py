"""An agent's program in the sandbox. Its model calls go through the proxy."""

import importlib
import os
import threading
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

from dropline.agents.job import Job
from dropline.config.models import ModelSettings
from dropline.programs import Finished, Sink, stop_signal
from dropline.util import limits
from dropline.util.errors import DroplineError, Transient
from dropline.util.text import ends_of, readable

if TYPE_CHECKING:
    from dropline.llm.relay import Relay, Upstream

_NOT_RUNNABLE = (126, 127)


@dataclass(frozen=True)
class ModelAccess:
    """How a program in the sandbox calls its model."""

    model: ModelSettings | None  # None with a login, where the program chooses
    key: str  # a dummy
    origin: str

    @property
    def url(self) -> str:
        return f"{self.origin}/v1"

    def environment(self) -> dict[str, str]:
        """For a program that Dropline knows nothing about."""
        return {
            "DROPLINE_MODEL": self.model.model if self.model else "",
            "OPENAI_BASE_URL": self.url,
            "OPENAI_API_KEY": self.key,
            "ANTHROPIC_BASE_URL": self.origin,
            "ANTHROPIC_API_KEY": self.key,
        }


class AgentProcess:
    """One start of the program. Any thread can write to it or end it."""

    def __init__(self, job: Job, model_name: str, model: ModelSettings | None, login: "Upstream | None" = None) -> None:
        self._job = job
        self._relay: Relay | None = None
        self.access: ModelAccess | None = None
        if model or login:
            from dropline.llm import relay  # loads httpx2, h11 and asyncio, which an agent with no model never needs

            upstream = relay.Upstream(model_name, model) if model else login
            assert upstream
            self._relay = relay.Relay(upstream, job.permit, job.meter, job.report, self.end)
            self.access = ModelAccess(model, self._relay.dummy_key, self._relay.origin)
        self._stdin_reader, stdin_writer = os.pipe()
        self._stop_reader, stop_writer = os.pipe()
        self._input = os.fdopen(stdin_writer, "wb")
        self._stop_writer = os.fdopen(stop_writer, "wb", buffering=0)
        # A program that is not reading must not keep its own output from being read.
        self._input_thread = ThreadPoolExecutor(1)
        self._timers: list[threading.Timer] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for timer in self._timers:  # the process may go on to another ticket
            timer.cancel()
        self.end()
        os.close(self._stop_reader)
        os.close(self._stdin_reader)
        self.close_input()
        self._input_thread.shutdown()

    @property
    def fault(self) -> DroplineError | None:
        """Why the last model call failed, if it did."""
        return self._relay.fault if self._relay else None

    def write(self, text: str) -> None:
        self._input_thread.submit(self._input.write, text.encode(errors="replace"))
        self._input_thread.submit(self._input.flush)

    def close_input(self) -> None:
        self._input_thread.submit(self._input.close)

    def end(self, after: float = 0) -> None:
        if not after:
            self._stop_writer.close()
            return
        timer = threading.Timer(after, self.end)
        self._timers.append(timer)
        timer.start()

    def run(
        self, argv: Sequence[str], env: Mapping[str, str], on_stdout: Sink, on_stderr: Sink, *, writable: bool = True
    ) -> Finished:
        """Raises what made the proxy end the program, such as a spent budget."""
        context = copy_context()
        context.run(stop_signal.set, self._stop_reader)
        finished = context.run(
            self._job.workspace.run,
            argv,
            stdin=self._stdin_reader,
            env=env,
            timeout=self._job.deadline - time.monotonic(),
            writable=writable,
            apart=True,
            on_stdout=on_stdout,
            on_stderr=on_stderr,
            model_calls=self._relay.answer if self._relay else None,
        )
        if self._relay and self._relay.stop_reason:
            raise self._relay.stop_reason
        return replace(finished, cut=None) if finished.cut == "stopped" else finished


def run_program(
    job: Job, model_name: str, model: ModelSettings | None, argv: Sequence[str], stdin: str, env: Mapping[str, str]
) -> Finished:
    """Run a program to its end, with its output in the log, and with the proxy if there is a model."""

    def log(chunk: bytes) -> None:
        job.log(readable(chunk))

    env = {**job.assignment.variables, **env}
    if not model:
        data = stdin.encode(errors="replace")
        timeout = job.deadline - time.monotonic()
        return job.workspace.run(argv, stdin=data, env=env, timeout=timeout, apart=True, on_stdout=log, on_stderr=log)
    with AgentProcess(job, model_name, model) as process:
        assert process.access
        process.write(stdin)
        process.close_input()
        finished = process.run(argv, env | process.access.environment(), log, log)
    if process.fault and not finished.ok and not finished.cut:
        raise process.fault
    return finished


def failure_of(finished: Finished, output: str) -> DroplineError:
    message = f"the agent {finished.ending}\n{ends_of(output, limits.SHOWN_OUTPUT_CHARACTERS)}"
    if finished.exit_code in _NOT_RUNNABLE and not finished.cut:
        return DroplineError(f"{message}\nIf the program lives outside the system's folders, add it to `read`.")
    if finished.cut in (None, "timeout"):
        return Transient(message)
    return DroplineError(message)


def import_relay() -> None:
    """For a process that forks workers whose programs will call a model."""
    importlib.import_module("dropline.llm.relay")
