"""What a model or a new ticket is shown besides the message. Code bounds it, however long the thread."""

from collections.abc import Sequence

from dropline.config.core import NO_REPO
from dropline.store import records
from dropline.store.history import Entry, Reader, Recall, Threads, task_of
from dropline.store.store import Store
from dropline.task.change import Task
from dropline.task.record import Input, Record
from dropline.util.text import one_line
from dropline_prompts import Prompts

_RELATED = 5
MESSAGE_CHARACTERS = 4000
RELATED_TICKETS = 8
NEAR_MESSAGES = 5  # the thread's first, and those on either side
NEAR_CHARACTERS = 400
FAR_CHARACTERS = 50
FAR_MESSAGES = 40


def related(store: Store, task: Task, ticket: Record) -> list[Input]:
    """What has been said elsewhere on an invitation's subject, as far as its reply's readers may see it."""
    recall = Recall(store.home, store.config, Reader(NO_REPO, ticket))
    found = [other for other in recall.search(task.title) if other.thread != ticket.thread][:_RELATED]
    texts = ((other, recall.show(other.id) or "") for other in found)
    return [Input("context", other.asked_by, text, other.created, thread=other.thread) for other, text in texts]


def earlier_talk(store: Store, threads: Threads, record: Record, after: Record | None) -> list[Input]:
    """What members said in the thread before, and in the ended ticket that this one follows."""
    earlier = [] if record.admission.by_stranger else near(threads.messages(record.thread), record.id)
    others = [records.load(store.home, entry.id) for entry in earlier if entry.at <= record.created]
    said = []
    for other in filter(None, [after, *others]):
        if other.admission.by_stranger or other.admission.kind == "control":
            continue
        found = task_of(store.home, other)
        if found:
            text = message_text(found.words)
            said.append(Input("context", other.asked_by, text, other.created, other.id, other.thread))
    if any(other and other.admission.by_stranger for other in others):
        said.append(Input("system", "system", store.prompts.render("ticket/note_stranger"), record.created))
    return said


def message_text(words: str) -> str:
    return words[:MESSAGE_CHARACTERS]


def near(thread: Sequence[Entry], message_id: str) -> list[Entry]:
    at = _position(thread, message_id)
    return [e for n, e in enumerate(thread) if n != at and (n < NEAR_MESSAGES or abs(n - at) <= NEAR_MESSAGES)]


def thread_lines(thread: Sequence[Entry], message_id: str, prompts: Prompts) -> list[str]:
    at, close = _position(thread, message_id), {entry.id for entry in near(thread, message_id)}
    far = [number for number, entry in enumerate(thread) if number != at and entry.id not in close]
    left_out = set(sorted(far, key=lambda number: abs(number - at))[FAR_MESSAGES:])
    lines = []
    for number, entry in enumerate(thread):
        if number == at:
            lines.append(prompts.render("common/recall", note="this_message", id=entry.id))
        elif number not in left_out:
            most = NEAR_CHARACTERS if entry.id in close else FAR_CHARACTERS
            lines.append(f"{entry.id} {one_line(entry.sender, 40)}: {one_line(entry.text, most)}")
    if left_out:
        lines.append(prompts.render("common/recall", note="left_out", count=len(left_out)))
    return lines


def _position(thread: Sequence[Entry], message_id: str) -> int:
    return next((number for number, entry in enumerate(thread) if entry.id == message_id), len(thread))
