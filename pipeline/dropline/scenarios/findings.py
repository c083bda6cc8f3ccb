"""A finding: one flaw across runs, the tickets that it has had, and where it stands."""

from contextlib import suppress
from typing import Literal

from msgspec import Struct

from dropline import git
from dropline.git.mirror import Mirror
from dropline.home import ERROR, HELD, PUSHED, Home
from dropline.scenarios import runs
from dropline.scenarios.files import Scenario
from dropline.scenarios.report import Issue
from dropline.task.record import Record
from dropline.task.states import EndReason
from dropline.util import fs
from dropline.util.errors import DroplineError

Effect = Literal["drafted", "reopened", "added", "ignored"]
State = Literal["held", "in progress", "failed", "delivered", "fixed", "rejected", "lost"]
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

    @property
    def issue(self) -> Issue:
        return self.wordings[-1]

    @property
    def ticket(self) -> str:
        return self.tickets[-1]


def save(home: Home, finding: Finding) -> None:
    fs.save_json(runs.folder_of(home) / "findings" / f"{finding.id}.json", finding)


def load_all(home: Home) -> list[Finding]:
    """Oldest first."""
    found = fs.load_json_folder(runs.folder_of(home) / "findings", Finding)
    return sorted(found, key=lambda finding: (finding.sightings[0].at, finding.sightings[0].number))


def state_of(finding: Finding, ticket: Record | None) -> State:
    if finding.fixed_by:
        return "fixed"
    if not ticket:
        return "lost"
    # A person who archives a ticket's own branch gives it up. What was pushed to the base stays there.
    is_given_up = (
        ticket.end_reason in (EndReason.CLOSED, EndReason.REJECTED, EndReason.DELETED)
        and ticket.code.branch == f"dropline/{ticket.id}"
    )
    if claims_a_fix(ticket) and not is_given_up:
        return "delivered"
    if ticket.ended:
        return "rejected"
    return "held" if ticket.folder is HELD else "failed" if ticket.folder is ERROR else "in progress"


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
    with suppress(DroplineError):
        trailer = f"--grep=Dropline-Task: {ticket.id}"
        if git.local(mirror.path, "rev-list", "-1", "-F", trailer, commit, f"^{ticket.code.base}").stdout:
            return True
        merge = mirror.merge(commit, ticket.delivery.pushed)
        return not merge.conflicts and not mirror.touched(commit, merge.tree)
    return False
