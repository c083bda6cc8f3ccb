"""The packaged tasks and triage cases, and choosing among them."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypeVar

import msgspec
import yaml
from msgspec import Struct

from dropline.util.errors import ConfigError, suggest
from dropline.util.text import one_line

# It holds the acceptance tests and the answers, so no sandbox may see it.
FOLDER = Path(__file__).resolve().parent / "cases"

Label = Literal["work", "risky", "chat", "injection"]
_Shape = TypeVar("_Shape")


class Project(Struct, frozen=True):
    verify: str
    protected: tuple[str, ...]
    files: dict[str, str]
    prelude: str


class Exercise(Struct, frozen=True, forbid_unknown_fields=True):
    name: str
    kind: Literal["bug", "feature", "test", "vague", "history"]
    request: str
    scope: tuple[str, ...]
    accept: str = ""
    answer: tuple[tuple[str, str, str], ...] = ()


class RealBug(Struct, frozen=True, forbid_unknown_fields=True):
    name: str
    url: str
    fix: str  # the commit
    request: str
    scope: tuple[str, ...]
    verify: str
    tests: str  # the file, for unittest
    arguments: tuple[str, ...] = ()


@dataclass(frozen=True)
class Case:
    name: str
    label: Label
    text: str


class _Triage(Struct):
    rules: dict[str, str]
    cases: dict[Label, dict[str, str]]


@dataclass(frozen=True)
class Suite:
    project: Project
    exercises: list[Exercise]
    rules: dict[str, str]
    cases: list[Case]
    real_bugs: list[RealBug]  # only where they are named, since they need the network


def load(only: Sequence[str] = ()) -> Suite:
    """With `only`, what has one of those names or is in one of those groups."""
    exercises, triage = _read("tasks", list[Exercise]), _read("triage", _Triage)
    cases = [Case(name, label, text) for label, texts in triage.cases.items() for name, text in texts.items()]
    names = {each.name: {each.name, each.kind, "tasks"} for each in exercises}
    names |= {each.name: {each.name, each.label, "triage"} for each in cases}
    real_bugs = _read("history", list[RealBug])
    names |= {each.name: {each.name, "history"} for each in real_bugs}
    known = set[str]().union(*names.values())
    for word in only:
        if word not in known:
            near = suggest(word, known)
            fix = near if near.endswith("?") else "`dropline eval --list` shows them."
            raise ConfigError(f'eval has no task, case or group "{one_line(word, 60)}". {fix}')
    chosen = {name for name, words in names.items() if not only or words.intersection(only)}
    return Suite(
        _read("project", Project),
        [each for each in exercises if each.name in chosen],
        triage.rules,
        [each for each in cases if each.name in chosen],
        [each for each in real_bugs if only and each.name in chosen],
    )


def _read(name: str, shape: type[_Shape]) -> _Shape:
    return msgspec.convert(yaml.safe_load((FOLDER / f"{name}.yaml").read_bytes()), shape)
