"""Findings: one flaw across runs, the tickets that it has had, and where it stands.

Each issue of a run becomes a draft or adds to one, and a fix is confirmed or reopened. A finding is saved before its
ticket is touched, and says what is to be done, so filing a run again repeats nothing.
"""

import math
import re
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from dropline import git
from dropline.config.core import scenario_agent, scenario_settings
from dropline.git.mirror import Mirror
from dropline.home import ERROR, HELD, PUSHED, Home
from dropline.llm.client import TriageModel
from dropline.llm.replies import closed_object
from dropline.scenarios import run_records
from dropline.scenarios.batches import Entry
from dropline.scenarios.files import Scenario
from dropline.scenarios.run_records import Issue, Run
from dropline.store import records
from dropline.store.store import Store
from dropline.task import message_transitions, transitions
from dropline.task.change import Change, Task, first_line
from dropline.task.record import SCENARIO, Grant, Input, Record, new_id
from dropline.task.states import EndReason, WaitReason
from dropline.task.stored import to_stored
from dropline.util import fs
from dropline.util.errors import DroplineError, Transient
from dropline.util.text import ends_of, one_line
from dropline.work import drafts

SURE, LIKELY, POSSIBLE = 0.75, 0.45, 0.15
_WEIGHTS = {"title": 0.3, "reproduction": 0.25, "expected": 0.15, "actual": 0.3}
_FILLER = frozenset(
    re.findall(
        r"\w+",
        "a an and are as at be but by do does for from has have i if in is it its no not of on or run should so that "
        "the then there this to was when which with",
    )
)
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"  # scripts that put no space between words
Effect = Literal["drafted", "reopened", "added", "ignored"]
State = Literal["held", "in progress", "failed", "delivered", "fixed", "rejected", "lost"]
_WORDINGS = 6
_ADDITIONS = 3  # how often a draft gains new words; after that, only lines in its log
_CANDIDATES = 5
_PART_CHARACTERS = 2000
_OUTCOMES: dict[Effect, str] = {
    "drafted": "new, drafted as {}",
    "reopened": "reopened as {}",
    "added": "known, as {}",
    "ignored": "rejected before, as {}",
}
_NO_CHANGE = ("nothing", "answered")  # its agent says that no change is needed, which a rerun tests like any fix


class Sighting(Struct, frozen=True):
    run: str
    number: int  # the issue's place in that run's report
    at: float
    effect: Effect


class Finding(Struct, frozen=True, omit_defaults=True):
    id: str  # that of its first draft
    scenario: Scenario  # as it read when it showed the flaw: a step that is edited away must confirm nothing
    agent: str
    wordings: tuple[Issue, ...]  # the first and the latest few
    tickets: tuple[str, ...]  # a new one each time that it is reopened
    sightings: tuple[Sighting, ...]
    turn: int = 0  # how many fixes in a row have led to its latest draft
    fixed_by: str = ""  # the run that confirmed the fix
    reruns: int = 0  # those that were started for its latest fix
    landed_in: str = ""  # the base at the last of them, which is known to hold that fix
    not_before: float = 0
    only_in_release: bool = False  # the source has never shown it, so no run against the source can confirm a fix

    @property
    def issue(self) -> Issue:
        return self.wordings[-1]

    @property
    def ticket(self) -> str:
        return self.tickets[-1]


def save(home: Home, finding: Finding) -> None:
    fs.save_json(run_records.folder_of(home) / "findings" / f"{finding.id}.json", finding)


def load_all(home: Home) -> list[Finding]:
    """Oldest first."""
    found = fs.load_json_folder(run_records.folder_of(home) / "findings", Finding)
    return sorted(found, key=lambda finding: (finding.sightings[0].at, finding.sightings[0].number))


def state_of(finding: Finding, ticket: Record | None) -> State:
    if finding.fixed_by:
        return "fixed"
    if not ticket:
        return "lost"
    # A person who archives a ticket's own branch gives it up. What was pushed to the base stays there.
    is_given_up = (
        ticket.end_reason in (EndReason.CLOSED, EndReason.REJECTED, EndReason.DELETED) and ticket.code.is_own_branch
    )
    if claims_a_fix(ticket) and not is_given_up:
        return "delivered"
    if ticket.ended:
        return "rejected"
    if ticket.folder is HELD:
        return "held"
    return "failed" if ticket.folder is ERROR else "in progress"


def claims_a_fix(ticket: Record) -> bool:
    is_at_rest = ticket.ended or ticket.folder is PUSHED
    return is_at_rest and (bool(ticket.delivery.pushed) or ticket.end_reason in (*_NO_CHANGE, EndReason.MERGED))


