"""One entry under `machines` in dropline.yaml."""

import re
from typing import TYPE_CHECKING, Annotated, Literal

from msgspec import Meta, Struct

from dropline.agents.settings import Command
from dropline.clock import Duration
from dropline.errors import Problems, suggest
from dropline.fleet.settings import label_problem
from dropline.paths import HomePath

if TYPE_CHECKING:
    from dropline.config import Config

LOCAL = "local"  # names the home's own machine, so that a task can overrule its repository
# Each kind is chosen by the key of its name, and served by a module that is a `kinds.Kind`.
KINDS = {"ssh": "dropline.machines.ssh", "run": "dropline.machines.run", "fleet": "dropline.fleet.machine"}
NAME = re.compile(r"\w[\w.-]{0,63}", re.ASCII)
_DESTINATION = re.compile(r"ssh://[^\s/]+/?|(?!-)[^\s/:]+|([^\s/:@-][^\s/:@]*@)?[0-9a-fA-F]*(:[0-9a-fA-F]*){2,}")


class MachineSettings(Struct, frozen=True):
    ssh: str = ""
    ssh_config: HomePath | None = None
    run: Command | None = None
    fleet: tuple[str, ...] = ()  # the labels that a worker must have
    workers: Annotated[int, Meta(ge=1)] = 2
    sandbox: Literal["auto", "bubblewrap", "none"] = "auto"
    folder: str = "~/.local/share/dropline"  # this and the next two are paths on the machine
    python: str = ""
    read: tuple[str, ...] = ()
    logins: bool = False
    silence: Duration = Duration(30)

    @property
    def kind(self) -> str:
        return next(kind for kind in KINDS if getattr(self, kind))

    def problems(self, config: "Config") -> Problems:
        name = next(name for name, each in config.machines.items() if each is self)
        if name == LOCAL or not NAME.fullmatch(name):
            yield (), f'name it with letters, digits, dots and dashes, and not "{LOCAL}", which is this machine.'
        if sum(bool(getattr(self, kind)) for kind in KINDS) != 1:
            yield (), f"give exactly one of {', '.join(KINDS)}, as in `ssh: me@laptop`."
        if self.ssh and not _DESTINATION.fullmatch(self.ssh):
            yield ("ssh",), "write a Host from your SSH config, USER@HOST, or ssh://USER@HOST:PORT."
        if problem := label_problem(self.fleet):
            yield ("fleet",), problem
        if self.silence < 1:
            yield ("silence",), "allow at least 1s."
        for key, paths in (("folder", [self.folder]), ("read", self.read)):
            if not all(path.startswith(("/", "~/")) for path in paths):
                yield (key,), "a path on the machine starts with / or ~/."


def unknown(name: str, config: "Config") -> str:
    """What to say if there is no such machine."""
    if name in (LOCAL, *config.machines):
        return ""
    hint = f"{suggest(name, [*config.machines, LOCAL])} " if config.machines else ""
    return f'no machine "{name}". {hint}`dropline machine add NAME USER@HOST` adds one.'
