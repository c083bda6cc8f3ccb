"""Work with no repository: the agent drafts a text, a person approves its hash, and `send` sends exactly that."""

import hashlib
import time

from dropline import fs
from dropline.folders import PUSHED
from dropline.home import Home
from dropline.running.script import Later
from dropline.store.outbox import Outbox, say
from dropline.store.task import Change, Task
from dropline.task.record import Record
from dropline.text import fenced, one_line

_LOOK_SECONDS = 0.5


def hash_of(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def destination(record: Record) -> str:
    """Code chooses it, from the message that began the ticket. Nothing that the agent writes can change it."""
    if not (origin := record.origin) or record.inherits:
        return f"the file replies/{record.id}.md"
    return one_line(f"{', '.join(origin.recipients) or origin.thread or origin.sender} on {origin.source}", 2000)


def describe(record: Record, text: str) -> str:
    spent = f" Tokens: {record.tokens}." if record.tokens else ""
    parts = [
        f"## Draft of round {record.round}\n",
        "Move this file to 6-approved to send exactly this text, or to archive/ to reject it.\n"
        "To have it changed, write notes and move the file to 1-inbox.\n",
        "### It goes to\n",
        fenced(destination(record)),
        "### The text\n",
        fenced(text),
        f"### Cost\n\nRan {record.ran}. Cost: {record.cost}.{spent}\n",
    ]
    return "\n".join(parts)


def delivery(home: Home, task: Task) -> Change | Later:
    """For `push`: the next step for an approved text. `pushing` names its message in the outbox."""
    record, outbox = task.record, Outbox(home)
    sent = task.move(PUSHED, f"the text went to {record.destination}", pushed=record.approved, pushing="")
    if not record.origin or record.inherits:
        fs.replace(home.root / "replies" / f"{record.id}.md", f"{record.text}\n".encode())
        return sent
    is_queued = outbox.holds(record.pushing)  # before the receipts, since `send` writes one and then unqueues
    receipts = [each for each in outbox.receipts(record.id) if each.message.commit == record.approved]
    if any(each.state == "sent" for each in receipts):
        return sent
    last = next((each for each in receipts if each.message.key == record.pushing), None)
    if last and last.state == "uncertain":
        advice = "Look whether it did. Moving this file to 6-approved sends it again."
        why = f"the text may or may not have reached {record.destination}"
        return task.hold("uncertain", why, advice, pushing="", approved="", approved_by="")
    if last and last.state == "failed":
        return task.fail(last.fault, "Mend that, then move this file to 6-approved.", pushing="")
    if is_queued:
        return Later(max(last.again_at if last else 0, time.time()) + _LOOK_SECONDS)
    cause = str(record.version + 1)
    change = task.amend(f"sending the text to {record.destination}", pushing=f"{record.id}-{cause}-text")
    return say(change, "text", record.origin, words=record.text, cause=cause, commit=record.approved)