def has_landed(mirror: Mirror, finding: Finding, ticket: Record, commit: str, fetched_at: float) -> bool:
    """Whether this commit of the base holds the ticket's fix, however it was merged."""
    if not claims_a_fix(ticket):
        return False
    if ticket.end_reason in (*_NO_CHANGE, EndReason.MERGED) and fetched_at >= ticket.moved:
        return True
    if not ticket.delivery.pushed:
        return False
    if any(mirror.contains(commit, each) for each in (ticket.delivery.pushed, finding.landed_in) if each):
        return True
    # A squash or a rebase makes new commits. They keep the trailer, or else merging the fix again changes nothing.
    try:
        trailer = f"--grep=Dropline-Task: {ticket.id}"
        if git.local(mirror.path, "rev-list", "-1", "-F", trailer, commit, f"^{ticket.code.base}").stdout:
            return True
        with_deleted = mirror.borrowing(mirror.removed)  # its branch may have gone with the merge
        merge = with_deleted.merge(commit, ticket.delivery.pushed)
        return not merge.conflicts and not with_deleted.touched(commit, merge.tree)
    except DroplineError:
        return False


class Filing:
    """What one run does to the findings."""

    def __init__(self, store: Store, run: Run, tell: Callable[[str], object]) -> None:
        self.store = store
        self.run = run
        self.info = run.run
        self.tell = tell
        self.repo = self.info.scenario.repo
        self.mirror = Mirror(store.home, self.repo, store.config.repos[self.repo])
        self.known = {each.id: each for each in load_all(store.home) if each.scenario.repo == self.repo}

    def file(self) -> list[str]:
        """Returns what became of each issue."""
        issues = self.run.issues or ()
        firsts = [next(n for n, other in enumerate(issues) if is_repeat(issue, other)) for issue in issues]
        tested = [each for each in self.known.values() if self._is_retested(each)]
        # What a rerun turns up may be the fix's doing, so it counts towards the same limit.
        turn = max((each.turn + 1 for each in tested), default=0) if self.info.is_rerun else 0
        filed = {s.number: each for each in self.known.values() for s in each.sightings if s.run == self.info.id}
        unfiled = {number: issues[number] for number in firsts if number not in filed}
        matches = self._match(unfiled, taken={each.id for each in filed.values()})
        for number, issue in unfiled.items():
            known = self.known.get(matches.get(number, ""))
            filed[number] = self._seen_again(known, number, issue) if known else self._new(number, issue, turn)
            save(self.store.home, filed[number])
        outcomes = {number: self._carry_out(finding) for number, finding in sorted(filed.items())}
        for finding in tested:
            if self.run.is_whole and all(finding.id != each.id for each in filed.values()):
                self._confirm(finding)
        return [outcomes[number] for number in firsts]

    def _is_retested(self, finding: Finding) -> bool:
        ours, theirs = self.info.scenario, finding.scenario
        if finding.fixed_by or (ours.name, ours.text) != (theirs.name, theirs.text):
            return False
        if finding.only_in_release:
            is_delivered = state_of(finding, records.load(self.store.home, finding.ticket)) == "delivered"
            return is_delivered and self.info.against == "release"
        return self._has_fix(finding)

    def _has_fix(self, finding: Finding) -> bool:
        """Whether what was tried held the finding's fix. A release may lag, so it is never taken to."""
        ticket = records.load(self.store.home, finding.ticket)
        if not self.info.commit or not ticket:
            return False
        return has_landed(self.mirror, finding, ticket, self.info.commit, self.info.started)

    def _match(self, issues: Mapping[int, Issue], taken: set[str]) -> dict[int, str]:
        """Clear matches are paired first. For the rest a model chooses if there is one, or else their words decide."""
        scored = scores(issues, {key: each.wordings for key, each in self.known.items() if key not in taken})
        pairs = pair(scored, SURE)
        undecided = [number for number in issues if number not in pairs]
        for number in list(undecided):
            near = sorted(((score, key) for (n, key), score in scored.items() if n == number), reverse=True)
            keys = [key for score, key in near if score >= POSSIBLE and key not in pairs.values()]
            if not keys or not self.store.config.triage_model:
                continue
            choice = self._ask_which(issues[number], keys[:_CANDIDATES])
            if choice is not None:
                undecided.remove(number)
            if choice:
                pairs[number] = choice
        left = {(n, key): score for (n, key), score in scored.items() if n in undecided and key not in pairs.values()}
        return pairs | pair(left, LIKELY)

    def _ask_which(self, issue: Issue, keys: list[str]) -> str | None:
        """One of the keys, "" for none of them, or None without a valid answer."""
        known = {key: self._describe(self.known[key].issue) for key in keys}
        values, choices = {"issue": self._describe(issue), "known": known}, [*keys, "none"]
        schema = closed_object({"same_as": {"type": "string", "enum": choices}})
        deadline = time.monotonic() + self.store.config.router.timeout
        try:
            answer = TriageModel(self.store).ask("findings/match", values, schema, [self.info.id], deadline)
        except DroplineError:
            return None
        choice = answer.get("same_as") if isinstance(answer, dict) else None
        if choice not in choices:
            return None
        return "" if choice == "none" else str(choice)

    def _new(self, number: int, issue: Issue, turn: int) -> Finding:
        info, task_id = self.info, new_id(f"{SCENARIO}\0{self.info.id}\0{number}")
        sighting = Sighting(info.id, number, info.started, "drafted")
        finding = Finding(task_id, info.scenario, info.agent, (issue,), (task_id,), (sighting,), turn)
        return replace(finding, only_in_release=info.against == "release")

    def _seen_again(self, finding: Finding, number: int, issue: Issue) -> Finding:
        info, ticket = self.info, records.load(self.store.home, finding.ticket)
        state = state_of(finding, ticket)
        effect: Effect = "ignored" if state == "rejected" else "added"
        if self._has_fix(finding):
            effect = "reopened"
            tickets = (*finding.tickets, new_id(f"{SCENARIO}\0{info.id}\0{number}"))
            finding = Finding(
                finding.id, info.scenario, info.agent, finding.wordings, tickets, finding.sightings, finding.turn + 1
            )
        elif info.scenario.name == finding.scenario.name:
            finding = replace(finding, scenario=info.scenario, agent=info.agent)
        finding = replace(finding, only_in_release=finding.only_in_release and info.against == "release")
        first, *later = [*finding.wordings, issue]
        sightings = (*finding.sightings, Sighting(info.id, number, info.started, effect))
        return replace(finding, wordings=(first, *later[1 - _WORDINGS :]), sightings=sightings)

    def _carry_out(self, finding: Finding) -> str:
        effect = next(each.effect for each in finding.sightings if each.run == self.info.id)
        if effect == "reopened":
            self._note(finding.tickets[-2], f"run {self.info.id} still shows it; reopened as {finding.ticket}")
        if effect in ("drafted", "reopened") and not records.load(self.store.home, finding.ticket):
            self._draft(finding)
        if effect == "added":
            is_reworded = finding.issue not in finding.wordings[:-1]
            words = self._describe(finding.issue) if is_reworded else ""
            self._note(finding.ticket, f"seen again in run {self.info.id} of {self.info.scenario.name}", words)
        outcome = _OUTCOMES[effect].format(finding.ticket)
        self.tell(f"{finding.issue.severity}: {finding.issue.title} ({outcome})")
        return outcome

    def _draft(self, finding: Finding) -> None:
        config, scenario, title = self.store.config, self.info.scenario, one_line(finding.issue.title, 120)
        earlier = records.load(self.store.home, finding.tickets[-2]) if finding.tickets[1:] else None
        # The prompt, which a user may override, names the record's fields as they are stored.
        stored = to_stored(earlier) if earlier else None
        words = self.store.prompts.render(
            "findings/draft", issue=self._describe(finding.issue), run=self.info, earlier=stored
        )
        asked_by, scope = one_line(f"the scenario {scenario.name}", 120), config.repos[self.repo].scope
        grant = Grant(asked_by, SCENARIO, "", self.repo, scope, None)
        waiting, limit = WaitReason.DRAFT, scenario_settings(config).reopens
        reason = f"{'reopened' if earlier else 'found'} by run {self.info.id}, for {drafts.reach(self.repo, scope)}"
        if finding.turn > limit:
            waiting = WaitReason.REOPENS
            reason += f"; it follows {finding.turn} fixes in a row and `scenarios.reopens` is {limit}, so you decide"
        keys = {"source": SCENARIO, "event": finding.ticket, "sender": scenario.name, "subject": title}
        keys["severity"] = finding.issue.severity

        def hold(draft: Task) -> Change:
            replaces = earlier.id if earlier else ""
            return message_transitions.hold_draft(
                draft, waiting, reason, task_id=finding.ticket, asked_by=asked_by, inherits=grant, replaces=replaces
            )

        if not drafts.create(self.store, finding.ticket, title, keys, f"{words}\n", hold):
            raise Transient(f"the draft {finding.ticket} was touched while it was written. Run this again.")

    def _confirm(self, finding: Finding) -> None:
        self._note(finding.ticket, f"confirmed fixed by run {self.info.id}, on {self.info.commit or 'the release'}")
        save(self.store.home, replace(finding, fixed_by=self.info.id, landed_in=self.info.commit))
        self.tell(f"confirmed fixed: {finding.issue.title} ({finding.ticket})")

    def _note(self, task_id: str, note: str, words: str = "") -> None:
        def decide(task: Task) -> Change | None:
            record = task.record
            if any(f"run {self.info.id}" in row for row in task.document.log):
                return None
            # Once it is released, its agent reads nothing that neither a person nor triage has seen.
            if not words or task.place.folder is not HELD or record.grant or len(record.inputs) >= _ADDITIONS:
                return transitions.log(task, note)
            said = Input("context", f"scenario run {self.info.id}", words, self.info.started)
            return transitions.log(task, note, said)

        self.store.update(task_id, decide)

    def _describe(self, issue: Issue) -> str:
        parts = {key: ends_of(getattr(issue, key), _PART_CHARACTERS) for key in issue.__struct_fields__}
        return self.store.prompts.render("findings/issue", **parts)


