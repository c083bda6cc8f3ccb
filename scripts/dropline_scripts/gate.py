"""Admit triggers by rule, without a model.

Moves: 1-inbox to 2-gated; to 6-approved when only a failed push is tried again; to 0-held or 8-error with the reason.
After a crash: an unmoved file is judged again.
"""

import time

from msgspec.structs import replace

from dropline.folders import APPROVED, GATED, INBOX
from dropline.inputs import Input
from dropline.running.script import Decision, Script
from dropline.store.task import Change, Task
from dropline.task.document import digest
from dropline.task.record import FORMAT, Record, new_id
from dropline.task.wishes import wishes_of
from dropline_triage import grants


class Gate(Script):
    name = "gate"
    folders = (INBOX,)
    batch = 256

    def consider(self, task: Task) -> Decision:
        if task.record.origin and not task.record.sent_by:
            reason = f'no channel "{task.record.origin.source}" is configured'
            return task.hold("source", reason, "Move this file to 1-inbox to authorise it yourself.")
        return self._for_operator(task)

    def _for_operator(self, task: Task) -> Change:
        """The operator wrote this file, or sent it in again."""
        record, notes = task.record, task.notes
        wishes = wishes_of(task.document, record, self.line.config)
        request = digest(f"{wishes.title}\n{wishes.words}")
        inputs = list(record.inputs)
        if record.round and request != record.request:
            inputs.append(Input("system", "system", self.line.prompts.render("note_edited"), time.time()))
        if notes:
            inputs.append(Input("person", record.sent_by or record.asked_by, notes, time.time()))
        if record.grant and grants.needs_new_ticket(record.grant, wishes):
            change = _as_new_ticket(task, request, inputs)
        elif record.approved and record.approved != record.pushed and len(inputs) == len(record.inputs):
            change = task.move(APPROVED, "it is still approved, so only the push is tried again", sent_by="")
        else:
            note = f"{'sent in' if record.sent_by else 'asked'} by {record.sent_by or record.asked_by}"
            facts = {"request": request, "inputs": tuple(inputs), "sent_by": "", "approved": "", "approved_by": ""}
            change = task.move(GATED, note + (", with notes" if notes else ""), **facts)
        change.notes = ""  # they are in the conversation now
        return change


def _as_new_ticket(task: Task, request: str, inputs: list[Input]) -> Change:
    old = task.record
    new = Record(new_id(), FORMAT, old.created, asked_by=old.sent_by or old.asked_by, request=request, replaces=old.id)
    ended = replace(old, place=None, outcome="replaced", reason=f"its scope or repo changed; it goes on as {new.id}")
    note = f"the scope or repo of {old.id} changed, so this is a new ticket with a new grant"
    return Change(task, GATED, note, replace(new, inputs=tuple(inputs)), also=(ended,))
