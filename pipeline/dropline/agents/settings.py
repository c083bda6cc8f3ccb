"""One entry under `agents` in dropline.yaml."""

from typing import Annotated, Literal

from msgspec import Meta, Struct


class Command(list[str]):
    """A program and its arguments. Written as one string, it is a shell command."""


class AgentSettings(Struct, frozen=True):
    kind: Literal["builtin", "command"] = "builtin"
    run: Command | None = None
    model: str = "worker"
    steps: Annotated[int, Meta(ge=1)] = 80
    read: tuple[str, ...] = ()
