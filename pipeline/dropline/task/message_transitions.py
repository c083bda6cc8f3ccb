"""The steps of a channel's message or a draft before it is a ticket, and what messages do to a ticket."""

from collections.abc import Sequence
from dataclasses import replace

from dropline.home import APPROVED, ARCHIVE, DONE, GATED, HELD, INBOX, ROUTED, WORKING
from dropline.task.change import (
    Change,
    Task,
    first_line,
    hold,
    move,
    stay,
    without_approval,
    without_reply_due,
)
from dropline.task.record import (
    AUTO_APPROVER,
    Admission,
    Admitted,
    End,
    Grant,
    Input,
    Origin,
    Record,
    Route,
    Verdict,
    Wait,
    thread_id,
)
from dropline.task.states import EndReason, WaitReason
from dropline.task.transitions import AUTHORISE_IT, next_round
from dropline.util import clock

NEW = Route("new")

_UNDER_WAY = (INBOX, GATED, ROUTED, WORKING)
_JUDGE_IT = "Move this file to 1-inbox to have it worked on, or to archive/ to dismiss it."


# Drafts and imports: Dropline writes the file.


def hold_draft(
    task: Task,
    why: WaitReason,
    reason: str,
    *,
    task_id: str,
    asked_by: str,
    inherits: Grant,
    after: tuple[str, ...] = (),
    replaces: str = "",
) -> Change:
    record = replace(task.record, id=task_id, asked_by=asked_by, inherits=inherits, after=after, replaces=replaces)
    return hold(task, why, reason, "Move this file to 1-inbox to have it worked on, or delete it.", record)


def import_message(task: Task, task_id: str, person: str) -> Change:
    """The operator asks for it by name, which authorises it as moving it to 1-inbox would."""
    record = replace(task.record, id=task_id, sent_by=person, asked_by=person, admission=Admission("explicit"))
    return stay(task, f"imported by {person}", record)


def released(task: Task, *, drop_steerers: bool) -> Task:
    """The operator has sent it in, so it no longer rests on a rule that it fails. The next step saves that."""
    record = replace(task.record, admission=replace(task.record.admission, released=True))
    if drop_steerers:
        record = record.with_parts(replace(record.conversation, reply_to=record.origin, reply_due=False, steerers=()))
    return replace(task, record=record)


def without_parents(task: Task, kept: Sequence[str]) -> Task:
    """A draft has no `after` to edit, so its release frees it of the others. The next step saves that."""
    return replace(task, record=replace(task.record, after=tuple(kept)))


# 1-inbox: the gate. `record` is the task's, with the id that follows from its event and its sender's name.


def admit(task: Task, record: Record, admission: Admission, not_before: float) -> Change:
    wait = Wait(WaitReason.RATE, not_before=not_before) if not_before else None
    return move(task, GATED, f"{admission.kind}, from {record.asked_by}", replace(record, admission=admission), wait)


def hold_in_doubt(task: Task, record: Record, admission: Admission, doubt: str) -> Change:
    return hold(task, WaitReason.DOUBT, doubt, AUTHORISE_IT, replace(record, admission=admission))


def hold_without_channel(task: Task, source: str) -> Change:
    return hold(task, WaitReason.SOURCE, f'no channel "{source}" is configured', AUTHORISE_IT)


def refuse(task: Task, reason: str, record: Record | None = None, *, note: str = "") -> Change:
    """`reason` starts with a code, such as `stranger:`."""
    return move(task, ARCHIVE, note or f"refused: {reason}", record or task.record, End(EndReason.REFUSED, reason))


def keep_as_context(task: Task, reason: str, record: Record) -> Change:
    """It is refused, but a member said it, so recall may show it."""
    return refuse(task, reason, _admitted_as(record, "talk"))


def _admitted_as(record: Record, kind: Admitted) -> Record:
    return replace(record, admission=replace(record.admission, kind=kind))


# 2-gated: triage, for a message that asked for nothing. A scenario's draft is judged in 0-held.


def make_candidate(task: Task) -> Change:
    return stay(task, "no ticket follows its thread, so it is a candidate", _admitted_as(task.record, "candidate"))


