"""One entry under `agents` in dropline.yaml. A kind of agent is a subclass of `AgentSettings` in `kinds/`.

Its module is imported with the configuration, so its methods import whatever is heavy only when they are called.
"""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from dropline import paths
from dropline.errors import Problems, suggest
from dropline.kinds import Kinded
from dropline.paths import HomePath

if TYPE_CHECKING:
    from dropline.agents.login import Login
    from dropline.agents.protocol import Agent
    from dropline.config import Config

USUAL_MODEL = "worker"


class Command(list[str]):
    """A program and its arguments. Written as one string, it is a shell command."""

    def anchored(self, home: Path) -> "Command":
        """An argument that names a file from the home, as in `[sh, ./agent.sh]`, still names it in a workspace."""
        pairs = ((word, paths.anchored(word, home)) for word in self)
        return Command(path if re.match(r"(~|\.\.?)/", word) and os.path.isfile(path) else word for word, path in pairs)


class AgentSettings(Kinded, frozen=True, kw_only=True):
    HOW_TO_INSTALL: ClassVar[str] = ""  # its program
    WITHOUT_A_MODEL: ClassVar[str] = "remove `model`"

    kind: str = "builtin"
    model: str = ""  # empty for an agent that calls no model through Dropline
    read: tuple[HomePath, ...] = ()

    def build(self, config: "Config", name: str) -> "Agent":
        raise NotImplementedError

    def warm_up(self) -> None:
        """Import what `build` and a run need, so that no worker forked afterwards pays for it."""

    @property
    def command_line(self) -> Sequence[str]:
        """The program that it starts, if it names one, which the sandbox must show."""
        return ()

    @property
    def kind_in_words(self) -> str:
        return self.kind

    @property
    def has_login(self) -> bool:
        """Whether the operator's own subscription goes into the sandbox, in place of a model."""
        return False

    @property
    def login_hosts(self) -> tuple[str, ...]:
        return ()

    def read_login(self, name: str) -> "Login | None":
        """Raises `ConfigError` if the agent is logged out."""
        return None

    def problems(self, config: "Config") -> Problems:
        # That the usual one is missing is said only once an agent is to run: the other commands work without it.
        if self.model not in ("", USUAL_MODEL, *config.models):
            yield ("model",), f'no model "{self.model}". {suggest(self.model, config.models)}'
