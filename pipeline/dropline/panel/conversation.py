"""All that was said about a ticket, in every thread that it follows, in the order of time."""

from dataclasses import dataclass

from dropline.home import Home
from dropline.store.history import Threads
from dropline.store.outbox import Outbox
from dropline.task.record import Input, Record, thread_id

_AROUND = 20  # of each thread's messages that never reached the ticket
_REPEATED = "[the agent's words, as above]"


@dataclass(frozen=True)
class Said:
    at: float
    kind: str  # an input's, or "sent" for what Dropline said in a channel
    author: str
    text: str
    where: str = ""
    remark: str = ""
    message: str = ""  # the id of its own file


def conversation(home: Home, record: Record) -> list[Said]:
    origins = filter(
        None, [record.origin, record.conversation.reply_to, record.code.pull, *record.conversation.steerers]
    )
    places = {thread_id(each.source, each.thread or each.event): f"{each.source} {each.thread}" for each in origins}
    said = [
        Said(each.at, each.kind, each.author, each.text, places.get(each.thread, each.thread), message=each.message)
        for each in _not_in_the_report(record)
    ]
    by_the_agent = {each.text for each in record.inputs if each.kind == "agent"}
    known = {record.id, *(each.message for each in record.inputs)}
    for thread in dict.fromkeys(filter(None, [record.thread, *record.conversation.threads])):
        others = [entry for entry in Threads(home).messages(thread) if entry.id not in known]
        for entry in others[-_AROUND:]:
            remark = "not a member" if entry.by_stranger else ""
            said.append(
                Said(entry.at, "context", entry.sender, entry.text, places.get(thread, thread), remark, entry.id)
            )
    for receipt in Outbox(home).receipts(record.id):
        message = receipt.message
        words = _REPEATED if message.words in by_the_agent else message.words
        text = "\n".join(filter(None, [message.opening, words, message.closing])) or f"({message.kind})"
        remark = "" if receipt.state == "sent" else " ".join(filter(None, [f"{receipt.state}.", receipt.fault]))
        said.append(Said(message.at, "sent", "Dropline", text, f"{message.to.source} {message.to.thread}", remark))
    return sorted(said, key=lambda each: each.at)


def _not_in_the_report(record: Record) -> tuple[Input, ...]:
    is_shown = record.report and record.inputs and record.inputs[-1].in_report
    return record.inputs[:-1] if is_shown else record.inputs