def claim_reruns(store: Store) -> tuple[list[Entry], str]:
    """A run for each scenario whose fix has reached the base, already counted; and why a base could not be fetched."""
    home, config, now = store.home, store.config, time.time()
    tips: dict[str, str] = {}
    due: dict[tuple[str, str, str], Entry] = {}
    problem = ""
    for finding in load_all(home):
        scenario, ticket = finding.scenario, records.load(home, finding.ticket)
        if not ticket or state_of(finding, ticket) != "delivered" or scenario.repo not in config.repos:
            continue
        if finding.only_in_release:
            continue
        mirror = Mirror(home, scenario.repo, config.repos[scenario.repo])
        if scenario.repo not in tips:
            try:
                tips[scenario.repo] = mirror.fetch_base()
            except DroplineError as error:
                tips[scenario.repo] = ""
                problem = f"cannot tell whether a fix has reached the base: {first_line(str(error))}"
        tip = tips[scenario.repo]
        is_time = tip and _may_rerun(finding, tip, now, config.retries)
        if is_time and has_landed(mirror, finding, ticket, tip, now):
            reruns = finding.reruns + 1
            save(home, replace(finding, reruns=reruns, landed_in=tip, not_before=now + config.retry_delay(reruns)))
            agent = finding.agent if finding.agent in config.agents else scenario_agent(config, scenario.repo)
            due.setdefault((scenario.repo, scenario.name, scenario.text), Entry(scenario, agent, "source"))
    return list(due.values()), problem


