"""The keys that every other maker's agent has."""

import os
import shlex
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, ClassVar, Literal

from msgspec.structs import force_setattr

from dropline.agents.guests.dialect import Dialect
from dropline.agents.login import Login
from dropline.agents.settings import USUAL_MODEL, AgentSettings, Command
from dropline.errors import Problems

if TYPE_CHECKING:
    from dropline.agents.protocol import Agent
    from dropline.config import Config


class GuestSettings(AgentSettings, frozen=True):
    WITHOUT_A_MODEL = "set `login` to use your subscription"
    DIALECT: ClassVar[type[Dialect]]
    PROGRAM: ClassVar[str] = ""  # empty if `run` must name it
    WIRE: ClassVar[Literal["responses", "messages"] | None] = None  # its API, unless chat completions will do
    LOGIN_FILE: ClassVar[str] = ""
    LOGIN_VARIABLE: ClassVar[str] = ""  # used in place of the file, if it is set
    LOGIN_HOSTS: ClassVar[tuple[str, ...]] = ()
    HOW_TO_LOG_IN: ClassVar[str] = "Log in with the agent's own command"

    run: Command | None = None
    plan: bool = True
    login: bool | tuple[str, ...] = False  # or the files that hold it

    def __post_init__(self) -> None:
        if not self.login:
            force_setattr(self, "model", self.model or USUAL_MODEL)
        if self.PROGRAM:
            run: list[str] = self.run or [self.PROGRAM]
            if run[:2] == ["/bin/sh", "-c"]:  # options are added to it, so it cannot stay a shell command
                with suppress(ValueError, IndexError):
                    run = shlex.split(run[2])
            force_setattr(self, "run", Command(run))

    def build(self, config: "Config", name: str) -> "Agent":
        from dropline.agents.guests.agent import GuestAgent

        return GuestAgent(name, self, config.models.get(self.model))

    def warm_up(self) -> None:
        import dropline.agents.guests.agent  # noqa: F401 (importing it is the point)

    @property
    def command_line(self) -> Sequence[str]:
        return self.run or ()

    @property
    def kind_in_words(self) -> str:
        return self.kind if self.PROGRAM else f"{self.kind} {os.path.basename(self.command_line[0])}"

    @property
    def has_login(self) -> bool:
        return bool(self.login)

    @property
    def login_hosts(self) -> tuple[str, ...]:
        return self.LOGIN_HOSTS if self.login else ()

    def read_login(self, name: str) -> Login | None:
        if self.login is True and (token := os.environ.get(self.LOGIN_VARIABLE, "").strip()):
            return Login({}, {self.LOGIN_VARIABLE: token})
        files = self.login if isinstance(self.login, tuple) else [self.LOGIN_FILE]
        return Login.from_files(files, name, self.HOW_TO_LOG_IN) if self.login else None

    def problems(self, config: "Config") -> Problems:
        if not self.run:
            yield ("kind",), "this kind of agent needs `run`, as in `run: [opencode, acp, --pure]`."
        if self.login and self.model:
            yield ("model",), "with `login` the agent calls its maker's own models. Keep either `model` or `login`."
        files = self.login if isinstance(self.login, tuple) else [self.LOGIN_FILE] * self.login
        if any(path[:2] != "~/" or ".." in path for path in files):
            yield ("login",), "list the files that hold the login, each starting with ~/."
        yield from super().problems(config)
