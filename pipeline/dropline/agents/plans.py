"""A plan counts only if it rests on the person's own words. That holds for the built-in agent and for guests."""

import re
from collections.abc import Iterable, Sequence

from msgspec import Struct

from dropline.agents.protocol import Assignment
from dropline.task.inputs import Input

# Counted in UTF-8, so that twelve Latin letters weigh as much as four Chinese characters.
_QUOTE_BYTES = 12
_LISTED_CHARACTERS = 2000
_SENTENCE_END = re.compile(r"(?<=[.!?])\s|(?<=[。！？])|\n(?=\s*[-*\n])")


class Mistake(Exception):
    """The model asked for something that cannot be done. `note` names the reply in prompts/worker/notes.md."""

    def __init__(self, note: str, **values: object) -> None:
        super().__init__(note)
        self.note = note
        self.values = values


class Criterion(Struct, frozen=True):
    quote: str
    check: str


def words_of_people(task: Assignment, heard: Iterable[Input]) -> list[str]:
    inputs = (*task.earlier, *task.news, *heard)
    return [task.title, task.request, *(said.text for said in inputs if said.kind == "person")]


def check_plan(criteria: Sequence[Criterion], words: Sequence[str]) -> None:
    for number, criterion in enumerate(criteria, 1):
        sources = [text for text in words if _squeezed(criterion.quote) in _squeezed(text)]
        if not sources:
            raise Mistake("misquoted", number=number)
        if not any(_says_something(criterion.quote, text) for text in sources):
            raise Mistake("trivial_quote", number=number)
        if not criterion.check.strip():
            raise Mistake("no_check", number=number)


def _says_something(quote: str, text: str) -> bool:
    """A short quote counts only when it is all that was said, or a whole line such as "- Add tests"."""
    letters = _letters(quote)
    wholes = [text, *(line for line in text.splitlines() if sum(bool(_letters(word)) for word in line.split()) > 1)]
    return len(letters.encode()) >= _QUOTE_BYTES or (bool(letters) and letters in map(_letters, wholes))


def _squeezed(text: str) -> str:
    return "".join(text.split())


def _letters(text: str) -> str:
    return "".join(filter(str.isalnum, text))


def quotable(words: Sequence[str]) -> list[str]:
    """Quotes to choose from, for a model that cannot copy one. Too many would swamp a server's grammar."""
    if sum(map(len, words)) > _LISTED_CHARACTERS:
        return []
    parts = ((" ".join(part.split()), text) for text in words for part in _SENTENCE_END.split(text))
    return list(dict.fromkeys(part for part, text in parts if _says_something(part, text)))


def plan_as_text(criteria: Sequence[Criterion], approach: str) -> str:
    lines = [
        f'{number}. "{" ".join(criterion.quote.split())}": {criterion.check.strip()}'
        for number, criterion in enumerate(criteria, 1)
    ]
    return "\n".join([*lines, "", approach]).strip()
