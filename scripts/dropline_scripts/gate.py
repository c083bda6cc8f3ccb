"""Admit triggers by rule, without a model.

Moves: 1-inbox to 2-gated, or to the archive with a reason code; to 6-approved when only a failed push is tried again.
A proposed lesson that a person has sent in is added to its repository's lessons, and goes to the archive.
After a crash: an unmoved file is judged again.
"""

import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

from dropline.channels import intake
from dropline.config.core import ChannelSettings, person_of
from dropline.home import GATED, INBOX, Place
from dropline.scheduler.runner import Decision, Script
from dropline.store import dependencies, lessons, own_ids, records
from dropline.store.history import Threads, entry_for
from dropline.store.outbox import say
from dropline.store.store import Store
from dropline.task import message_transitions, plan_transitions, restore_transitions, transitions
from dropline.task.change import Change, Task
from dropline.task.document import digest
from dropline.task.record import Admission, Input, Origin, Record, thread_id
from dropline.task.request import options_of
from dropline.task.states import WaitReason
from dropline.util import fs
from dropline_triage import admission, grants
from dropline_triage.admission import Admitted

_RECENT = 20  # how far back in a thread a message may still be waiting to become a ticket


class Gate(Script):
    name = "gate"
    folders = (INBOX,)
    batch = 256
    resident = True

    def __init__(self, store: Store) -> None:
        super().__init__(store)
        self.threads = Threads(store.home)
        self._in_batch: dict[str, Record] = {}  # judged, and not yet saved

    def urgent(self, arrival: Place, backlog: Iterable[Place]) -> Sequence[Place]:
        return intake.command_with_thread(self.store.home, arrival, backlog)

    def consider_all(self, tasks: object) -> None:
        self._in_batch.clear()

    def consider(self, task: Task) -> Decision:
        origin = task.record.origin
        if task.record.is_lesson:
            return lessons.take_in(self.store, task)
        if task.record.restored and restore_transitions.is_bare_message(task.record):
            return restore_transitions.release_message(task)
        if not origin or task.record.sent_by:
            return self._from_operator(task)
        if not self.store.config.channels:
            return message_transitions.hold_without_channel(task, origin.source)
        return self._from_channel(task, origin)

    def _from_channel(self, task: Task, origin: Origin) -> Change:
        channel, words = self.store.config.channels.get(origin.source), task.words
        refusal = admission.screen(origin, channel, words)
        ids = origin.refused_ids() if refusal else origin.task_ids()
        record, is_repeat = self._identified(task.record, origin, ids)
        if is_repeat:
            return message_transitions.refuse(task, f"duplicate: its event came before, as {record.id}")
        if refusal:
            self._in_batch[record.id] = record
            return message_transitions.refuse(task, str(refusal), record)
        assert channel
        person = person_of(self.store.config, origin.source, origin.sender)
        if person:
            record = replace(record, asked_by=f"{person} ({record.asked_by})")
        ruling = admission.admit(origin, channel, words, self._thread_of(record))
        if isinstance(ruling, Admitted):
            change = self._admit(task, record, ruling, origin, channel)
        elif ruling.is_context:
            change = message_transitions.keep_as_context(task, str(ruling), record)
        else:
            change = message_transitions.refuse(task, str(ruling), record)
        if change.record.admission.kind:
            self.threads.add(record.thread, entry_for(change.record, words))
        self._in_batch[record.id] = replace(change.record, place=Place(change.to, task.place.name))
        return change

    def _admit(self, task: Task, record: Record, ruling: Admitted, origin: Origin, channel: ChannelSettings) -> Change:
        admitted = Admission(ruling.kind, by_stranger=ruling.by_stranger or bool(origin.doubt))
        if record.created < self._restored_at():
            return restore_transitions.hold_message(task, record, admitted, origin.doubt)
        not_before = 0 if ruling.kind == "control" else self._pace(origin, channel)
        if origin.doubt:
            change = message_transitions.hold_in_doubt(task, record, admitted, origin.doubt)
            return say(change, "reply", origin, opening=f"Nothing has been started: {origin.doubt}.")
        return message_transitions.admit(task, record, admitted, not_before)

    def _restored_at(self) -> float:
        return fs.load_json(self.store.home.restored, float) or 0

    def _identified(self, record: Record, origin: Origin, ids: Iterable[str]) -> tuple[Record, bool]:
        """An event's id follows from the event, so its record is what shows that it has come before."""
        if not origin.event or record.version:
            return record, False
        for task_id in ids:
            other = self._load(task_id)
            if not other:
                return replace(record, id=task_id), False
            if intake.is_same_event(other, origin):
                return other, True
        return record, False

    def _thread_of(self, record: Record) -> admission.Thread:
        if not self.threads.exists(record.thread):
            return admission.Thread()
        earlier = [self._load(entry.id) for entry in self.threads.messages(record.thread)[-_RECENT:]]
        tickets = self.threads.tickets(record.thread)
        requests = [other for other in earlier if other and other.admission.kind == "explicit"]
        is_waiting = any(other.folder is GATED or other.wait_reason is WaitReason.RESTORED for other in requests)
        is_new = not any(earlier) and not tickets
        return admission.Thread(is_new, has_work=is_waiting or any(not ticket.ended for ticket in tickets))

    def _load(self, task_id: str) -> Record | None:
        return self._in_batch.get(task_id) or records.load(self.store.home, task_id)

    def _pace(self, origin: Origin, channel: ChannelSettings) -> float:
        path, free_at = self.store.home.indexes / "pace" / thread_id(origin.source, origin.sender.lower()), 0.0
        now = time.time()
        with suppress(FileNotFoundError, ValueError):
            free_at, noted_at = map(float, path.read_bytes().split())
            free_at -= max(noted_at - now, 0)  # or a clock that is set back would hold the sender for that long
        goes_at, free_at = admission.paced(free_at, now, channel.per_minute)
        fs.write(path, b"%.3f %.3f" % (free_at, now))
        return goes_at

    def _from_operator(self, task: Task) -> Change:
        """The operator wrote this file, or sent it in again."""
        record, config = task.record, self.store.config
        if record.plan and record.plan.parts:
            sent_in = grants.authorised(task, config)
            return plan_transitions.hold_for_late_notes(task) if task.notes else plan_transitions.resume_plan(sent_in)
        options = options_of(task.document, record, config)
        own_ids.note(self.store.home, task, options.repo)
        request = digest(f"{options.title}\n{options.words}")
        inputs = []
        if record.rounds.number and request != record.request:
            inputs.append(Input("system", "system", self.store.prompts.render("ticket/note_edited"), time.time()))
        if task.notes:
            inputs.append(Input("person", record.sent_by or record.asked_by, task.notes, time.time()))
        if grants.needs_new_ticket(record, options):
            return transitions.admit_as_new_ticket(task, request, inputs)
        sent_in = grants.authorised(task, config)
        if record.origin:
            parents = dependencies.parents_of(record, self._load)
            kept = [parent.id for parent in parents if not dependencies.is_abandoned(parent)]
            sent_in = message_transitions.without_parents(sent_in, kept)
        if record.delivery.is_pending and not inputs:
            return transitions.admit_for_push(sent_in)
        return transitions.admit(sent_in, request, inputs)
