"""Where a ticket goes when an attempt ends. Pure: each function turns a task and a result into a change."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from dropline import clock
from dropline.config import Config
from dropline.config.core import NO_REPO
from dropline.folders import APPROVED, ARCHIVE, DONE, ERROR, GATED, PUSHED, ROUTED
from dropline.llm.breaker import Pause
from dropline.llm.budget import OverBudget
from dropline.store.outbox import say
from dropline.store.task import Change, Task, first_line, trouble
from dropline.store.voice import sign
from dropline.task.inputs import Input
from dropline.task.outcome import Outcome
from dropline.task.record import Round
from dropline.text import counted
from dropline.work import review, texts
from dropline.work.review import Work
from dropline.workspace.machine import Away

AUTO_APPROVER = "auto-approve"
_FREE_CUTS = 20
_AFTER_NO_ANSWER = 5  # seconds; the machine had just said that it was ready
BY_MERGING = "nobody yet: merging its draft is the approval"


@dataclass(frozen=True)
class Failed:
    why: str
    advice: str = "Add notes if that would help, then move this file to 1-inbox."


@dataclass(frozen=True)
class Held:
    waiting: str
    why: str
    advice: str
    claim: Outcome | None = None  # if the agent had finished


@dataclass(frozen=True)
class Unchecked:
    """The agent has finished, and the checks cannot run now."""

    why: str


@dataclass(frozen=True)
class BaseBroken:
    why: str
    base: str


@dataclass(frozen=True)
class Interrupted:
    """By a fault that may pass."""

    why: str
    wait: bool = True


Ending = Work | Outcome | Failed | BaseBroken | Interrupted | Pause | OverBudget | Held | Unchecked | Away


def conclude(
    task: Task, ending: Ending, config: Config, *, auto_approve: bool = False, parents: Sequence[str] = ()
) -> Change:
    """`parents` names the tickets that it builds on."""
    if isinstance(ending, Interrupted):
        change = _retry(task, ending, config)
    elif isinstance(ending, Pause):
        open_round = uncounted(task.record.open_round or Round(attempts=1))
        change = task.move(ROUTED, f"paused: {ending.reason}", open_round=open_round, **ending.facts)
    elif isinstance(ending, Away):
        change = _without_machine(task, ending, config)
    elif isinstance(ending, OverBudget):
        advice = "Its work so far is kept. To let it spend another `budget.task`, move this file to 1-inbox."
        change = task.hold("budget", str(ending), advice, open_round=None, round_goes_on=True)
        change.files = ending.files
    elif isinstance(ending, Failed):
        change = task.fail(ending.why, ending.advice, open_round=None)
    elif isinstance(ending, BaseBroken):
        reason = f"the repository's check fails on the untouched base too: {ending.why}"
        advice = "Mend the base, or `setup` and `verify` in dropline.yaml. Then move this file to 1-inbox."
        change = task.hold(
            "base_broken", reason, advice, open_round=None, merge=ending.base if task.record.commit else ""
        )
    elif isinstance(ending, Held):
        facts = _ended_round(task, ending.claim, in_report=False) if ending.claim else {"open_round": None}
        change = task.hold(ending.waiting, ending.why, ending.advice, **facts)
    elif isinstance(ending, Unchecked):
        change = _check_later(task, ending, config)
    elif isinstance(ending, Outcome) and _is_a_text(task, ending):
        change = _drafted(task, ending)
    elif isinstance(ending, Work):
        change = _checked(task, ending, config, auto_approve, parents)
    else:
        change = _without_commit(task, ending)
    if task.record.silent and change.to is not ROUTED:
        change = _only_if_proven(change, ending, config)
    elif isinstance(ending, Work | Outcome) and change.to not in (GATED, ERROR):
        change = _with_late_follow_ups(change, ending)
    change.record = change.record.changed(worker="")
    return change


def with_warning(change: Change, edited: Sequence[str]) -> Change:
    """A review must not pass for one of a request, a scope or a check that the round never saw."""
    if not edited or change.to is not DONE:
        return change
    cause = f"edited during the round, and not heeded by it: {', '.join(edited)}"
    advice = (
        "The work below was done and checked as the file stood before. Move it to 1-inbox for a round that heeds this."
    )
    change.note += f"; {cause}"
    change.record = change.record.changed(trouble=trouble("This file was edited meanwhile", cause, advice))
    return change


def with_unfinished(change: Change, description: str) -> Change:
    """Show the work that is in no checked commit."""
    if description:
        change.record = change.record.changed(trouble="\n".join(filter(None, [change.record.trouble, description])))
    return change


def uncounted(open_round: Round) -> Round:
    """For an attempt that ended through no fault of the ticket's."""
    return replace(open_round, attempts=open_round.attempts - 1)


