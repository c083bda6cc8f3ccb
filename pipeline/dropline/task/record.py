"""What Dropline knows about a task. A file's own keys count only where they match this.

A `Record` is a request until it has a `Ticket`. stored.py turns it into the flat JSON object on disk, and back.
The parts are dataclasses, because mypy checks `dataclasses.replace`. Those that are stored as they are, are structs.
"""

import hashlib
import re
import secrets
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Literal

from msgspec import Struct, structs

from dropline.config.core import NO_REPO, Repo
from dropline.config.features import Level
from dropline.home import ARCHIVE, DONE, PUSHED, Folder, Place
from dropline.home import FORMAT as FORMAT  # every record is made with it
from dropline.task import layout
from dropline.task.layout import Block, Section
from dropline.task.plan import Subtask, in_order
from dropline.task.review import ChecksVerdict, Picture, Review, Run, Uncommitted
from dropline.task.review import Spending as Spending
from dropline.task.states import EndReason, Failure, WaitReason
from dropline.util.text import fenced, visible

Kind = Literal[
    "person",  # the operator's notes, or a member's follow-up: it steers the work
    "context",  # members talking among themselves: worth knowing, asks for nothing
    "system",  # Dropline's own note, such as a failed check
    "agent",  # what an earlier run answered
]
Status = Literal["done", "answer", "question", "nothing", "handback", "failed", "split"]
OPERATOR = "operator"
SCENARIO = "scenario"
LESSON = "lesson"
AUTO_APPROVER = "auto-approve"
BY_MERGING = "nobody yet: merging its draft is the approval"
MOST_OVERLAPS = 5
THREAD_ID = re.compile(r"t-[0-9a-f]{12}")

Signal = Literal["", "check", "claim", "invitation"]  # a failed check, an issue that nobody has taken, a meeting
Admitted = Literal["", "explicit", "candidate", "talk", "control"]  # what the gate took a message for

_LETTERS = "abcdefghjkmnpqrstuvwxyz"  # none that is mistaken for a digit


class Input(Struct, frozen=True, omit_defaults=True):
    kind: Kind
    author: str
    text: str
    at: float
    message: str = ""  # the id of the channel message that it came in
    thread: str = ""
    in_report: bool = False  # the file's report shows it, until something else is said
    round: int = 0  # for an agent's reply, the round that it ended

    @classmethod
    def from_system(cls, text: str) -> "Input":
        return cls("system", "system", text, time.time())


@dataclass(frozen=True)
class Outcome:
    """A claim. Code decides from the diff and the checks whether it holds."""

    status: Status
    summary: str
    plan: str = ""
    subject: str = ""  # a proposed first line for the commit message
    tasks: tuple[Subtask, ...] = ()  # with the status `split`, once the agent has made a plan


def new_id(seed: str = "") -> str:
    """Starts with a letter, so that no reader takes it for a number. The same `seed` gives the same id."""
    number = int.from_bytes(hashlib.sha256(seed.encode()).digest()[:8]) if seed else secrets.randbits(64)
    digits = ""
    for alphabet in (_LETTERS, *[_LETTERS + "23456789"] * 7):
        number, index = divmod(number, len(alphabet))
        digits += alphabet[index]
    return digits


class Origin(Struct, frozen=True, omit_defaults=True):
    """A channel's keys, as they were when the file was first seen."""

    source: str
    event: str = ""
    thread: str = ""
    sender: str = ""
    addressed: bool = False
    url: str = ""
    subject: str = ""  # a title for the work, such as the issue's
    signal: Signal = ""
    doubt: str = ""  # why the fetcher cannot vouch that the text is what the sender meant
    credit: str = ""  # the sender as a commit's co-author
    private: bool = False  # not the whole team can read it: a direct message, a mail, a private group
    room: str = ""  # where its thread is, if others there have the same readers
    recipients: tuple[str, ...] = ()  # who gets a drafted reply, where the thread alone does not say

    def task_ids(self) -> Iterator[str]:
        """An event's id follows from the event. The later ones are for a clash with another task's."""
        return (new_id(f"{self.source}\0{self.event}\0{attempt}") for attempt in count())

    def refused_ids(self) -> Iterator[str]:
        """For a message that is refused on sight. They differ, so that a stranger cannot use up a member's event."""
        return (new_id(f"{self.source}\0{self.event}\0{self.sender}\0refused\0{attempt}") for attempt in count())

    @property
    def audience(self) -> str:
        """Names who can read a private message. Empty for one that the whole team can."""
        if not self.private:
            return ""
        readers = sorted({name.lower() for name in (self.sender, *self.recipients)}) if self.recipients else []
        return " ".join(readers) or f"{self.source} {self.room or self.thread or self.event}"


