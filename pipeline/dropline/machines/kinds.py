"""From an entry under `machines` to a stream. Each kind is one module, loaded when it is used."""

import importlib
from typing import Protocol, cast

from dropline.config import Config
from dropline.config.core import MACHINE_KINDS
from dropline.home import Home
from dropline.machines.stream import Stream


class Kind(Protocol):
    """It may also have `probe(home, config, name)`, which raises `Away`, where saying hello is not the way to ask."""

    UPGRADE: str  # what to do about another version on the far side; `{name}` is the machine's

    def dial(self, home: Home, config: Config, name: str, claim: str) -> Stream:
        """A stream on which a new far side is starting. `claim` names the ticket, if there is one. Raises `Away`."""


def kind_of(config: Config, name: str) -> Kind:
    return cast(Kind, importlib.import_module(MACHINE_KINDS[config.machines[name].kind]))