def _only_if_proven(change: Change, ending: Ending, config: Config) -> Change:
    """Nobody asked for this work, so it takes a person's attention only where code has evidence for it."""
    proof = ending.details.evidence if isinstance(ending, Work) else None
    if proof and proof.lines is not None and proof.lines <= config.triage.silent_lines:
        change.record = change.record.changed(silent=False)
        return change
    reason = "the change is too large" if proof else "no changed test fails on the base and passes on a checked commit"
    record = change.record.changed(waiting="", outcome="unproven", reason=reason)
    return Change(change.task, ARCHIVE, f"{change.note}; unproven: {reason}", record)


def _with_late_follow_ups(change: Change, ending: Work | Outcome) -> Change:
    """What a person said while the agent could not hear it starts the next round at once."""
    record = change.record
    # A failed check is a system's note that came as a message. It stands only while the head is the same.
    unheard = record.inputs[record.heard :]
    is_red = change.to is PUSHED and any(said.kind == "system" and said.message for said in unheard)
    if not is_red and not any(said.kind == "person" for said in unheard):
        return change
    record = record.changed(waiting="", outcome="", reason="", trouble="")
    change = Change(change.task, ROUTED, f"{change.note}; a follow-up is waiting", record)
    if isinstance(ending, Outcome) and ending.status == "answer" and record.reply_to and not record.text:
        return say(change, "answer", record.reply_to, words=ending.summary, closing=sign(record))
    return change


def _retry(task: Task, ending: Interrupted, config: Config) -> Change:
    attempts = (task.record.open_round or Round()).attempts
    if attempts > config.retries:
        why = f"gave up after {counted(attempts, 'attempt')}: {ending.why}"
        return task.fail(
            why, "`dropline logs` has the whole run. Move this file to 1-inbox to try again.", open_round=None
        )
    if not ending.wait:
        return task.move(ROUTED, f"{first_line(ending.why)}; it will resume")
    delay = config.retry_delay(attempts)
    return task.move(
        ROUTED,
        f"{first_line(ending.why)}; trying again in {clock.span(delay)}",
        waiting="retry",
        reason=first_line(ending.why),
        trouble=trouble("Waiting: retry", ending.why, "It will be tried again by itself."),
        not_before=time.time() + delay,
    )


def _check_later(task: Task, ending: Unchecked, config: Config) -> Change:
    """No retry is used, however long it lasts: the work is done, and waiting costs nothing."""
    open_round = task.record.open_round or Round(attempts=1)
    open_round = replace(uncounted(open_round), outages=open_round.outages + 1)
    delay, why = max(config.retry_delay(open_round.outages), 1), f"the change cannot be checked now: {ending.why}"
    advice = "It is kept, and will be checked again by itself, with no agent."
    return task.move(
        ROUTED,
        f"{first_line(why)}; checking again in {clock.span(delay)}",
        waiting="check",
        reason=first_line(why),
        trouble=trouble("Waiting: check", why, advice),
        not_before=time.time() + delay,
        open_round=open_round,
    )


def _without_machine(task: Task, away: Away, config: Config) -> Change:
    """No retry is used, unless it happens so often that the round itself may be what cuts the connection."""
    open_round, why = task.record.open_round or Round(attempts=1), first_line(str(away))
    if away.was_cut and open_round.cuts >= _FREE_CUTS:
        return _retry(task, Interrupted(why), config)
    open_round = replace(uncounted(open_round), cuts=open_round.cuts + away.was_cut)
    facts = Pause("machine", why, 0).facts | {"not_before": 0 if away.was_cut else time.time() + _AFTER_NO_ANSWER}
    return task.move(ROUTED, f"paused: {why}", open_round=open_round, **facts)