class Grant(Struct, frozen=True):
    """Written once. Anything more needs a new ticket."""

    asked_by: str
    rule: str
    policy: str
    repo: str
    repo_scope: tuple[str, ...]
    scope: tuple[str, ...] | None  # the task's own, which narrows the repository's
    agent: str = ""  # chosen by the triage rule
    terms: str = ""  # a digest of the triage rule as it stood
    base: str = ""  # the task's own, in place of the repository's
    plan_scope: tuple[str, ...] | None = None  # for a part, the scope of its plan

    def applied_to(self, repo: Repo) -> Repo:
        return structs.replace(repo, base=self.base or repo.base)

    def scopes(self, repository_now: tuple[str, ...]) -> list[tuple[str, ...]]:
        """A path must be in them all. A wider configuration does not widen a grant, and a narrower one narrows it."""
        return [*filter(None, [self.scope, self.plan_scope]), self.repo_scope, repository_now]

    def __str__(self) -> str:
        paths = ", ".join(self.scope or self.repo_scope)
        where = f"{self.base} of {self.repo}" if self.base else self.repo
        right = "have a text drafted" if self.repo == NO_REPO else f"change {where} ({paths})"
        return f"{self.asked_by} may {right} by rule {self.rule}, policy {self.policy}"


class Verdict(Struct, frozen=True):
    """The model's scores for a candidate, and what code made of them."""

    relevance: Level
    risk: Level
    matched: tuple[str, ...]
    quote: str
    ruling: Literal["accept", "doubt", "noise"]
    terms: dict[str, str]  # a digest of each rule that the model was shown

    def __str__(self) -> str:
        rules = f"rule {', '.join(self.matched)}" if self.matched else "no rule"
        return f"{self.ruling} (relevance {self.relevance}, risk {self.risk}, {rules})"


class Route(Struct, frozen=True, omit_defaults=True):
    """Where a message goes. A model may propose this, and there is no room in it for words."""

    action: Literal["new", "add", "stop", "status", "ignore"]
    ticket: str = ""


class Round(Struct, frozen=True, omit_defaults=True):
    """A round that has not ended."""

    attempts: int = 0
    repairs: int = 0
    cuts: int = 0  # how often the connection to its machine was lost
    outages: int = 0  # how often its checks could not run
    heard: int = 0  # how many of the record's inputs the agent had been given when it made its claim
    claim: Outcome | None = None  # the agent has finished, and only the checks remain


class Problem(Struct, frozen=True, omit_defaults=True):
    """What stands above the review: the whole cause, and what to do about it."""

    kind: Literal["waiting", "failed", "edited", "other"]
    cause: str
    advice: str  # Markdown
    subject: str = ""  # its `WaitReason` or `Failure`, or the heading of any other kind
    uncommitted: Uncommitted | None = None

    @classmethod
    def waiting(cls, why: WaitReason, cause: str, advice: str) -> "Problem":
        return cls("waiting", visible(cause), advice, str(why))

    @classmethod
    def failure(cls, cause: str, advice: str, why: Failure = Failure.ERROR) -> "Problem":
        return cls("failed", visible(cause), advice, str(why))

    @property
    def heading(self) -> str:
        if self.kind == "waiting":
            return f"Waiting: {self.subject.replace('_', ' ')}"
        return {"failed": "What went wrong", "edited": "This file was edited meanwhile"}.get(self.kind, self.subject)

    @property
    def sections(self) -> list[Section]:
        blocks = [Block("text", self.cause), Block("prose", self.advice)]
        blocks = [block for block in blocks if block.text]
        sections = [Section("problem", self.heading, blocks, level=2)] if blocks else []
        return sections + self._uncommitted_sections

    @property
    def _uncommitted_sections(self) -> list[Section]:
        return layout.uncommitted_sections(self.uncommitted or Uncommitted(), has_failed=self.kind != "waiting")

    def __str__(self) -> str:
        parts = [f"## {self.heading}\n\n{fenced(self.cause)}\n{self.advice}\n" if self.heading else self.advice]
        if self.uncommitted:
            parts.append(layout.markdown(self._uncommitted_sections))
        return "\n".join(filter(None, parts))


