"""What runs beside an agent or a check: the repository's services, and the answer to `dropline-setup`."""

import os
import queue
import re
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent import futures
from contextlib import ExitStack, contextmanager
from contextvars import copy_context
from dataclasses import replace

from dropline import programs
from dropline.config.limits import Service
from dropline.programs import Finished, Sink
from dropline.sandbox.namespaces import CannotShare
from dropline.sandbox.workspace import Workspace
from dropline.util import limits
from dropline.util.errors import DroplineError, Transient
from dropline.util.text import ends_of

READY_SECONDS = 60
_FOR_GOOD = 30 * 86400
# In a scratch folder that shows the checkout, so that what it writes there, such as a dump, is in no change.
# The loop keeps the sandbox alive for a service that puts itself in the background.
_SERVE = r"""
scratch=$(mktemp -d) || exit
trap 'rm -rf "$scratch"' EXIT
for name in * .[!.]*; do [ ! -e "$name" ] || ln -s "$PWD/$name" "$scratch/"; done
cd "$scratch" && /bin/sh -ec "$1" || exit
while :; do sleep 3600; done
"""
_AWAIT = 'until said=$(/bin/sh -ec "$1" 2>&1); do [ -n "$told" ] || echo "$said"; told=1; sleep 0.03; done'
_CLIENT = r"""#!/bin/sh
# Asks Dropline to run the repository's `setup` on the working tree.
cd "${0%/*}/.." || exit
call=$(mktemp -d setup.XXXXXX) && mkfifo "$call/answer" || exit
echo "$call" >setup-calls
{ read -r status; cat; } <"$call/answer"
rm -r "$call"
exit "$status"
"""
_LISTEN = r"""
cd "$1" && rm -rf bin setup-calls && mkdir bin && mkfifo setup-calls || exit
printf %s "$2" >bin/dropline-setup && chmod +x bin/dropline-setup && echo ready && exec cat <>setup-calls
"""
_CALL = re.compile(rb"setup\.\w{6}")


class ServiceFailed(DroplineError):
    """The message has its output."""


@contextmanager
def _background(
    workspace: Workspace, argv: Sequence[str], timeout: float = _FOR_GOOD, sink: Sink | None = None
) -> Iterator["futures.Future[Finished]"]:
    """Its processes are gone when the block ends."""
    stop, stopper = os.pipe()
    context = copy_context()
    context.run(programs.stop_signal.set, stop)

    def run() -> Finished:
        return workspace.run(argv, timeout=timeout, writable=False, on_stdout=sink, most=1 << 60)

    with ExitStack() as stack:
        stack.callback(os.close, stop)
        pool = stack.enter_context(futures.ThreadPoolExecutor(1))
        stack.callback(os.close, stopper)
        yield pool.submit(context.run, run)


@contextmanager
def serving(workspace: Workspace, services: Mapping[str, Service]) -> Iterator[Workspace]:
    """The workspace whose commands reach these services. Raises `ServiceFailed`."""
    if not services:
        yield workspace
        return
    workspace = workspace.with_loopback()
    with ExitStack() as stack:
        for name, service in services.items():  # in order, since one may need another
            try:
                stack.enter_context(_started(workspace, name, service))
            except CannotShare as error:
                raise ServiceFailed(f"the service {name} cannot have a private loopback here: {error}") from None
        yield workspace


@contextmanager
def _started(workspace: Workspace, name: str, service: Service) -> Iterator[None]:
    with _background(replace(workspace, is_unprivileged=True), ["/bin/sh", "-c", _SERVE, "sh", service.run]) as running:
        argv = ["/bin/sh", "-c", _AWAIT, "sh", service.ready or ":"]
        with _background(workspace, argv, READY_SECONDS) as waiting:
            futures.wait([running, waiting], return_when=futures.FIRST_COMPLETED)
        has_ended = running.done()
        if not has_ended and waiting.result().ok:
            yield
            return
    output = ends_of(running.result().output, limits.SHOWN_OUTPUT_CHARACTERS).strip()
    if has_ended:
        running.result().raise_if_killed(f"the service {name}")
        raise ServiceFailed(f"the service {name} {running.result().ending}\n{output}".strip())
    waited = waiting.result()
    waited.raise_if_killed(f"the wait for the service {name}")
    why = f" in {READY_SECONDS} s" if waited.cut == "timeout" else f": `ready` {waited.ending}"
    said = ends_of(waited.output, 1000).strip()
    raise ServiceFailed(f"the service {name} was not ready{why}\n{output}\n`ready` said: {said}")


@contextmanager
def offering_setup(workspace: Workspace, set_up: Callable[[], tuple[bool, str]]) -> Iterator[None]:
    """Put `dropline-setup` on the workspace's PATH. `set_up` returns whether it passed, and its output.

    `setup` runs in a sandbox of its own, since it may reach hosts that the agent may not.
    """
    lines: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
    is_listening = threading.Event()
    out = workspace.inside("out")

    def hear(chunk: bytes) -> None:
        is_listening.set()
        for call in _CALL.findall(chunk):
            lines.put(call)

    def answer_all() -> None:
        while (call := lines.get()) and not is_over.is_set():
            try:
                has_passed, output = set_up()
            except DroplineError as error:
                has_passed, output = False, str(error)
            answer = f"{int(not has_passed)}\n{output.rstrip()}\n".encode(errors="replace")
            argv = ["/bin/sh", "-c", 'cat >"$1"', "sh", f"{out}/{call.decode()}/answer"]
            quiet.run(argv, stdin=answer, timeout=10, writable=False)  # the caller may have given up

    quiet = replace(workspace, hosts=(), loopback="")
    is_over = threading.Event()
    stop, stopper = os.pipe()
    context = copy_context()
    context.run(programs.stop_signal.set, stop)
    with ExitStack() as stack:
        stack.callback(os.close, stop)
        pool = stack.enter_context(futures.ThreadPoolExecutor(1))
        for step in (lambda: lines.put(None), lambda: os.close(stopper), is_over.set):
            stack.callback(step)
        listening = stack.enter_context(_background(quiet, ["/bin/sh", "-c", _LISTEN, "sh", out, _CLIENT], sink=hear))
        listening.add_done_callback(lambda _: is_listening.set())
        is_listening.wait()
        if listening.done():
            raise Transient(f"offering dropline-setup {listening.result().ending}\n{listening.result().output}")
        pool.submit(context.run, answer_all)
        yield