def _ended_round(task: Task, claim: Outcome, *, in_report: bool) -> dict[str, object]:
    record = task.record
    said = Input("agent", record.ran, claim.summary or "(no summary)", time.time(), in_report=in_report)
    heard = record.open_round.heard if record.open_round else len(record.inputs)
    return {"open_round": None, "heard": heard, "inputs": (*record.inputs, said)}


def _checked(task: Task, work: Work, config: Config, auto_approve: bool, parents: Sequence[str]) -> Change:
    record = task.record
    assert record.grant
    repo = config.repos[record.grant.repo]
    destination = repo.destination(record.id)
    text = review.describe(
        work,
        round_number=record.round,
        ran=record.ran,
        cost=record.cost,
        tokens=record.tokens,
        destination=destination,
        parents=parents,
    )
    facts = _ended_round(task, work.claim, in_report=True)
    details = work.details
    facts |= {"base": work.base, "commit": work.commit, "review": text, "details": details, "merge": ""}
    facts |= {"push_attempts": 0, "destination": destination, "files": work.files, "pictures": work.pictures}
    facts |= {"verified": bool(details.checks)}
    if repo.deliver == "pr":
        evidence = review.describe_evidence(details.evidence) if details.evidence else ""
        facts |= {"checks": tuple(map(str, details.checks)), "evidence": evidence}
        facts |= {"changes": (*record.changes, work.claim.summary)}
    note = f"{'checked' if details.checks else 'unverified'} commit {work.commit}; cost: {record.cost}"
    obstacle = details.caution if details.checks else "nothing checked it"
    if repo.review == "pr" and not obstacle:
        return task.move(
            APPROVED, f"{note}; it goes out as a draft", approved=work.commit, approved_by=BY_MERGING, **facts
        )
    if auto_approve and not obstacle:
        return task.move(APPROVED, f"{note}; auto-approved", approved=work.commit, approved_by=AUTO_APPROVER, **facts)
    if auto_approve:
        note += f"; not auto-approved, as {obstacle}"
    return task.move(DONE, note, approved="", approved_by="", **facts)


def _is_a_text(task: Task, claim: Outcome) -> bool:
    has_no_repo = task.record.grant is not None and task.record.grant.repo == NO_REPO
    return has_no_repo and claim.status in ("done", "answer") and bool(claim.summary)


def _drafted(task: Task, claim: Outcome) -> Change:
    record, digest = task.record, texts.hash_of(claim.summary)
    facts = _ended_round(task, claim, in_report=True) | {"text": claim.summary, "commit": digest, "pushing": ""}
    facts |= {"review": texts.describe(record, claim.summary), "destination": texts.destination(record)}
    return task.move(DONE, f"drafted text {digest}; cost: {record.cost}", approved="", approved_by="", **facts)


def _without_commit(task: Task, claim: Outcome) -> Change:
    record = task.record
    facts = _ended_round(task, claim, in_report=claim.status in ("question", "failed"))
    said = first_line(claim.summary) or "the agent gave no reason"
    if claim.status == "question":
        advice = "Write your answer under Notes and move this file to 1-inbox, or use `dropline reply`."
        return task.hold("question", claim.summary or "the agent asks for more detail", advice, **facts)
    if claim.status == "failed":
        return task.fail(f"the agent gave up: {claim.summary}", Failed("").advice, **facts)
    if claim.status == "handback":
        return task.move(GATED, f"handed back: {said}", waiting="handback", reason=said, **facts)
    if record.commit:
        return task.move(record.resting_folder, f"no new commit: {said}", **facts)
    outcome = "answered" if claim.status == "answer" else "nothing"
    reason = said if claim.summary else "the agent changed nothing"
    return task.move(ARCHIVE, f"{outcome}: {reason}", outcome=outcome, reason=reason, **facts)