@dataclass(frozen=True, slots=True)
class Wait:
    why: WaitReason
    reason: str = ""  # one line, for a person
    not_before: float = 0
    missing_parents: tuple[str, ...] = ()  # the words in `after` that name no task
    chain_break: str = ""  # which ancestor holds it up, and what became of that


@dataclass(frozen=True, slots=True)
class End:
    why: EndReason
    reason: str = ""  # one line, for a person
    by: str = ""  # the person who ended it, if they gave no reason


@dataclass(frozen=True, slots=True)
class Admission:
    """What the gate, triage and the router made of a channel's message."""

    kind: Admitted = ""
    by_stranger: bool = False
    released: bool = False  # a person has authorised it, whatever the channel's and triage's rules say
    verdict: Verdict | None = None
    route: Route | None = None
    triage_failures: int = 0  # calls to the triage model that gave nothing


@dataclass(frozen=True, slots=True)
class Conversation:
    """Whom a ticket listens to and answers."""

    threads: tuple[str, ...] = ()  # those that it subscribes to
    reply_to: Origin | None = None  # the message that started the latest round
    steerers: tuple[Origin, ...] = ()  # each member who has steered it, once for each thread
    audiences: tuple[tuple[str, str], ...] = ()  # the channel and audience of each private message delivered to it
    channel_repo: str = ""  # for a text: the repo of the channel that asked, whose members may steer it
    reply_due: bool = False  # its sender is waiting for an answer
    silent: bool = False  # nobody asked, and it says nothing unless code has evidence
    credits: tuple[str, ...] = ()  # those who asked and reviewed, as co-authors
    assigned: bool = False  # its issue is assigned to the agent
    announced: str = ""  # the commit that its thread was told of
    check_rounds: int = 0  # rounds that failed checks have started since a person last spoke


@dataclass(frozen=True, slots=True)
class Rounds:
    number: int = 0  # of the latest
    open: Round | None = None
    inputs_read: int = 0  # how many of the record's inputs earlier rounds have dealt with
    continues: bool = False  # a budget cut the round short, so a release starts no new one
    is_reply: bool = False  # a person's reply started the coming round, so it may take a reply slot
    worker: str = ""  # names the one process that may end the running attempt
    ran: str = ""
    machine: str = ""  # where the latest ran, unless that was here
    lessons: tuple[str, ...] = ()  # each that its agents were given, in any round


class Checked(Struct, frozen=True):
    """What one round left."""

    round: int
    base: str
    commit: str
    summary: str
    only_merged: bool = False  # git alone brought it up to date, and its own change is as it was


@dataclass(frozen=True, slots=True)
class Code:
    """A ticket's work on a repository."""

    base: str = ""
    built_on: Mapping[str, str] = field(default_factory=dict)  # the commit of each parent that its base contains
    merge: str = ""  # a newer base, which the next round must reconcile its work with
    commit: str = ""  # the newest commit that passed the checks
    details: Review | None = None  # the review of that commit
    old_wording: str = ""  # see `report.review_text`
    verified: bool = False  # its verdict is `passed`
    summaries: tuple[str, ...] = ()  # of each of its commits, if it goes out as a pull request
    files: tuple[str, ...] = ()  # the paths that its commit changes, or the first of very many
    overlaps: Mapping[str, str] = field(default_factory=dict)  # a line for each open ticket that changed those too
    pictures: tuple[Picture, ...] = ()
    returns: int = 0  # how often the merge queue has sent it back since a person last acted
    history: tuple[Checked, ...] = ()  # oldest first
    conflicts: Mapping[str, str] = field(default_factory=dict)  # a line for each such ticket, and under "" the base
    conflicted: tuple[str, ...] = ()  # the paths for which it was last sent back, until it is pushed
    slug: str = ""  # its first title, for the name of its branch
    branch: str = ""  # where it was pushed
    is_own_branch: bool = False  # and not the base
    pull: Origin | None = None  # its pull request, as a thread to speak in

    @property
    def verdict(self) -> ChecksVerdict:
        if self.details and self.details.tests:
            return self.details.verdict
        return "passed" if self.verified else "unverified"


