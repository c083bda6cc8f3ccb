"""What a new ticket is told besides its request."""

from dropline.config.core import NO_REPO
from dropline.store import records
from dropline.store.history import Reader, Recall, Threads, task_of
from dropline.store.store import Store
from dropline.task.change import Task
from dropline.task.record import Input, Record
from dropline_triage import context

_RELATED = 5


def related(store: Store, task: Task, ticket: Record) -> list[Input]:
    """What has been said elsewhere on an invitation's subject, as far as its reply's readers may see it."""
    recall = Recall(store.home, store.config, Reader(NO_REPO, ticket))
    found = [other for other in recall.search(task.title) if other.thread != ticket.thread][:_RELATED]
    texts = ((other, recall.show(other.id) or "") for other in found)
    return [Input("context", other.asked_by, text, other.created, thread=other.thread) for other, text in texts]


def earlier_talk(store: Store, threads: Threads, record: Record, after: Record | None) -> list[Input]:
    """What members said in the thread before, and in the ended ticket that this one follows."""
    earlier = [] if record.admission.by_stranger else context.near(threads.messages(record.thread), record.id)
    others = [records.load(store.home, entry.id) for entry in earlier if entry.at <= record.created]
    said = []
    for other in filter(None, [after, *others]):
        if (
            not other.admission.by_stranger
            and other.admission.kind != "control"
            and (found := task_of(store.home, other))
        ):
            text = context.message_text(found.words)
            said.append(Input("context", other.asked_by, text, other.created, other.id, other.thread))
    if any(other and other.admission.by_stranger for other in others):
        said.append(Input("system", "system", store.prompts.render("ticket/note_stranger"), record.created))
    return said
