"""What a round, the hub, Temporal and a worker say to each other before the link's own protocol begins."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path

from msgspec import Struct

from dropline.config.features import Address
from dropline.fleet.credentials import Login
from dropline.machines import protocol

_WORKER_CODE = ("calls.py", "temporal.py", "tls.py", "worker.py")  # what a worker runs around the far side
ACTIVITY = "serve"
# The home's answer to a `WorkerHello`. After GO it sends chunks, each behind its length, and last an empty one.
GO, DISMISSED, REFUSED = b"+", b".", b"-"
LENGTH_BYTES = 4
FINISHED = b"."  # from a round to the hub. One that hangs up without it was stopped.


class Setup(Struct, frozen=True):
    """A hub serves one of these for its life."""

    home: str  # its id
    login: Login
    listen: Address
    advertise: Address
    key: str
    version: str


class Order(Struct, frozen=True):
    """From a round to the hub, in one line."""

    setup: Setup
    labels: tuple[str, ...]
    workspace_name: str
    sandbox: str
    silence: float
    parent: int  # the process that may order again

    @property
    def is_errand(self) -> bool:
        """A probe, or the check of a merge. Neither may wait behind rounds, and as at home neither takes a slot."""
        return not self.workspace_name or "." in self.workspace_name


class Progress(Struct, frozen=True):
    """From the hub, in one line. With neither field, the round still waits for its turn."""

    worker: str = ""
    problem: str = ""


@dataclass(frozen=True)
class Call:
    """The activity's input, and so all that Temporal learns. None of it opens a link without a pass."""

    booking: str
    queue: str
    host: str
    port: int
    version: str
    sandbox: str
    silence: float


class WorkerHello(Struct, frozen=True):
    """A worker's first line."""

    booking: str
    attempt: int
    worker: str


def version() -> str:
    """A digest of the code that a worker and its far sides run."""
    code = b"".join(Path(__file__).with_name(name).read_bytes() for name in _WORKER_CODE)
    return hashlib.sha256(protocol.version().encode() + code).hexdigest()[:12]


def queue_of(fleet: str, labels: Iterable[str], *, is_errand: bool) -> str:
    return f"dropline/{fleet}/{'errands' if is_errand else 'rounds'}/{'+'.join(sorted(set(labels)))}"


def served_by(labels: Iterable[str]) -> list[tuple[str, ...]]:
    """Each set of labels that a machine could ask for, and this worker has."""
    own = sorted(set(labels))
    return [some for size in range(1, len(own) + 1) for some in combinations(own, size)]
