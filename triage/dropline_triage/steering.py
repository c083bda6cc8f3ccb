"""What a member's message does to a ticket that follows its thread."""

from msgspec.structs import replace

from dropline.config.core import ChannelSettings
from dropline.folders import APPROVED, ARCHIVE, DONE, ERROR, GATED, HELD, INBOX, PUSHED, ROUTED, WORKING
from dropline.recall import privacy
from dropline.store.outbox import say
from dropline.store.task import Change, Task, first_line
from dropline.task import speech
from dropline.task.inputs import Input
from dropline.task.record import Origin, Record
from dropline.work.endings import AUTO_APPROVER

_UNDER_WAY = (INBOX, GATED, ROUTED, WORKING)
_MAY_REOPEN = ("pushed", "answered", "nothing")


def may_steer(channel: ChannelSettings, ticket: Record) -> bool:
    """A channel gives its members no say in any repository but its own."""
    return ticket.grant is not None and channel.repo == (ticket.channel_repo or ticket.grant.repo)


def can_reopen(ticket: Record) -> bool:
    return not ticket.ended or (ticket.folder is ARCHIVE and ticket.outcome in _MAY_REOPEN)


def is_follow_up(message: Task, ticket: Record, channel: ChannelSettings) -> bool:
    """It addresses the agent, or answers its question. All else is kept as context, and costs nothing."""
    if message.record.admitted == "explicit":
        return True
    origin, asked_in = message.record.origin, ticket.reply_to
    if ticket.folder is not HELD or ticket.waiting != "question" or not origin or channel.is_bot(origin.sender):
        return False
    was_asked_here = ticket.owed and asked_in is not None and _same_thread(asked_in, origin)
    is_for_another = bool(speech.mentions(message.words)) and not speech.addresses(message.words, channel.account)
    is_in_time = message.record.created >= ticket.moved - 0.05
    return was_asked_here and is_in_time and not is_for_another and not speech.is_thanks(message.words)


def _same_thread(one: Origin, other: Origin) -> bool:
    return (one.source, one.thread) == (other.source, other.thread)


def deliver(message: Task, ticket: Task, channel: ChannelSettings) -> Change | None:
    """None if the ticket has it already."""
    record, origin, folder = ticket.record, message.record.origin, ticket.place.folder
    assert origin
    if any(said.message == message.id for said in record.inputs):
        return None
    if origin.signal == "check":
        return _after_red_check(message, ticket, channel)
    steers = is_follow_up(message, record, channel)
    sender, thread = message.record.asked_by, message.record.thread
    said = Input("person" if steers else "context", sender, message.words, message.record.created, message.id, thread)
    facts: dict[str, object] = {"inputs": (*record.inputs, said), "steered": True}
    facts["audiences"] = tuple(dict.fromkeys([*record.audiences, *privacy.marks_of(origin)]))
    facts["threads"] = tuple(dict.fromkeys([*record.threads, thread]))
    note = f"{'follow-up' if steers else 'context'} from {sender}, message {message.id}"
    if not steers:
        if folder is APPROVED and record.approved_by == AUTO_APPROVER:
            return ticket.move(DONE, f"{note}; that cancels the auto-approval", approved="", approved_by="", **facts)
        return ticket.amend(note, **facts)
    facts |= {"reply_to": origin, "owed": True, "silent": False, "check_rounds": 0, "credits": credited(record, origin)}
    if not any(_same_thread(each, origin) and each.sender == origin.sender for each in record.steerers):
        facts["steerers"] = (*record.steerers, origin)
    if folder is HELD and not is_resumable(record):
        opening = f"Noted, but task {record.id} waits for the operator:"
        return say(ticket.amend(note, **facts), "reply", origin, opening=opening, words=record.reason, cause=message.id)
    # A reply slot is for a person's answer to something, and not for work that has yet to start.
    facts["is_reply"] = record.is_reply or (record.round > 0 and not channel.is_bot(origin.sender))
    change = ticket.amend(note, **facts) if folder in _UNDER_WAY else resumed(ticket, note, **facts)
    return acknowledged(change, message.record)


def _after_red_check(message: Task, ticket: Task, channel: ChannelSettings) -> Change:
    """Nobody's words, so it cancels no auto-approval and gets no reply slot. It counts only for the present head."""
    record, origin = ticket.record, message.record.origin
    said = Input("system", "system", message.words, message.record.created, message.id, message.record.thread)
    note, inputs = first_line(message.words), (*record.inputs, said)
    if ticket.place.folder is not PUSHED:
        return ticket.amend(note, inputs=inputs)
    facts = {"inputs": inputs, "reply_to": origin, "owed": True, "check_rounds": record.check_rounds + 1}
    if record.check_rounds >= channel.check_rounds:
        why = f"its checks still fail, and `check_rounds` ({channel.check_rounds}) is used up. {note}"
        return ticket.hold("checks", why, "Add notes, and move this file to 1-inbox to try again.", **facts)
    return resumed(ticket, note, **facts)


def credited(record: Record, origin: Origin) -> tuple[str, ...]:
    return tuple(dict.fromkeys(filter(None, [*record.credits, origin.credit])))


def is_resumable(record: Record) -> bool:
    """Whether a member may start it again. What the operator or a rule has held is for the operator to release."""
    if record.folder is HELD:
        is_members_stop = record.waiting == "stopped" and bool(record.stopped_by)
        return is_members_stop or record.waiting in ("question", "handback", "base_broken", "checks")
    return record.folder in (DONE, APPROVED, PUSHED, ERROR, ARCHIVE)


def resumed(ticket: Task, note: str, **facts: object) -> Change:
    change = ticket.move(ROUTED, note, **facts)
    change.record = replace(change.record, approved="", approved_by="", open_round=None, stopped_by="", returns=0)
    return change


def acknowledged(change: Change, message: Record) -> Change:
    assert message.origin
    if message.origin.signal == "invitation":
        return change
    return say(change, "acknowledgement", message.origin, opening=f"On it: task {change.record.id}.", cause=message.id)


def handed_back(record: Record) -> list[str]:
    """The messages that the round before the hand-back was started for. The first request is never among them."""
    rounds = [number for number, said in enumerate(record.inputs) if said.kind == "agent"]
    since = record.inputs[rounds[-2] : rounds[-1]] if len(rounds) > 1 else ()
    return [said.message for said in since if said.kind == "person" and said.message]
