"""What the line knows about a task. A file's own keys count only where they match this."""

import hashlib
import re
import secrets
from collections.abc import Iterator
from itertools import count
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from dropline.config.core import NO_REPO
from dropline.config.features import Level
from dropline.folders import ARCHIVE, DONE, PUSHED, Folder
from dropline.formats import FORMAT as FORMAT  # every record is made with it
from dropline.home import Place
from dropline.task.inputs import Input
from dropline.task.outcome import Outcome
from dropline.task.review import Picture, Review
from dropline.text import fenced

OPERATOR = "operator"
SCENARIO = "scenario"
MOST_OVERLAPS = 5
THREAD_ID = re.compile(r"t-[0-9a-f]{12}")

Signal = Literal["", "check", "claim", "invitation"]  # a failed check, an issue that nobody has taken, a meeting

_LETTERS = "abcdefghjkmnpqrstuvwxyz"  # none that is mistaken for a digit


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

    def __str__(self) -> str:
        paths = ", ".join(self.scope or self.repo_scope)
        deed = "have a text drafted" if self.repo == NO_REPO else f"change {self.repo} ({paths})"
        return f"{self.asked_by} may {deed} by rule {self.rule}, policy {self.policy}"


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


class Record(Struct, frozen=True, omit_defaults=True):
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
    grant: Grant | None = None
    inherits: Grant | None = None  # a draft's parent's, which its own can never be wider than
    replaces: str = ""
    copy_of: str = ""
    after: tuple[str, ...] = ()  # the ids of the parents that its `after` names
    after_as: tuple[str, ...] = ()  # the word in `after` for each of them
    replaced_by: str = ""

    admitted: Literal["", "explicit", "candidate", "talk", "control"] = ""
    by_stranger: bool = False
    released: bool = False  # a person has authorised it, whatever the channel's and triage's rules say
    verdict: Verdict | None = None
    route: Route | None = None
    desk_failures: int = 0  # calls to the triage model that gave nothing

    threads: tuple[str, ...] = ()  # those that a ticket subscribes to
    reply_to: Origin | None = None  # the message that started the latest round
    steerers: tuple[Origin, ...] = ()  # each member who has steered it, once for each thread
    audiences: tuple[tuple[str, str], ...] = ()  # the channel and audience of each private message delivered to it
    channel_repo: str = ""  # for a text: the repo of the channel that asked, whose members may steer it
    owed: bool = False  # its sender is waiting to hear
    silent: bool = False  # nobody asked, and it says nothing unless code has evidence
    is_reply: bool = False  # a person's reply started the coming round, so it may take a reply slot
    steered: bool = False  # a channel's words have reached it, so it is never approved automatically
    stopped_by: str = ""  # the member who stopped it; the operator's stop is not theirs to undo
    commands: tuple[str, ...] = ()  # the ids of the last control messages that changed it
    credits: tuple[str, ...] = ()  # those who asked and reviewed, as co-authors
    claimed: bool = False  # its issue is assigned to the agent
    check_rounds: int = 0  # rounds that failed checks have started since a person last spoke
    announced: str = ""  # the commit that its thread was told of

    waiting: str = ""
    reason: str = ""
    outcome: str = ""
    not_before: float = 0
    trouble: str = ""  # the same for a reader: the whole cause, and what to do

    inputs: tuple[Input, ...] = ()
    heard: int = 0  # how many of them earlier rounds have dealt with
    round: int = 0
    open_round: Round | None = None
    round_goes_on: bool = False  # a budget cut it short, so a release starts no new one
    worker: str = ""  # names the one process that may end the running attempt
    ran: str = ""
    machine: str = ""  # where its latest round ran, unless that was here
    cost: str = ""
    tokens: str = ""

    base: str = ""
    built_on: dict[str, str] = {}  # the commit of each parent that its base contains
    merge: str = ""  # a newer base, which the next round must reconcile its work with
    commit: str = ""  # the newest commit that passed the checks
    review: str = ""  # the report on that commit
    details: Review | None = None  # the same as values
    verified: bool = False
    checks: tuple[str, ...] = ()  # each with its output, for a pull request's body
    evidence: str = ""
    files: tuple[str, ...] = ()  # the paths that its commit changes, or the first of very many
    overlaps: dict[str, str] = {}  # the open tickets that changed some of those too, each with a line that says so
    pictures: tuple[Picture, ...] = ()
    text: str = ""  # what it delivers in place of a commit; `commit` is then its hash
    changes: tuple[str, ...] = ()  # the summary of each of its commits
    destination: str = ""  # where the review says that it will go
    shown: str = ""  # the commit that last arrived in 5-done, and so the only one that a person can approve
    approved: str = ""
    approved_by: str = ""
    push_attempts: int = 0
    pushing: str = ""  # noted before a push, so that a crash cannot cause a second one
    returns: int = 0  # how often the merge queue has sent it back since a person last acted
    pushed: str = ""
    branch: str = ""
    pull: Origin | None = None  # its pull request, as a thread to speak in

    def changed(self, **fields: object) -> "Record":
        return replace(self, **fields)

    @property
    def folder(self) -> Folder | None:
        return self.place.folder if self.place else None

    @property
    def thread(self) -> str:
        """The id of the thread that it was said in. A message with no thread is one by itself."""
        if not (origin := self.origin):
            return ""
        return thread_id(origin.source, origin.thread or origin.event or self.id)

    @property
    def is_finding(self) -> bool:
        """Code drafted it from a scenario's report. No file can say that of itself."""
        return self.inherits is not None and self.inherits.rule == SCENARIO and not self.copy_of

    @property
    def report(self) -> str:
        return "\n".join(filter(None, [self.trouble, self.review, self._overlaps]))

    @property
    def _overlaps(self) -> str:
        if not self.overlaps or not self.review:
            return ""
        more = " There may be more." if len(self.overlaps) >= MOST_OVERLAPS else ""
        listed = fenced("\n".join(self.overlaps.values()))
        return f"### The same files\n\nThese tasks changed them too, so the later merge may conflict.{more}\n\n{listed}"

    @property
    def has_landed(self) -> bool:
        """Its commit is in the base."""
        is_on_base = bool(self.branch) and self.branch != f"dropline/{self.id}" and self.pushed == self.commit
        return self.outcome == "merged" or is_on_base

    @property
    def resting_folder(self) -> Folder:
        """Where a ticket with a commit belongs while nothing is being done to it."""
        return PUSHED if self.pushed == self.commit else DONE

    @property
    def ended(self) -> bool:
        return self.folder in (None, ARCHIVE)


def thread_id(source: str, thread: str) -> str:
    return "t-" + hashlib.sha256(f"{source}\0{thread}".encode()).hexdigest()[:12]
