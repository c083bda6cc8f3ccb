"""One thing said in a ticket's conversation, with its true origin."""

import time
from typing import Literal

from msgspec import Struct

Kind = Literal[
    "person",  # the operator's notes, or a member's follow-up: it steers the work
    "context",  # members talking among themselves: worth knowing, asks for nothing
    "system",  # Dropline's own note, such as a failed check
    "agent",  # what an earlier run answered
]


class Input(Struct, frozen=True, omit_defaults=True):
    kind: Kind
    author: str
    text: str
    at: float
    message: str = ""  # the id of the channel message that it came in
    thread: str = ""
    in_report: bool = False  # the file's report shows it, until something else is said

    @classmethod
    def from_system(cls, text: str) -> "Input":
        return cls("system", "system", text, time.time())
