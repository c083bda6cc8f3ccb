"""What the model may do, and when: nothing changes until a plan rests on the person's own words."""

from collections.abc import Iterable, Sequence

from dropline.agents.builtin.actions import STATUSES, Action, Create, Edit, Finish, Mistake, Plan, Shell
from dropline.agents.protocol import Assignment, Status
from dropline.inputs import Input

# Counted in UTF-8, so that twelve Latin letters weigh as much as four Chinese characters.
_QUOTE_BYTES = 12


def words_of_people(task: Assignment, heard: Iterable[Input]) -> list[str]:
    inputs = (*task.earlier, *task.news, *heard)
    return [task.title, task.request, *(said.text for said in inputs if said.kind == "person")]


def check_plan(plan: Plan, words: Sequence[str]) -> None:
    for number, criterion in enumerate(plan.criteria, 1):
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


def check_allowed(action: Action, *, planned: bool, confined: bool) -> None:
    if isinstance(action, Finish) and not action.summary.strip():
        raise Mistake("no_summary")
    if planned:
        return
    if isinstance(action, Edit | Create) or (isinstance(action, Finish) and action.status == "done"):
        raise Mistake("plan_first")
    # Without a sandbox, nothing else could keep a command from writing.
    if isinstance(action, Shell) and not confined:
        raise Mistake("plan_before_shell")


def on_offer(*, planned: bool, confined: bool) -> tuple[list[str], list[Status]]:
    """The tools and the endings that a schema leaves open, so that a weak model spends no step on a refusal."""
    if planned:
        return ["read", "search", "shell", "plan", "edit", "create", "finish"], list(STATUSES)
    tools = ["read", "search", *(["shell"] if confined else []), "plan", "finish"]
    return tools, [status for status in STATUSES if status != "done"]


def plan_as_text(plan: Plan) -> str:
    criteria = [
        f'{number}. "{" ".join(criterion.quote.split())}": {criterion.check.strip()}'
        for number, criterion in enumerate(plan.criteria, 1)
    ]
    return "\n".join([*criteria, "", plan.approach]).strip()
