"""What the line knows about a task. A file's own keys count only where they match this."""

import secrets

from msgspec import Struct

from dropline.agents.protocol import Outcome
from dropline.folders import ARCHIVE, Folder
from dropline.home import Place
from dropline.inputs import Input

FORMAT = 1
OPERATOR = "operator"

_LETTERS = "abcdefghjkmnpqrstuvwxyz"  # none that is mistaken for a digit


def new_id() -> str:
    """Starts with a letter, so that no reader takes it for a number."""
    number, digits = secrets.randbits(64), ""
    for alphabet in (_LETTERS, *[_LETTERS + "23456789"] * 7):
        number, index = divmod(number, len(alphabet))
        digits += alphabet[index]
    return digits


class Origin(Struct, frozen=True, omit_defaults=True):
    """A channel's keys, as they were when the file was first seen."""

    source: str
    event: str = ""
    thread: str = ""
    sender: str = ""
    addressed: bool = False
    url: str = ""


class Grant(Struct, frozen=True):
    """Written once. Anything more needs a new ticket."""

    asked_by: str
    rule: str
    policy: str
    repo: str
    repo_scope: tuple[str, ...]
    scope: tuple[str, ...] | None  # the task's own, which narrows the repository's

    def __str__(self) -> str:
        paths = ", ".join(self.scope or self.repo_scope)
        return f"{self.asked_by} may change {self.repo} ({paths}) by rule {self.rule}, policy {self.policy}"


class Round(Struct, frozen=True, omit_defaults=True):
    """A round that has not ended."""

    attempts: int = 0
    repairs: int = 0
    heard: int = 0  # how many of the record's inputs the agent had been given when it made its claim
    claim: Outcome | None = None  # the agent has finished, and only the checks remain


class Record(Struct, frozen=True, omit_defaults=True):
    id: str
    format: int
    created: float
    version: int = 0  # counts the changes; 0 until the first is saved
    place: Place | None = None  # None for a file that is new, or gone
    moved: float = 0

    origin: Origin | None = None
    asked_by: str = ""
    request: str = ""  # a digest of the words last worked from
    sent_by: str = ""  # the person who sent it to 1-inbox, until the gate has seen that
    grant: Grant | None = None
    replaces: str = ""
    copy_of: str = ""

    waiting: str = ""
    reason: str = ""
    outcome: str = ""
    not_before: float = 0
    trouble: str = ""  # the same for a reader: the whole cause, and what to do

    inputs: tuple[Input, ...] = ()
    heard: int = 0  # how many of them earlier rounds have dealt with
    round: int = 0
    open_round: Round | None = None
    worker: str = ""  # names the one process that may end the running attempt
    ran: str = ""
    cost: str = ""
    tokens: str = ""

    base: str = ""
    merge: str = ""  # a newer base, which the next round must reconcile its work with
    commit: str = ""  # the newest commit that passed the checks
    review: str = ""  # the report on that commit
    verified: bool = False
    shown: str = ""  # the commit that last arrived in 5-done, and so the only one that a person can approve
    approved: str = ""
    approved_by: str = ""
    push_attempts: int = 0
    pushing: str = ""  # noted before a push, so that a crash cannot cause a second one
    returns: int = 0  # how often the merge queue has sent it back since a person last acted
    pushed: str = ""
    branch: str = ""

    @property
    def folder(self) -> Folder | None:
        return self.place.folder if self.place else None

    @property
    def report(self) -> str:
        return "\n".join(filter(None, [self.trouble, self.review]))

    @property
    def ended(self) -> bool:
        return self.folder in (None, ARCHIVE)
