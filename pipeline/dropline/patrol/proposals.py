"""Changes of wording that a model proposed. Each is a file in state/patrol/proposals/, and only a person applies it."""

import difflib
import time
from pathlib import Path
from typing import Literal

import msgspec
from filelock import FileLock
from msgspec.structs import replace

from dropline import clock, jsonfiles
from dropline.errors import DroplineError
from dropline.home import Home
from dropline.leaks import Leaks
from dropline.line import Line
from dropline.llm.replies import Unusable, closed_object
from dropline.patrol import asking, editable, incidents, opinions
from dropline.store import journal
from dropline.text import ends_of, one_line

State = Literal["proposed", "applied", "rejected", "rolled back"]
_COMES_FROM: dict[State, tuple[State, ...]] = {
    "applied": ("proposed", "rolled back"),
    "rejected": ("proposed",),
    "rolled back": ("applied",),
}
_WORDS = {"type": "string"}


class Proposal(msgspec.Struct, frozen=True):
    number: int
    at: float
    wish: str
    why: str
    target: str
    before: str
    after: str
    state: State = "proposed"
    history: tuple[str, ...] = ()

    @property
    def diff(self) -> str:
        before, after = (text.removesuffix("\n").split("\n") for text in (self.before, self.after))
        return "\n".join(difflib.unified_diff(before, after, f"a/{self.target}", f"b/{self.target}", lineterm=""))


class _Edit(msgspec.Struct):
    old: str
    new: str
    why: str


def proposals(home: Home) -> list[Proposal]:
    found = jsonfiles.load_all(_folder(home), Proposal, ignoring=OSError)
    return sorted(found, key=lambda proposal: proposal.number)


def numbered(home: Home, number: int) -> Proposal:
    if not (found := next((each for each in proposals(home) if each.number == number), None)):
        raise DroplineError(f"no proposal {number}. `dropline patrol proposals` lists them.")
    return found


def propose(line: Line, wish: str, target: str | None) -> Proposal:
    home = line.home
    lately = ends_of("\n\n".join(asking.sources_for(line, wish).values()), 5000)
    values: dict[str, object] = {"wish": ends_of(wish, 2000), "lately": lately, "target": target, "flaw": ""}
    target = target or _choose(line, values)
    before = editable.text_of(home, target)
    values |= {"target": target, "text": Leaks.of(line.config).blocked(before)}
    schema = closed_object({"old": _WORDS, "new": _WORDS, "why": _WORDS})
    for _ in range(2):
        try:
            answer = opinions.consult(line, "patrol/propose", values, schema, opinions.ACCOUNT)
        except Unusable as error:
            values["flaw"] = str(error)
            continue
        try:
            edit = msgspec.convert(answer, _Edit)
            editable.planned(home, target, after := _edited(line, before, edit))
        except (msgspec.ValidationError, DroplineError) as error:
            values["flaw"] = str(error)
            continue
        with _lock(home):
            taken = (int(path.stem) for path in _folder(home).glob("*.json") if path.stem.isdecimal())
            proposal = Proposal(max(taken, default=0) + 1, time.time(), wish, one_line(edit.why), target, before, after)
            return _record(home, proposal, "patrol")
    raise DroplineError(f"the model's proposal was refused, twice: {values['flaw']}")


def _choose(line: Line, values: dict[str, object]) -> str:
    known = {name: one_line(text, 120) for name, text in editable.targets(line.home).items()}
    schema = closed_object({"target": {"type": "string", "enum": [*known]}})
    answer = opinions.consult(line, "patrol/propose", values | {"targets": known}, schema, opinions.ACCOUNT)
    if not isinstance(answer, dict) or not isinstance(target := answer.get("target"), str) or target not in known:
        raise DroplineError("the model named no prompt or triage rule. Name one with --target.")
    return target


def _edited(line: Line, text: str, edit: _Edit) -> str:
    if edit.old and text.count(edit.old) != 1:
        raise DroplineError(line.prompts.render("patrol/flaws", note="not_once"))
    if edit.new.strip() == edit.old.strip():
        raise DroplineError(line.prompts.render("patrol/flaws", note="no_change"))
    if edit.old:
        return text.replace(edit.old, edit.new)
    return f"{text}{edit.new.strip()}\n" if text.endswith("\n") else f"{text} {edit.new.strip()}"


def decide(home: Home, number: int, state: State, person: str) -> Proposal:
    """The limits are checked again here, so a proposal's file has no authority of its own."""
    with _lock(home):
        proposal = numbered(home, number)
        if proposal.state == state:
            raise DroplineError(f"proposal {number} is already {state}.")
        if proposal.state not in _COMES_FROM[state]:
            undo = f" To undo it: dropline patrol rollback {number}" * (proposal.state == "applied")
            raise DroplineError(f"proposal {number} is {proposal.state}, so it cannot be {state}.{undo}")
        if state != "rejected":
            old, new = (proposal.before, proposal.after)[:: 1 if state == "applied" else -1]
            now = editable.text_of(home, proposal.target)
            if now not in (old, new):  # it is `new` already if a crash came before the record
                fix = "Ask for a new proposal" if state == "applied" else "Roll back the later ones first"
                raise DroplineError(
                    f"{proposal.target} has changed since proposal {number}. {fix}, or edit it by hand."
                )
            editable.write(home, proposal.target, new)
        return _record(home, replace(proposal, state=state), person)


def _record(home: Home, proposal: Proposal, by: str) -> Proposal:
    proposal = replace(proposal, history=(*proposal.history, f"{clock.stamp()} {proposal.state} by {by}"))
    jsonfiles.save(_folder(home) / f"{proposal.number}.json", proposal)
    journal.remark(home, by, f"{proposal.state}: proposal {proposal.number}, a change to {proposal.target}")
    return proposal


def _folder(home: Home) -> Path:
    return incidents.folder_of(home) / "proposals"


def _lock(home: Home) -> FileLock:
    home.create()
    return FileLock(home.locks / "proposals.lock")
