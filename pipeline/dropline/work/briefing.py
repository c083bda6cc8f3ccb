"""What an agent is told: its assignment, and Dropline's notes on the workspace and on a failed check."""

import os
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from dropline.agents.job import Assignment
from dropline.config import Repo
from dropline.config.core import NO_REPO
from dropline.task import request
from dropline.task.record import Input, Record
from dropline.task.request import TaskOptions
from dropline.task.review import LeftOut
from dropline.util.text import one_line
from dropline.work import texts
from dropline.work.base_commit import Start
from dropline_prompts import Prompts


def may_split(record: Record, options: TaskOptions) -> bool:
    return options.split is not False and not request.obstacle_to_split(record, options)


def assignment(record: Record, options: TaskOptions, repo: Repo, lessons: tuple[str, ...]) -> Assignment:
    assert record.grant
    new_inputs = [said for said in record.unread_inputs if said.kind != "agent"]
    scopes = list(dict.fromkeys(record.grant.scopes(repo.scope)))
    return Assignment(
        task_id=record.id,
        title=options.title,
        request=options.words,
        asked_by=record.asked_by,
        round=record.rounds.number,
        earlier=tuple(said for said in record.inputs if said not in new_inputs),
        news=tuple(new_inputs),
        scope=scopes[0],
        wider_scopes=tuple(scope for scope in scopes[1:] if scope != ("**",)),
        protected=repo.protected,
        checks=tuple(filter(None, [repo.verify, options.verify])),
        recipients=texts.destination(record) if options.repo == NO_REPO else "",
        setup=repo.setup or "",
        services=tuple(repo.services),
        lessons=lessons,
        may_split=may_split(record, options),
    )


def note(prompts: Prompts, kind: str, **values: object) -> Input:
    return Input.from_system(prompts.render(f"ticket/note_{kind}", **values))


def notes_on_start(prompts: Prompts, start: Start, left_out: Sequence[LeftOut]) -> list[Input]:
    """What the agent must know of a workspace that is more than a plain checkout."""
    conflicts = [one_line(os.fsdecode(path)) for path in start.conflicts]
    notes = []
    if start.kind in ("merged", "rebuilt"):
        notes.append(note(prompts, start.kind, conflicts=conflicts))
    elif start.kind == "undone":
        notes.append(note(prompts, "undone", commit=start.after))
    if start.continues:
        notes.append(note(prompts, "continued", conflicts=[] if start.kind else conflicts))
    elif start.copied:
        notes.append(note(prompts, "copied"))
    if left_out:
        notes.append(note(prompts, "left_behind", left_out=left_out))
    return notes


def notes_on_failure(prompts: Prompts, why: str, left_out: Iterable[LeftOut]) -> list[Input]:
    """What was left out of the commit comes first, since it may be why the check failed."""
    missed = [replace(what, kept_as="") for what in left_out if what.kind != "cache"]
    notes = [note(prompts, "left_behind", left_out=missed)] if missed else []
    return [*notes, note(prompts, "check_failed", why=why)]