def accept(task: Task, verdict: Verdict) -> Change:
    return move(task, GATED, str(verdict), _judged(task.record, verdict))


def dismiss_as_noise(task: Task, verdict: Verdict) -> Change:
    return move(task, ARCHIVE, str(verdict), _judged(task.record, verdict), End(EndReason.NOISE, str(verdict)))


def hold_with_verdict(task: Task, verdict: Verdict) -> Change:
    ruling = f"observe would {verdict}" if verdict.ruling == "accept" else str(verdict)
    cause = f"{ruling}\nEvidence: {verdict.quote}"
    return hold(task, WaitReason.TRIAGE, cause, _JUDGE_IT, _judged(task.record, verdict))


def hold_without_verdict(task: Task, cause: str) -> Change:
    return hold(task, WaitReason.TRIAGE, f"no verdict: {cause}", _JUDGE_IT, _one_more_failure(task.record))


def retry_triage(task: Task, cause: str, *, now: float, delay: float) -> Change:
    record = _one_more_failure(task.record)
    note = f"no verdict: {first_line(cause)}; trying again in {clock.span(delay)}"
    if task.place.folder is HELD and isinstance(record.status, Wait):  # it stays a draft meanwhile
        return stay(task, note, replace(record, status=replace(record.status, not_before=now + delay)))
    return move(task, GATED, note, record, Wait(WaitReason.RETRY, first_line(cause), now + delay))


def _judged(record: Record, verdict: Verdict) -> Record:
    return replace(record, admission=replace(record.admission, kind="candidate", verdict=verdict))


def _one_more_failure(record: Record) -> Record:
    return replace(record, admission=replace(record.admission, triage_failures=record.admission.triage_failures + 1))


# 2-gated: the router. A message that is new work goes on with `transitions.open_ticket`.


def ask_router(task: Task, deadline: float) -> Change:
    wait = Wait(WaitReason.ROUTER, not_before=deadline)
    return stay(task, "asking the router", replace(task.record, status=wait))


def note_route(task: Task, route: Route, note: str) -> Change:
    return stay(task, note, replace(task.record, admission=replace(task.record.admission, route=route)))


def supersede(task: Task, by: str) -> Change | None:
    """A request that was held in doubt has been made again."""
    if task.place.folder is not HELD or task.record.wait_reason is not WaitReason.DOUBT:
        return None
    reason = f"it was asked again, as {by}"
    return move(task, ARCHIVE, reason, task.record, End(EndReason.REPLACED, reason))


def ignore(task: Task) -> Change:
    status = End(EndReason.IGNORED, "the router saw no work in it")
    return move(task, ARCHIVE, "ignored by the router", task.record, status)


def finish_delivery(task: Task, tickets: Sequence[str]) -> Change:
    reason = f"to {', '.join(tickets)}"
    return move(task, ARCHIVE, f"delivered {reason}", task.record, End(EndReason.DELIVERED, reason))


def finish_command(task: Task, verb: str, reply: str) -> Change:
    return move(task, ARCHIVE, f"/{verb}: {reply}", task.record, End(EndReason.COMMAND, reply))


# A message reaches a ticket.


def add_context(ticket: Task, message: Task) -> Change:
    """Members talk among themselves. That starts nothing, but a person must now read the work."""
    record = _with_message(ticket.record, message, is_follow_up=False)
    note = f"context from {message.record.asked_by}, message {message.id}"
    approval = record.delivery.approval
    if ticket.place.folder is APPROVED and approval and approval.by == AUTO_APPROVER:
        return move(ticket, DONE, f"{note}; that cancels the auto-approval", without_approval(record))
    return stay(ticket, note, record)


def add_follow_up(ticket: Task, message: Task, *, may_resume: bool, from_bot: bool) -> Change:
    """It starts another round, unless one is coming anyway or the ticket waits for the operator."""
    origin = message.record.origin
    assert origin
    record = _with_message(ticket.record, message, is_follow_up=True)
    conversation = record.conversation
    steerers = conversation.steerers
    if not any(_is_same_speaker(each, origin) for each in steerers):
        steerers = (*steerers, origin)
    credits = tuple(dict.fromkeys(filter(None, [*conversation.credits, origin.credit])))
    record = record.with_parts(
        replace(
            conversation,
            reply_to=origin,
            reply_due=True,
            silent=False,
            check_rounds=0,
            credits=credits,
            steerers=steerers,
        )
    )
    note = f"follow-up from {message.record.asked_by}, message {message.id}"
    if not may_resume:
        return stay(ticket, note, record)
    # A reply slot is for a person's answer to something, and not for work that has yet to start.
    if record.rounds.number and not from_bot:
        record = record.with_parts(replace(record.rounds, is_reply=True))
    if ticket.place.folder in _UNDER_WAY:
        return stay(ticket, note, record)
    return move(ticket, ROUTED, note, next_round(record))


