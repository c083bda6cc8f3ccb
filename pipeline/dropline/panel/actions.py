"""The buttons: which a task is offered, and the move that each makes."""

from collections.abc import Mapping
from dataclasses import dataclass

from dropline.home import ARCHIVE, DONE, ERROR, HELD, PUSHED, Folder
from dropline.store import steering
from dropline.store.steering import Decide, MovedOn
from dropline.task import manual_moves
from dropline.task.change import Change, Task
from dropline.task.document import trimmed
from dropline.task.record import Record, Text
from dropline.task.states import WaitReason
from dropline.util import limits
from dropline.util.errors import BadText, DroplineError


@dataclass(frozen=True)
class Offer:
    action: str
    label: str
    key: str
    explains: str
    field: str = ""  # the label of the text that goes with it
    authorises: bool = False  # so the words are shown beside it


_NOTES = Offer("reply", "Send notes", "n", "The agent starts another round with them.", "Notes for the agent")
_ANSWER = Offer("reply", "Answer", "n", "The agent goes on with your answer.", "Your answer")
_REJECT = Offer("reject", "Reject", "x", "It goes to the archive, and nothing is pushed.", "Reason (optional)")
_CLOSE = Offer("reject", "Close", "x", "It goes to the archive. Its branch stays.", "Reason (optional)")
_STOP = Offer("stop", "Stop", "s", "Its agent is ended, its work is kept, and it is held.")
_RETRY = Offer("retry", "Retry", "r", "It goes back to the inbox for another try.")
_REOPEN = Offer("retry", "Reopen", "r", "It goes back to the inbox, and is worked on.")
_AUTHORISES = "You authorise it: an agent works from this request, whoever wrote it."
_RELEASE = Offer("retry", "Release", "r", _AUTHORISES, authorises=True)
_RELEASE_WITH_NOTES = Offer("reply", "Release with notes", "n", _AUTHORISES, _NOTES.field, authorises=True)
_REVIEW = Offer("review", "Back to review", "v", "Its checked commit is put up for approval again.")


def offers(folder: Folder, record: Record) -> tuple[Offer, ...]:
    """The likeliest comes first."""
    if folder is DONE and record.revision:
        return _approve(record), _NOTES, _REJECT
    if folder is HELD and record.wait_reason is WaitReason.QUESTION:
        return _ANSWER, _REJECT
    is_authorised = record.grant or (not record.origin and folder is not HELD)
    notes = _NOTES if is_authorised else _RELEASE_WITH_NOTES
    if folder in (HELD, ERROR):
        again = _RETRY if is_authorised else _RELEASE
        return (again, _REVIEW, notes, _REJECT) if record.revision else (again, notes, _REJECT)
    if folder is ARCHIVE:
        return _REOPEN if is_authorised else _RELEASE, notes
    return (notes, _CLOSE) if folder is PUSHED else (_STOP, notes, _REJECT)


def _approve(record: Record) -> Offer:
    if isinstance(record.work, Text):
        return Offer("approve", "Approve", "a", f"Exactly this text will be sent to {record.delivery.destination}.")
    order = ", after the tasks that it builds on" if record.after else ""
    return Offer(
        "approve", "Approve", "a", f"It will be pushed to {record.delivery.destination.replace('`', '')}{order}."
    )


def decision(form: Mapping[str, str]) -> Decide:
    """Besides the `action` and its `text`, a form names the `folder` and the `commit` that the page showed."""
    action, text = form.get("action", ""), trimmed(form.get("text", ""))
    if len(text.encode()) > limits.REQUEST_BYTES:
        raise BadText(f"the text is larger than {limits.REQUEST_BYTES // limits.MIB} MiB. Shorten it.")
    if action == "approve":
        return steering.approval_of(form.get("commit", ""))
    if action == "stop":
        return steering.stopping
    if action == "reply" and not text:
        raise BadText("write something first.")
    moves: dict[str, Decide] = {
        "reply": lambda task, person: steering.replying(task, person, text),
        "reject": lambda task, person: steering.rejection(task, person, text),
        "retry": steering.resending,
        "review": _back_to_review,
    }
    if action not in moves:
        raise BadText("there is no such action.")

    def decide(task: Task, person: str) -> Change | None:
        if task.place.folder != form.get("folder"):
            raise MovedOn(f"{task.place} has moved on since the page showed it. Nothing was changed.")
        return moves[action](task, person)

    return decide


def _back_to_review(task: Task, person: str) -> Change:
    if not task.record.revision:
        raise DroplineError(f"{task.place} has no checked commit to review.")
    return manual_moves.moved(task, DONE, person)