@dataclass(frozen=True, slots=True)
class Text:
    """What a ticket with no repository delivers."""

    text: str
    hash: str
    old_wording: str = ""  # see `report.review_text`
    run: Run | None = None


@dataclass(frozen=True, slots=True)
class Plan:
    """What a ticket that is split delivers."""

    text: str = ""  # its Markdown, as the agent proposed it or as a person approved it
    hash: str = ""
    summary: str = ""
    tasks: tuple[Subtask, ...] = ()
    uncovered: tuple[str, ...] = ()  # the passages of the spec that no task quotes
    run: Run = field(default_factory=Run)
    parts: Mapping[str, str] = field(default_factory=dict)  # each task's id, once they are being made
    old_wording: str = ""  # see `report.review_text`

    @property
    def in_order(self) -> list[Subtask]:
        return in_order(self.tasks)


class Part(Struct, frozen=True, omit_defaults=True):
    """A ticket's place in a plan."""

    plan: str  # its id
    name: str
    origin: Origin | None = None  # the plan's
    stands_alone: bool = False  # it was rejected with its plan, or that was deleted


@dataclass(frozen=True, slots=True)
class Approval:
    revision: str
    by: str


@dataclass(frozen=True, slots=True)
class Delivery:
    """How far a revision, which is a commit or the hash of a text or a plan, has come on its way out."""

    destination: str = ""  # where the review says that it will go
    shown: str = ""  # the revision that last arrived in 5-done, and so the only one that a person can approve
    approval: Approval | None = None
    attempts: int = 0
    pushing: str = ""  # noted before a push, so that a crash cannot cause a second one
    pushed: str = ""

    @property
    def approved(self) -> str:
        return self.approval.revision if self.approval else ""

    @property
    def is_pending(self) -> bool:
        return self.approved not in ("", self.pushed)


@dataclass(frozen=True, slots=True)
class Ticket:
    """All that a request gains with its grant."""

    grant: Grant
    conversation: Conversation = Conversation()
    rounds: Rounds = Rounds()
    work: Code | Text | Plan = field(default_factory=Code)
    delivery: Delivery = Delivery()


NO_GRANT = Grant("", "", "", "", (), None)  # for a stored record that has work but no grant; it allows nothing
_NO_TICKET = Ticket(NO_GRANT)
_NO_CODE = Code()