def _may_rerun(finding: Finding, tip: str, now: float, retries: int) -> bool:
    """Once reruns have failed too often, each new commit on the base is worth one more."""
    return now >= finding.not_before and (finding.reruns <= retries or tip != finding.landed_in)


def likeness(one: Issue, other: Issue) -> float:
    """From 0 to 1: the words that each part shares with the other's. The same title is at least `SURE`."""
    parts = [(weight, _words(getattr(one, key)), _words(getattr(other, key))) for key, weight in _WEIGHTS.items()]
    parts = [(weight, ours, theirs) for weight, ours, theirs in parts if ours or theirs]
    shared = sum(weight * len(a & b) / math.sqrt(len(a) * len(b)) for weight, a, b in parts if a and b)
    score = shared / sum(weight for weight, _, _ in parts) if parts else 0
    return SURE + (1 - SURE) * score if _folded(one.title) == _folded(other.title) else score


def is_repeat(one: Issue, other: Issue) -> bool:
    """Within one report. Anything less alike was meant as two issues."""
    return all(_folded(getattr(one, key)) == _folded(getattr(other, key)) for key in ("title", "reproduction"))


def scores(issues: Mapping[int, Issue], known: Mapping[str, Sequence[Issue]]) -> dict[tuple[int, str], float]:
    """Each issue against each finding, by the nearest of the wordings that the finding has had."""
    return {
        (number, finding): max(likeness(issue, each) for each in wordings)
        for number, issue in issues.items()
        for finding, wordings in known.items()
    }


def pair(scored: Mapping[tuple[int, str], float], least: float) -> dict[int, str]:
    """The nearest first, and each issue and each finding at most once."""
    pairs: dict[int, str] = {}
    for (number, finding), score in sorted(scored.items(), key=lambda item: -item[1]):
        if score >= least and number not in pairs and finding not in pairs.values():
            pairs[number] = finding
    return pairs


def _folded(text: str) -> str:
    return " ".join(text.casefold().split()).rstrip(".")


def _words(text: str) -> set[str]:
    text = text[:2000].casefold()
    words = {word for word in re.findall(rf"[^\W_{_UNSPACED}]+", text) if word not in _FILLER}
    stems = {re.sub(r"(?<=\w{3})(?:ing|ed|es|e|s)$", "", word) for word in words}
    return stems | set(re.findall(rf"(?=([{_UNSPACED}]{{2}}))", text))
