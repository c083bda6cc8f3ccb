"""When a ticket speaks. Every change passes through here, so no script can forget a result or tell it twice."""

import copy

from msgspec.structs import replace

from dropline.folders import APPROVED, ARCHIVE, DONE, ERROR, HELD, PUSHED, WORKING
from dropline.store.outbox import say
from dropline.store.task import Change
from dropline.task.record import Origin, Record


def with_messages(change: Change) -> Change:
    record = change.record
    if change.to is record.folder and change.to is change.task.place.folder:
        return change
    if not record.grant:
        if record.origin and record.admitted == "explicit" and change.to is ERROR and not change.by:
            parts = {"opening": "This failed:", "words": record.reason, "closing": sign(record)}
            return say(copy.copy(change), "failure", record.origin, **parts)
        return change
    change = _with_deeds(copy.copy(change))
    if record.outcome == "merged" and change.task.record.outcome != "merged":
        return _with_last_word(change)
    # A person's own move is their business, and says nothing. An invitation gets the approved text or nothing.
    if not record.reply_to or change.by or record.reply_to.signal == "invitation":
        return change
    return _with_words(change, record.reply_to)


def _with_last_word(change: Change) -> Change:
    """Where the conversation has left the channel that it began in, that channel hears how it ended."""
    record = change.record
    origin, pull = record.origin, record.pull
    if not origin or not pull or origin.source == pull.source or record.thread not in record.threads:
        return change
    if record.reply_to and record.reply_to.source == origin.source:
        return change
    return say(change, "result", origin, words=_last_words(record), closing=f"Merged: {pull.url} {sign(record)}")


def _with_deeds(change: Change) -> Change:
    """What must follow outside: an issue is claimed or let go, and a rejected pull request is closed."""
    record, origin = change.record, change.record.origin
    if origin and origin.signal == "claim":
        wants_it = change.to not in (ARCHIVE, ERROR) or bool(record.pushed)
        if (wants_it := wants_it and not record.silent) != record.claimed:
            # Having taken the issue in public, it owes the thread its question or its failure.
            change.record = replace(record, claimed=wants_it, owed=record.owed or wants_it)
            say(change, "claim" if wants_it else "release", origin)
    if record.pull and change.by and change.to is ARCHIVE and not record.ended:
        say(change, "close", record.pull)
        if record.commands == change.task.record.commands:  # a member's /reject has its own reply
            say(change, "reply", record.pull, opening="This was rejected, so it is closed.", closing=sign(record))
    return change


def _with_words(change: Change, to: Origin) -> Change:
    record, source = change.record, change.task.place.folder
    if record.text and change.to in (DONE, APPROVED, PUSHED):  # the draft is its answer, and needs an approval
        return _settled(change) if change.to is PUSHED else change
    is_news = record.commit != record.announced and (record.owed or not record.announced or record.returns > 0)
    if source is WORKING and change.to is DONE and record.commit != record.announced:
        state = "passed its checks" if record.verified else "is unverified"
        closing = f"Commit {record.commit[:12]} {state} and waits for review: /approve or /reject."
        return _result(change, to, closing) if is_news else change
    if source is APPROVED and change.to is PUSHED and (is_news or record.owed):
        where = f"in {record.pull.url}" if record.pull else f"on {record.branch}"
        return _result(change, to, f"Pushed {record.pushed[:12]}, {where}", is_told=not is_news)
    if not record.owed:
        return change
    if source is WORKING and change.to in (DONE, PUSHED, ARCHIVE):
        return _settled(say(change, "answer", to, words=_last_words(record), closing=sign(record)))
    if change.to is HELD and record.waiting == "question":
        return say(change, "question", to, words=_last_words(record), closing=sign(record))
    if change.to in (HELD, ERROR):
        opening = "This failed:" if change.to is ERROR else "This cannot go on without a person:"
        return say(change, "failure", to, opening=opening, words=record.reason, closing=sign(record))
    return change


def _result(change: Change, to: Origin, closing: str, *, is_told: bool = False) -> Change:
    record = change.record
    change.record = replace(record, announced=record.commit)
    words = "" if is_told else _last_words(record)
    return _settled(say(change, "result", to, words=words, closing=f"{closing} {sign(record)}", commit=record.commit))


def _settled(change: Change) -> Change:
    change.record = replace(change.record, owed=False)
    return change


def _last_words(record: Record) -> str:
    return next((said.text for said in reversed(record.inputs) if said.kind == "agent"), "")


def sign(record: Record) -> str:
    return f"(task {record.id})"
