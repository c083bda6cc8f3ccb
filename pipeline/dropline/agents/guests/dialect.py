"""What the kinds of guest agent have in common."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

from dropline.models.usage import Usage

if TYPE_CHECKING:
    from dropline.agents.tether import Access, Tether

Event = dict[str, Any]


@dataclass(frozen=True)
class Start:
    program: Sequence[str]
    prompt: str
    session: str  # the conversation to resume, or empty
    folder: str  # the checkout, as the program sees it
    access: "Access | None"  # None with a login


@dataclass(frozen=True)
class Sign:
    """What one event shows."""

    session: str = ""
    said: str = ""  # a whole message; the last one is the result
    did: str = ""  # a step, for the log
    remark: str = ""  # for the log too, but no proof that the agent has got to work
    error: str = ""
    ended: bool | None = None  # whether the turn is over, if the event tells
    usage: Usage | None = None  # the agent's own count, which is used only with a login
    is_running_total: bool = False  # the count covers the conversation's earlier turns too


class Dialect(Protocol):
    def __init__(self, start: Start, tether: "Tether") -> None:
        """Says the first words to the program."""

    def argv(self) -> list[str]: ...

    def env(self) -> dict[str, str]: ...

    def read(self, event: Event) -> Sign | None:
        """None for an event that is not known."""


class OneWay:
    """For a program that takes its prompt on standard input and then only talks."""

    def __init__(self, start: Start, tether: "Tether") -> None:
        self.start = start
        tether.say(start.prompt)
        tether.hang_up()


def count(counts: object, *names: str) -> int:
    values = [counts.get(name) for name in names] if isinstance(counts, dict) else []
    return sum(value for value in values if isinstance(value, int) and 0 < value < 1e12)
