"""state/outbox/ holds what is still to be said, and state/sent/ what became of each message.

A message enters the outbox in the same step as the move that causes it, so neither happens without the other.
"""

import time
from dataclasses import replace
from pathlib import Path
from typing import Literal

import msgspec

from dropline.home import APPROVED, Home
from dropline.store import records
from dropline.store.tasks import holds
from dropline.task.change import Change
from dropline.task.record import Origin
from dropline.util import fs
from dropline.util.text import one_line

Kind = Literal[
    "acknowledgement", "result", "answer", "question", "failure", "reply", "claim", "release", "close", "text"
]


class Outgoing(msgspec.Struct, frozen=True, omit_defaults=True):
    """Code writes `opening` and `closing`. `words` are someone else's: they may be cut short, and never reworded.

    A `text` is an approved draft. Its `words` are all of it, and go out whole or not at all.
    """

    key: str  # unique, and the marker by which a channel recognises the message
    about: str  # a task's id
    kind: Kind
    to: Origin  # the message that this answers
    at: float
    opening: str = ""
    words: str = ""
    closing: str = ""
    commit: str = ""


class Receipt(msgspec.Struct, frozen=True, omit_defaults=True):
    state: Literal["waiting", "attempted", "sent", "uncertain", "failed"]
    message: Outgoing
    at: float  # of the last attempt
    again_at: float = 0
    failures: int = 0
    fault: str = ""

    @property
    def leaves_report(self) -> bool:
        return self.state != "sent" and self.message.kind != "text"  # a text's own ticket reports its failure

    def __str__(self) -> str:
        to = self.message.to
        what = f"the {self.message.kind} of {self.message.about} to {to.source} {one_line(to.thread, 80)}".strip()
        dismiss = f" Then delete state/outbox/{self.message.key}.trouble." if self.leaves_report else ""
        return {
            "sent": f"sent {what}",
            "uncertain": f"{what} may or may not have arrived, and is not repeated. Look there.{dismiss}",
            "failed": f"{what} cannot be sent: {self.fault} Pass it on yourself.{dismiss}",
        }.get(self.state, f"{what} will be tried again: {self.fault}")


def say(change: Change, kind: Kind, to: Origin, *, words: str = "", cause: str = "", **parts: str) -> Change:
    """Add a message to a change. Two with the same `cause`, such as one command, are one message."""
    record = change.record
    key = f"{record.id}-{cause or record.version + 1}-{kind}"
    message = Outgoing(key, record.id, kind, to, time.time(), words=words, **parts)
    return replace(change, files={**change.files, f"outbox/{key}.json": msgspec.json.encode(message)})


class Outbox:
    def __init__(self, home: Home) -> None:
        self.home = home
        self.folder = home.state / "outbox"
        self.sent = home.state / "sent"

    def waiting(self) -> tuple[list[Outgoing], list[Path]]:
        """The messages, oldest first, and the files that cannot be read as one."""
        messages, damaged = [], []
        for path in self.folder.glob("*.json"):
            try:
                messages.append(msgspec.json.decode(path.read_bytes(), type=Outgoing))
            except FileNotFoundError:
                continue
            except (msgspec.MsgspecError, UnicodeDecodeError):
                damaged.append(path)
        return sorted(messages, key=lambda message: message.at), damaged

    def holds(self, key: str) -> bool:
        return (self.folder / f"{key}.json").exists()

    def is_withdrawn(self, message: Outgoing) -> bool:
        """A text goes only while its file lies in 6-approved, however long its server has been down."""
        if message.kind != "text":
            return False
        record = records.load(self.home, message.about)
        is_approved = record is not None and record.folder is APPROVED and record.delivery.pushing == message.key
        return not (record and is_approved and holds(self.home, record.place, record.id))

    def drop(self, message: Outgoing) -> None:
        (self.folder / f"{message.key}.json").unlink(missing_ok=True)

    def problems(self) -> list[str]:
        """For the operator: what is stuck, what could not be sent, and what may not have arrived."""
        stuck = filter(None, map(self.receipt, self.waiting()[0]))
        ended = filter(None, (fs.load_json(path, Receipt) for path in sorted(self.folder.glob("*.trouble"))))
        return [str(receipt) for receipt in (*stuck, *ended) if receipt.fault or receipt.state == "uncertain"]

    def receipt(self, message: Outgoing) -> Receipt | None:
        path = self._path(message)
        # A receipt that cannot be read still shows that there was an attempt.
        return fs.load_json(path, Receipt) or (Receipt("attempted", message, 0) if path.exists() else None)

    def receipts(self, task_id: str) -> list[Receipt]:
        return sorted(fs.load_json_folder(self.sent / task_id, Receipt), key=lambda receipt: receipt.at)

    def note(self, receipt: Receipt) -> None:
        is_first = not (self.sent / receipt.message.about).exists()
        fs.replace(self._path(receipt.message), msgspec.json.encode(receipt))
        if is_first:
            fs.sync([self.sent])

    def remove(self, receipt: Receipt) -> None:
        message = receipt.message
        if receipt.leaves_report:
            fs.replace(self.folder / f"{message.key}.trouble", msgspec.json.encode(receipt))
        self.drop(message)

    def _path(self, message: Outgoing) -> Path:
        return self.sent / message.about / f"{message.key}.json"
