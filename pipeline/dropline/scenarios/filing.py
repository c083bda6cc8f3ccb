"""What a run does to the findings: each issue becomes a draft or adds to one, and a fix is confirmed or reopened.

A finding is saved before its ticket is touched, and says what is to be done, so filing a run again repeats nothing.
"""

import time
from collections.abc import Callable, Mapping
from contextlib import suppress

from msgspec.structs import replace

from dropline.config.core import scenario_settings
from dropline.git.mirror import Mirror
from dropline.home import HELD
from dropline.llm.client import TriageModel
from dropline.llm.replies import closed_object
from dropline.scenarios import findings, matching
from dropline.scenarios.findings import Effect, Finding, Sighting
from dropline.scenarios.report import Issue
from dropline.scenarios.runs import Run
from dropline.store import records
from dropline.store.store import Store
from dropline.task import message_transitions, transitions
from dropline.task.change import Change, Task
from dropline.task.record import SCENARIO, Grant, Input, new_id
from dropline.task.states import WaitReason
from dropline.util.errors import DroplineError, Transient
from dropline.util.text import ends_of, one_line
from dropline.work import drafts

_WORDINGS = 6
_ADDITIONS = 3  # how often a draft gains new words; after that, only lines in its log
_CANDIDATES = 5
_PART_CHARACTERS = 2000
_FATES: dict[Effect, str] = {
    "drafted": "new, drafted as {}",
    "reopened": "reopened as {}",
    "added": "known, as {}",
    "ignored": "rejected before, as {}",
}