@dataclass(frozen=True, slots=True)
class Record:
    id: str
    format: int
    created: float
    version: int = 0  # counts the changes; 0 until the first is saved
    place: Place | None = None  # None for a file that is new, or gone
    moved: float = 0

    origin: Origin | None = None
    asked_by: str = ""
    request: str = ""  # a digest of the words last worked from
    sent_by: str = ""  # the person who sent it to 1-inbox, until the gate has seen that
    inherits: Grant | None = None  # a draft's parent's, which its own can never be wider than
    replaces: str = ""
    replaced_by: str = ""
    copy_of: str = ""
    after: tuple[str, ...] = ()  # the ids of the parents that its `after` names
    after_as: tuple[str, ...] = ()  # the word in `after` for each of them
    part: Part | None = None

    inputs: tuple[Input, ...] = ()
    steered: bool = False  # a channel's words have reached it, so it is never approved automatically
    stopped_by: str = ""  # the member who stopped it; the operator's stop is not theirs to undo
    restored: bool = False  # the home that a backup came from may have gone on with it, and nobody has acted since
    commands: tuple[str, ...] = ()  # the ids of the last control messages that changed it

    status: Wait | End | None = None
    problem: Problem | None = None
    spending: Spending | None = None
    admission: Admission = Admission()
    ticket: Ticket | None = None

    def with_parts(self, *parts: Conversation | Rounds | Code | Text | Plan | Delivery) -> "Record":
        """With these parts of its ticket replaced. A request has no such parts, and a text no code."""
        ticket = self.ticket or _NO_TICKET
        for part in parts:
            if isinstance(part, Conversation):
                ticket = replace(ticket, conversation=part)
            elif isinstance(part, Rounds):
                ticket = replace(ticket, rounds=part)
            elif isinstance(part, Delivery):
                ticket = replace(ticket, delivery=part)
            elif isinstance(part, Text | Plan) or isinstance(ticket.work, Code):
                ticket = replace(ticket, work=part)
            elif part != _NO_CODE:
                raise ValueError(f"task {self.id} delivers a text or a plan, so it cannot have code")
        if self.ticket:
            return replace(self, ticket=ticket)
        if ticket != _NO_TICKET:
            raise ValueError(f"task {self.id} has no grant, so it cannot have a ticket's parts")
        return self

    def with_inputs(self, *inputs: Input) -> "Record":
        return replace(self, inputs=(*self.inputs, *inputs))

    # A part that it does not have reads as empty.

    @property
    def grant(self) -> Grant | None:
        return self.ticket.grant if self.ticket and self.ticket.grant is not NO_GRANT else None

    @property
    def conversation(self) -> Conversation:
        return (self.ticket or _NO_TICKET).conversation

    @property
    def rounds(self) -> Rounds:
        return (self.ticket or _NO_TICKET).rounds

    @property
    def work(self) -> Code | Text | Plan:
        return (self.ticket or _NO_TICKET).work

    @property
    def code(self) -> Code:
        return self.work if isinstance(self.work, Code) else _NO_CODE

    @property
    def plan(self) -> Plan | None:
        return self.work if isinstance(self.work, Plan) else None

    @property
    def asked_in(self) -> Origin | None:
        """The message that asked for it, or for its plan."""
        return self.part.origin if self.part else self.origin

    @property
    def delivery(self) -> Delivery:
        return (self.ticket or _NO_TICKET).delivery

    @property
    def revision(self) -> str:
        """What a person approves: its checked commit, or the hash of its text or its plan."""
        return self.work.commit if isinstance(self.work, Code) else self.work.hash

    @property
    def wait_reason(self) -> WaitReason | None:
        return self.status.why if isinstance(self.status, Wait) else None

    @property
    def end_reason(self) -> EndReason | None:
        return self.status.why if isinstance(self.status, End) else None

    @property
    def reason(self) -> str:
        return self.status.reason if self.status else ""

    @property
    def not_before(self) -> float:
        return self.status.not_before if isinstance(self.status, Wait) else 0

    @property
    def lacks_a_parent(self) -> bool:
        """It goes on by itself if the parent arrives, but most often the name is a slip that a person must fix."""
        return isinstance(self.status, Wait) and bool(self.status.missing_parents)

    @property
    def unread_inputs(self) -> tuple[Input, ...]:
        return self.inputs[self.rounds.inputs_read :]

    @property
    def folder(self) -> Folder | None:
        return self.place.folder if self.place else None

    @property
    def thread(self) -> str:
        """The id of the thread that it was said in. A message with no thread is one by itself."""
        if not self.origin:
            return ""
        return thread_id(self.origin.source, self.origin.thread or self.origin.event or self.id)

    @property
    def is_finding(self) -> bool:
        """Code drafted it from a scenario's report. No file can say that of itself."""
        return self.inherits is not None and self.inherits.rule == SCENARIO and not self.copy_of

    @property
    def is_lesson(self) -> bool:
        """It is a proposed lesson, and never becomes a ticket. No file can say that of itself."""
        return self.inherits is not None and self.inherits.rule == LESSON and not self.copy_of

    def branch_in(self, repo: Repo) -> str:
        """The name of its own branch. It keeps the one that it has been pushed to."""
        if self.code.is_own_branch:
            return self.code.branch
        issue = re.search(r"/issues/(\d+)", self.origin.url) if self.origin else None
        return repo.branch_for(self.id, self.code.slug, issue[1] if issue else "")

    def destination_in(self, repo: Repo) -> str:
        assert self.grant
        return self.grant.applied_to(repo).destination(self.branch_in(repo))

    @property
    def has_landed(self) -> bool:
        """Its commit is in the base."""
        is_on_base = bool(self.code.branch) and not self.code.is_own_branch and self.delivery.pushed == self.revision
        return self.end_reason is EndReason.MERGED or is_on_base

    @property
    def resting_folder(self) -> Folder:
        """Where a ticket with a revision belongs while nothing is being done to it."""
        return PUSHED if self.delivery.pushed == self.revision else DONE

    @property
    def ended(self) -> bool:
        return self.folder in (None, ARCHIVE)


def thread_id(source: str, thread: str) -> str:
    return "t-" + hashlib.sha256(f"{source}\0{thread}".encode()).hexdigest()[:12]
