"""How much a model is shown. Code bounds it, however long the message or the thread."""

from collections.abc import Sequence

from dropline.store.history import Entry
from dropline.util.text import one_line
from dropline_prompts import Prompts

MESSAGE_CHARACTERS = 4000
RELATED_TICKETS = 8
NEAR_MESSAGES = 5  # the thread's first, and those on either side
NEAR_CHARACTERS = 400
FAR_CHARACTERS = 50
FAR_MESSAGES = 40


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
    return lines + ([prompts.render("common/recall", note="left_out", count=len(left_out))] if left_out else [])


def _position(thread: Sequence[Entry], message_id: str) -> int:
    return next((number for number, entry in enumerate(thread) if entry.id == message_id), len(thread))