class Filing:
    def __init__(self, store: Store, run: Run, tell: Callable[[str], object]) -> None:
        self.store = store
        self.run = run
        self.facts = run.run
        self.tell = tell
        self.repo = self.facts.scenario.repo
        self.mirror = Mirror(store.home, self.repo, store.config.repos[self.repo])
        self.known = {each.id: each for each in findings.load_all(store.home) if each.scenario.repo == self.repo}

    def file(self) -> list[str]:
        """Returns what became of each issue."""
        issues = self.run.issues or ()
        firsts = [next(n for n, other in enumerate(issues) if matching.is_repeat(issue, other)) for issue in issues]
        tested = [each for each in self.known.values() if self._is_put_to_the_test(each)]
        # What a rerun turns up may be the fix's doing, so it counts towards the same limit.
        turn = max((each.turn + 1 for each in tested), default=0) if self.facts.is_rerun else 0
        filed = {s.number: each for each in self.known.values() for s in each.sightings if s.run == self.facts.id}
        unfiled = {number: issues[number] for number in firsts if number not in filed}
        matches = self._match(unfiled, taken={each.id for each in filed.values()})
        for number, issue in unfiled.items():
            known = self.known.get(matches.get(number, ""))
            filed[number] = self._seen_again(known, number, issue) if known else self._new(number, issue, turn)
            findings.save(self.store.home, filed[number])
        fates = {number: self._carry_out(finding) for number, finding in sorted(filed.items())}
        for finding in tested if self.run.is_whole else ():
            if all(finding.id != each.id for each in filed.values()):
                self._confirm(finding)
        return [fates[number] for number in firsts]

    def _is_put_to_the_test(self, finding: Finding) -> bool:
        ours, theirs = self.facts.scenario, finding.scenario
        return not finding.fixed_by and (ours.name, ours.text) == (theirs.name, theirs.text) and self._has_fix(finding)

    def _has_fix(self, finding: Finding) -> bool:
        """Whether what was tried held the finding's fix. A release may lag, so it is never taken to."""
        if not self.facts.commit or not (ticket := records.load(self.store.home, finding.ticket)):
            return False
        return findings.has_landed(self.mirror, finding, ticket, self.facts.commit, self.facts.started)

    def _match(self, issues: Mapping[int, Issue], taken: set[str]) -> dict[int, str]:
        """Code pairs what is plain. In doubt a model may choose among code's candidates, or else code goes by words."""
        scored = matching.scores(issues, {key: each.wordings for key, each in self.known.items() if key not in taken})
        pairs = matching.pair(scored, matching.SURE)
        undecided = [number for number in issues if number not in pairs]
        for number in list(undecided) if self.store.config.triage_model else ():
            near = sorted(((score, key) for (n, key), score in scored.items() if n == number), reverse=True)
            keys = [key for score, key in near if score >= matching.POSSIBLE and key not in pairs.values()]
            if keys and (choice := self._ask_which(issues[number], keys[:_CANDIDATES])) is not None:
                undecided.remove(number)
                pairs |= {number: choice} if choice else {}
        left = {(n, key): score for (n, key), score in scored.items() if n in undecided and key not in pairs.values()}
        return pairs | matching.pair(left, matching.LIKELY)

    def _ask_which(self, issue: Issue, keys: list[str]) -> str | None:
        """One of the keys, "" for none of them, or None without a valid answer."""
        known = {key: self._describe(self.known[key].issue) for key in keys}
        values, choices = {"issue": self._describe(issue), "known": known}, [*keys, "none"]
        schema = closed_object({"same_as": {"type": "string", "enum": choices}})
        deadline = time.monotonic() + self.store.config.router.timeout
        with suppress(DroplineError):
            answer = TriageModel(self.store).ask("findings/match", values, schema, [self.facts.id], deadline)
            if isinstance(answer, dict) and (choice := answer.get("same_as")) in choices:
                return "" if choice == "none" else str(choice)
        return None

    def _new(self, number: int, issue: Issue, turn: int) -> Finding:
        facts, task_id = self.facts, new_id(f"{SCENARIO}\0{self.facts.id}\0{number}")
        sighting = Sighting(facts.id, number, facts.started, "drafted")
        return Finding(task_id, facts.scenario, facts.agent, (issue,), (task_id,), (sighting,), turn)

    def _seen_again(self, finding: Finding, number: int, issue: Issue) -> Finding:
        facts, ticket = self.facts, records.load(self.store.home, finding.ticket)
        state = findings.state_of(finding, ticket)
        effect: Effect = "ignored" if state == "rejected" else "added"
        if self._has_fix(finding):
            effect = "reopened"
            tickets = (*finding.tickets, new_id(f"{SCENARIO}\0{facts.id}\0{number}"))
            finding = Finding(
                finding.id, facts.scenario, facts.agent, finding.wordings, tickets, finding.sightings, finding.turn + 1
            )
        elif facts.scenario.name == finding.scenario.name:
            finding = replace(finding, scenario=facts.scenario, agent=facts.agent)
        first, *later = [*finding.wordings, issue]
        sightings = (*finding.sightings, Sighting(facts.id, number, facts.started, effect))
        return replace(finding, wordings=(first, *later[1 - _WORDINGS :]), sightings=sightings)

    def _carry_out(self, finding: Finding) -> str:
        effect = next(each.effect for each in finding.sightings if each.run == self.facts.id)
        if effect == "reopened":
            self._note(finding.tickets[-2], f"run {self.facts.id} still shows it; reopened as {finding.ticket}")
        if effect in ("drafted", "reopened") and not records.load(self.store.home, finding.ticket):
            self._draft(finding)
        if effect == "added":
            is_reworded = finding.issue not in finding.wordings[:-1]
            words = self._describe(finding.issue) if is_reworded else ""
            self._note(finding.ticket, f"seen again in run {self.facts.id} of {self.facts.scenario.name}", words)
        fate = _FATES[effect].format(finding.ticket)
        self.tell(f"{finding.issue.severity}: {finding.issue.title} ({fate})")
        return fate

    def _draft(self, finding: Finding) -> None:
        config, scenario, title = self.store.config, self.facts.scenario, one_line(finding.issue.title, 120)
        earlier = records.load(self.store.home, finding.tickets[-2]) if finding.tickets[1:] else None
        words = self.store.prompts.render(
            "findings/draft", issue=self._describe(finding.issue), run=self.facts, earlier=earlier
        )
        asked_by, scope = one_line(f"the scenario {scenario.name}", 120), config.repos[self.repo].scope
        grant = Grant(asked_by, SCENARIO, "", self.repo, scope, None)
        waiting, limit = WaitReason.DRAFT, scenario_settings(config).reopens
        reason = f"{'reopened' if earlier else 'found'} by run {self.facts.id}, for {drafts.reach(self.repo, scope)}"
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
        self._note(finding.ticket, f"confirmed fixed by run {self.facts.id}, on {self.facts.commit}")
        findings.save(self.store.home, replace(finding, fixed_by=self.facts.id, landed_in=self.facts.commit))
        self.tell(f"confirmed fixed: {finding.issue.title} ({finding.ticket})")

    def _note(self, task_id: str, note: str, words: str = "") -> None:
        def decide(task: Task) -> Change | None:
            record = task.record
            if any(f"run {self.facts.id}" in row for row in task.document.log):
                return None
            # Once it is released, its agent reads nothing that neither a person nor triage has seen.
            if not words or task.place.folder is not HELD or record.grant or len(record.inputs) >= _ADDITIONS:
                return transitions.log(task, note)
            said = Input("context", f"scenario run {self.facts.id}", words, self.facts.started)
            return transitions.log(task, note, said)

        self.store.update(task_id, decide)

    def _describe(self, issue: Issue) -> str:
        parts = {key: ends_of(getattr(issue, key), _PART_CHARACTERS) for key in issue.__struct_fields__}
        return self.store.prompts.render("findings/issue", **parts)
