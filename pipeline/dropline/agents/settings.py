"""One entry under `agents` in dropline.yaml."""

import shlex
from collections.abc import Iterator
from contextlib import suppress
from typing import Annotated, Literal

from msgspec import Meta, Struct
from msgspec.structs import replace

# The kinds that are another maker's program, with a conversation of its own.
GUESTS = ("codex", "claude", "opencode", "acp")


class Command(list[str]):
    """A program and its arguments. Written as one string, it is a shell command."""


class AgentSettings(Struct, frozen=True):
    kind: Literal["builtin", "command", "codex", "claude", "opencode", "acp"] = "builtin"
    run: Command | None = None
    model: str = "worker"  # once loaded, empty for an agent that calls no model through Dropline
    steps: Annotated[int, Meta(ge=1)] = 80
    read: tuple[str, ...] = ()
    plan: bool = True
    login: bool | tuple[str, ...] = False  # or the files that hold it


def completed(agent: AgentSettings, *, names_model: bool) -> AgentSettings:
    if not names_model and (agent.kind == "command" or agent.login):
        agent = replace(agent, model="")
    if agent.kind not in GUESTS or agent.kind == "acp":
        return agent
    run: list[str] = agent.run or [agent.kind]
    if run[:2] == ["/bin/sh", "-c"]:  # options are added to it, so it cannot stay a shell command
        with suppress(ValueError, IndexError):
            run = shlex.split(run[2])
    return replace(agent, run=Command(run))


def problems(agent: AgentSettings) -> Iterator[tuple[str, str]]:
    """Each with the key that it is about."""
    if agent.kind == "acp" and not agent.run:
        yield "kind", "an ACP agent needs `run`, as in `run: [opencode, acp, --pure]`."
    if agent.login and agent.kind not in GUESTS:
        yield "login", f"only these kinds have a login: {', '.join(GUESTS)}. Remove it."
    if agent.login and agent.model:
        yield "model", "with `login` the agent calls its maker's own models. Keep either `model` or `login`."
    files = agent.login if isinstance(agent.login, tuple) else ()
    if (agent.login is True and agent.kind == "acp") or any(path[:2] != "~/" or ".." in path for path in files):
        yield "login", "list the files that hold the login, each starting with ~/."
