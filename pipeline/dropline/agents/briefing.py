"""An assignment as the text that every kind of agent reads. A person's words are never cut, and all else is bounded."""

from collections.abc import Sequence

from dropline.agents.protocol import Assignment
from dropline.task.inputs import Input
from dropline.text import ends_of
from dropline_prompts import Prompts
from dropline_prompts.roles import ROLES

_MOST_FILES = 50
# What is left of the limit is for the fixed wording and the attachments' paths.
_ROOM = ROLES["ticket"].prompt * 3 // 4
_WORTH_SHOWING = 1000  # characters


def describe_input(prompts: Prompts, said: Input, room: int = _ROOM) -> str:
    text = said.text if said.kind == "person" else ends_of(said.text, room)
    return prompts.render("ticket/input", kind=said.kind, author=said.author, text=text)


def describe_inputs(prompts: Prompts, inputs: Sequence[Input]) -> list[str]:
    """One text for each. Where room runs out, background talk and then the oldest are empty, and the first says so."""
    texts, room = [""] * len(inputs), _ROOM
    for at, said in sorted(enumerate(inputs), key=lambda pair: (pair[1].kind == "context", -pair[0])):
        if said.kind == "person":
            texts[at] = describe_input(prompts, said)
        elif room >= _WORTH_SHOWING:
            texts[at] = describe_input(prompts, said, room)
            room -= len(texts[at])
    if left_out := texts.count(""):
        texts[texts.index("")] = prompts.render("ticket/left_out", count=left_out)
    return texts


def describe_assignment(prompts: Prompts, task: Assignment) -> str:
    texts, split = describe_inputs(prompts, [*task.earlier, *task.news]), len(task.earlier)
    earlier, news = (list(filter(None, part)) for part in (texts[:split], texts[split:]))
    files = task.attachments[-_MOST_FILES:]
    return prompts.render("ticket/assignment", task=task, earlier=earlier, news=news, files=files)
