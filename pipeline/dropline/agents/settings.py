"""One entry under `agents` in dropline.yaml."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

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