def _is_same_speaker(one: Origin, other: Origin) -> bool:
    return (one.source, one.thread, one.sender) == (other.source, other.thread, other.sender)


def _with_message(record: Record, message: Task, *, is_follow_up: bool) -> Record:
    sent, conversation = message.record, record.conversation
    said = Input(
        "person" if is_follow_up else "context", sent.asked_by, message.words, sent.created, sent.id, sent.thread
    )
    audiences = list(conversation.audiences)
    if sent.origin and sent.origin.audience:
        audiences.append((sent.origin.source, sent.origin.audience))
    threads = tuple(dict.fromkeys([*conversation.threads, sent.thread]))
    conversation = replace(conversation, audiences=tuple(dict.fromkeys(audiences)), threads=threads)
    return replace(record, steered=True).with_inputs(said).with_parts(conversation)


def answer_failed_check(ticket: Task, said: Input, origin: Origin, most_rounds: int) -> Change:
    """A check of its pull request has failed."""
    conversation, note = ticket.record.conversation, first_line(said.text)
    counted = replace(conversation, reply_to=origin, reply_due=True, check_rounds=conversation.check_rounds + 1)
    record = ticket.record.with_inputs(said).with_parts(counted)
    if conversation.check_rounds >= most_rounds:
        cause = f"its checks still fail, and `check_rounds` ({most_rounds}) is used up. {note}"
        return hold(ticket, WaitReason.CHECKS, cause, "Add notes, and move this file to 1-inbox to try again.", record)
    return move(ticket, ROUTED, note, next_round(record))


def with_pull(record: Record, pull: Origin) -> Record:
    """Another pull request takes the place of its own."""
    threads = tuple(dict.fromkeys([*record.conversation.threads, thread_id(pull.source, pull.thread)]))
    return record.with_parts(replace(record.conversation, threads=threads), replace(record.code, pull=pull))


def hold_for_lost_pull(ticket: Task, cause: str) -> Change:
    advice = "Restore its branch on the forge, and it gets a new pull request. Then move this file to 7-pushed."
    return hold(ticket, WaitReason.CONFLICT, cause, advice)


# An agent hands a follow-up back, as outside its task.


def route_again(message: Task, ticket_id: str) -> Change:
    admission = replace(message.record.admission, kind="explicit", route=NEW)
    return move(message, GATED, f"handed back by {ticket_id}", replace(message.record, admission=admission))


def finish_handback(ticket: Task, messages: Sequence[str]) -> Change:
    """`messages` become tickets of their own. A ticket that has nothing to show for itself goes to a person."""
    record = without_reply_due(ticket.record) if messages else ticket.record
    if messages and record.revision:
        return move(ticket, record.resting_folder, f"{', '.join(messages)} will be a ticket of its own", record)
    advice = "Reword or split the request, then move this file to 1-inbox."
    return hold(ticket, WaitReason.HANDBACK, record.reason, advice, record)


# What a ticket has told its thread, noted in the step that tells it.


def as_assigned(change: Change, is_assigned: bool) -> Change:
    """Having taken an issue in public, it must tell the thread of a question or a failure."""
    conversation = change.record.conversation
    conversation = replace(conversation, assigned=is_assigned, reply_due=conversation.reply_due or is_assigned)
    return replace(change, record=change.record.with_parts(conversation))


def as_announced(change: Change) -> Change:
    conversation = replace(change.record.conversation, announced=change.record.revision, reply_due=False)
    return replace(change, record=change.record.with_parts(conversation))


def as_answered(change: Change) -> Change:
    return replace(change, record=without_reply_due(change.record))
