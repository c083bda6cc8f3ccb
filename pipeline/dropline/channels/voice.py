"""When a ticket speaks. Every change passes through here, so no script can forget a result or tell it twice."""

import copy

from msgspec.structs import replace

from dropline.channels.outbox import say
from dropline.folders import APPROVED, ARCHIVE, DONE, ERROR, HELD, PUSHED, WORKING
from dropline.store.task import Change
from dropline.task.record import Origin, Record


def with_messages(change: Change) -> Change:
    """A person's own move is their business, and says nothing."""
    record, source = change.record, change.task.place.folder
    if change.by or change.to is source or not (to := record.reply_to) or not record.grant:
        return change
    change = copy.copy(change)
    if source is WORKING and change.to is DONE and record.commit != record.announced:
        return _result(change, to) if record.owed or not record.announced or record.returns else change
    if not record.owed:
        return change
    if source is WORKING and change.to in (DONE, PUSHED, ARCHIVE):
        return _settled(say(change, "answer", to, words=_last_words(record), closing=_sign(record)))
    if source is APPROVED and change.to is PUSHED:
        opening = f"Pushed {record.pushed[:12]} to {record.branch}."
        return _settled(say(change, "result", to, opening=opening, closing=_sign(record), commit=record.pushed))
    if change.to is HELD and record.waiting == "question":
        return say(change, "question", to, words=_last_words(record), closing=_sign(record))
    if change.to in (HELD, ERROR):
        opening = "This failed:" if change.to is ERROR else "This cannot go on without a person:"
        return say(change, "failure", to, opening=opening, words=record.reason, closing=_sign(record))
    return change


def _result(change: Change, to: Origin) -> Change:
    record = change.record
    state = "passed its checks" if record.verified else "is unverified"
    closing = f"Commit {record.commit[:12]} {state} and waits for review: /approve or /reject. {_sign(record)}"
    change.record = replace(record, announced=record.commit)
    return _settled(say(change, "result", to, words=_last_words(record), closing=closing, commit=record.commit))


def _settled(change: Change) -> Change:
    change.record = replace(change.record, owed=False)
    return change


def _last_words(record: Record) -> str:
    return next((said.text for said in reversed(record.inputs) if said.kind == "agent"), "")


def _sign(record: Record) -> str:
    return f"(task {record.id})"
