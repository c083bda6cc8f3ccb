"""One start of an agent's program, which any thread can talk to or end, and whose model calls pass the proxy."""

import os
import threading
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from dataclasses import dataclass, replace
from typing import Self

from dropline.agents.protocol import Job
from dropline.errors import DroplineError
from dropline.models.settings import ModelSettings
from dropline.proxy.relay import Relay
from dropline.proxy.threshold import ADDRESS
from dropline.proxy.upstream import Upstream
from dropline.workspace.process import Finished, Sink, stop_signal


@dataclass(frozen=True)
class Access:
    """How a program in the sandbox calls its model."""

    model: ModelSettings
    key: str  # a dummy
    origin: str = ADDRESS

    @property
    def url(self) -> str:
        return f"{self.origin}/v1"

    def environment(self) -> dict[str, str]:
        """For a program that Dropline knows nothing about."""
        return {
            "DROPLINE_MODEL": self.model.model,
            "OPENAI_BASE_URL": self.url,
            "OPENAI_API_KEY": self.key,
            "ANTHROPIC_BASE_URL": self.origin,
            "ANTHROPIC_API_KEY": self.key,
        }


class Tether:
    def __init__(self, job: Job, upstream: Upstream | None) -> None:
        self._job = job
        self._relay = Relay(upstream, job.permit, job.meter, job.report, self.end) if upstream else None
        self.access = Access(self._relay.upstream.settings, self._relay.dummy_key) if self._relay else None
        self._their_input, speaking = os.pipe()
        self._stop, signalling = os.pipe()
        self._input = os.fdopen(speaking, "wb")
        self._signal = os.fdopen(signalling, "wb", buffering=0)
        # A program that is not reading must not keep its own output from being read.
        self._speaker = ThreadPoolExecutor(1)
        self._timers: list[threading.Timer] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for timer in self._timers:  # the process may go on to another ticket
            timer.cancel()
        self.end()
        os.close(self._stop)
        os.close(self._their_input)
        self.hang_up()
        self._speaker.shutdown()

    @property
    def fault(self) -> DroplineError | None:
        """Why the last model call failed, if it did."""
        return self._relay.fault if self._relay else None

    def say(self, text: str) -> None:
        self._speaker.submit(self._input.write, text.encode(errors="replace"))
        self._speaker.submit(self._input.flush)

    def hang_up(self) -> None:
        self._speaker.submit(self._input.close)

    def end(self, after: float = 0) -> None:
        if after:
            self._timers.append(timer := threading.Timer(after, self.end))
            timer.start()
        else:
            with suppress(OSError):
                self._signal.close()

    def run(
        self, argv: Sequence[str], env: Mapping[str, str], on_stdout: Sink, on_stderr: Sink, *, writable: bool = True
    ) -> Finished:
        """Raises what made the proxy end the program, such as a spent budget."""
        context = copy_context()
        context.run(stop_signal.set, self._stop)
        finished = context.run(
            self._job.cell.run,
            argv,
            stdin=self._their_input,
            env=env,
            timeout=self._job.deadline - time.monotonic(),
            writable=writable,
            apart=True,
            on_stdout=on_stdout,
            on_stderr=on_stderr,
            model_calls=self._relay.answer if self._relay else None,
        )
        if self._relay and self._relay.halt:
            raise self._relay.halt
        return replace(finished, cut=None) if finished.cut == "stopped" else finished
