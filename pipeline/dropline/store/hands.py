"""What follows when a person moves, renames or copies a file. docs/moves.md has this as a table."""

from msgspec.structs import replace

from dropline import names
from dropline.folders import APPROVED, ARCHIVE, DONE, ERROR, GATED, HELD, INBOX, PUSHED, ROUTED, WORKING, Folder
from dropline.store.task import Change, Task, first_line, trouble
from dropline.task.document import digest
from dropline.task.record import FORMAT, OPERATOR, Record, new_id

_START_AGAIN = "Move this file to 1-inbox to have it worked on and checked."


def answer(task: Task, copy_of: str = "") -> Change | None:
    """The change that brings the record in line with where the file is. None if there is nothing to do."""
    record, folder = task.record, task.place.folder
    if record.place == task.place:
        is_stale = task.document.report_digest != digest(record.report) and folder is DONE
        return (
            _by(OPERATOR, task.amend("an older version was saved over the file; review restored")) if is_stale else None
        )
    was_conflict = record.place is not None and names.is_sync_conflict(record.place.name)
    if names.is_sync_conflict(task.place.name) and not was_conflict:
        return _set_apart(task, "conflict", "two versions of a file were written at once, and this is one of them")
    if copy_of:
        return _set_apart(task, "copy", f"this is a copy of task {copy_of}", copy_of)
    if not record.version and folder in (HELD, INBOX, ERROR):
        return None  # a draft, or a new task
    if record.folder is folder and (folder is not ARCHIVE or "/" in task.place.name):
        return _by(OPERATOR, task.amend(f"renamed from {record.place}"))
    return moved(task, folder, OPERATOR)


def moved(task: Task, to: Folder, person: str) -> Change:
    """`person` has moved the file to `to`, or asks for that."""
    change = _arrival(task, to, person)
    push_has_failed = task.record.folder is ERROR or task.record.waiting == "remote"
    keeps_approval = change.to in (APPROVED, PUSHED, ARCHIVE) or (push_has_failed and change.to is INBOX)
    if not keeps_approval:
        change.record = replace(change.record, approved="", approved_by="")
    change.record = replace(change.record, open_round=None, push_attempts=0, returns=0, stopped_by="")
    return _by(person, change)


def gone(record: Record, fate: str = "was deleted, or moved out of the home") -> Record:
    """If the file comes back, that is a move like any other."""
    return replace(record, place=None, outcome="deleted", reason=f"{record.place} {fate}", open_round=None)


def _arrival(task: Task, to: Folder, person: str) -> Change:
    record = task.record
    if to in (INBOX, GATED, ROUTED, WORKING):
        note = "sent in" if to is INBOX else f"moved to {to}, and everything enters by 1-inbox"
        return task.move(INBOX, note, sent_by=person if record.version else "")
    if to is HELD:
        still = f"; its pull request is still open: {record.pull.url}" if record.pull else ""
        return task.hold("stopped", f"stopped by {person}{still}", "Move this file to 1-inbox to go on.")
    if to is ERROR:
        return task.fail(f"marked as failed by {person}", "Move this file to 1-inbox to try again.")
    if to is ARCHIVE:
        outcome = "closed" if record.pushed else "rejected"
        reason = first_line(task.notes) or f"{outcome} by {person}"
        return task.move(ARCHIVE, f"{outcome}: {reason}" if task.notes else outcome, outcome=outcome, reason=reason)
    if not record.commit:
        lost = " (its record under state/ is missing or damaged)" if task.document.id and not record.version else ""
        return task.hold("unchecked", f"found in {to} with no checked commit{lost}", _START_AGAIN)
    if to is DONE:
        return task.move(DONE, "put back for review")
    if to is APPROVED:
        return _approval(task, person)
    if record.pushed != record.commit:
        return task.hold("unpushed", f"found in {to}, but it has not been pushed", "Move it to 6-approved to push it.")
    return task.move(PUSHED, "put back among the pushed")


def _approval(task: Task, person: str) -> Change:
    record = task.record
    if record.commit not in (record.shown, record.approved, record.pushed):
        return task.move(DONE, "moved to 6-approved before its newest commit was up for review; approve it from here")
    if task.document.header.first("commit") != record.commit:
        reason = f"the file did not name the checked commit, {record.commit}"
        return task.hold(
            "changed", reason, "The review below is of that commit. Move this file to 6-approved to push it."
        )
    if record.text and digest(task.document.report) != task.document.report_digest:
        advice = "Your changes are under Notes. Move this file to 1-inbox to have them taken up in a new draft."
        return task.hold("changed", "the draft was edited, and only the text that was drafted can be sent", advice)
    return task.move(APPROVED, f"approved {record.commit}", approved=record.commit, approved_by=person)


def _set_apart(task: Task, waiting: str, reason: str, copy_of: str = "") -> Change:
    """A copy gets an id of its own and none of the original's standing, so it can neither run nor be pushed."""
    advice = "Take what you need from it and delete it, or move it to 1-inbox to run it as a new task."
    old = task.record
    record = Record(new_id(), FORMAT, old.created, origin=old.origin, asked_by=old.asked_by, reason=reason)
    record = replace(
        record, copy_of=copy_of or task.document.id, inherits=old.inherits or (old.grant if old.origin else None)
    )
    if task.place.folder is ARCHIVE:
        return Change(task, ARCHIVE, reason, replace(record, outcome=waiting), by=OPERATOR)
    record = replace(record, waiting=waiting, trouble=trouble(f"Waiting: {waiting}", reason, advice))
    return Change(task, HELD, reason, record, by=OPERATOR)


def _by(person: str, change: Change) -> Change:
    change.by = person
    return change
