"""One fetch of a GitHub channel: list, write the trigger files, and only then move the cursors."""

import time
from collections.abc import Sequence
from contextlib import suppress
from urllib.parse import quote

from dropline import fs
from dropline.channels import triggers
from dropline.channels.github import following, memory
from dropline.channels.github.api import Api
from dropline.channels.github.listing import Listing
from dropline.channels.github.memory import Memory
from dropline.channels.github.reading import Reader
from dropline.channels.github.shapes import Issue, login_of
from dropline.channels.github.webhook import Doorbell
from dropline.channels.kinds.github import GitHubSettings
from dropline.channels.protocol import Fetcher, Gone
from dropline.channels.secrets import read_secret
from dropline.channels.settings import learnt_folder
from dropline.channels.triggers import Trigger
from dropline.errors import ConfigError, Transient
from dropline.folders import ARCHIVE
from dropline.line import Line
from dropline.recall.pulls import pulls_of
from dropline.store import records
from dropline.store.outbox import say
from dropline.store.task import Change, Task
from dropline.task.record import Record, thread_id

_MOST_PASSES = 4
_AFTER_A_RING = (3, 25)  # seconds; what a webhook announces may not be listed yet


class GitHubFetcher(Fetcher):
    def __init__(self, line: Line, name: str, settings: GitHubSettings) -> None:
        self.line, self.name, self.settings = line, name, settings
        self.slug = self.settings.slug or ""
        self.api = Api(line.home, name, self.settings)
        self._doorbell: Doorbell | None = None
        self._echoes: list[float] = []

    def connect(self) -> None:
        if (address := self.settings.webhook) and not self._doorbell:
            try:
                self._doorbell = Doorbell(address, read_secret(self.name, variable=self.settings.webhook_secret_env))
            except (OSError, ConfigError) as error:
                raise Transient(f"channels.{self.name}: cannot listen for webhooks on {address} ({error}).") from None

    def wait(self, seconds: float) -> None:
        self._echoes = [at for at in self._echoes if at > time.time()]
        if not self._doorbell:
            time.sleep(seconds)
        elif self._doorbell.rings_within(min([seconds, *(at - time.time() for at in self._echoes)])):
            self._echoes = [time.time() + delay for delay in _AFTER_A_RING]

    def fetch(self) -> list[Trigger]:
        if not (before := memory.load(self.line.home, self.name, self.slug)):
            return self._begin()
        written: list[Trigger] = []
        for number in range(_MOST_PASSES):
            listing = Listing(self.api, before)
            written += self._pass(listing, claim=self.settings.claim and not number)
            memory.save(self.line.home, self.name, before := listing.finished())
            if not listing.is_behind:
                break
        return written

    def fetch_since(self, start: float) -> list[Trigger]:
        return self._pass(Listing(self.api, Memory(self.slug, start)), claim=False)

    def unrecorded(self, start: float | None) -> list[Trigger]:
        """The requests on GitHub that the line knows nothing of. Nothing is changed."""
        known = memory.load(self.line.home, self.name, self.slug)
        reader = Reader(
            self.line, Listing(self.api, Memory(self.slug, start or (known.start if known else time.time())))
        )
        found = reader.read([_number(ticket) for ticket in self._delivered()])
        return [
            trigger for trigger in found if reader.is_request(trigger) and not triggers.is_known(self.line, trigger)
        ]

    def fetch_issues(self, numbers: Sequence[int], labels: Sequence[str]) -> list[Trigger]:
        issues = [self.api.get(f"{self.api.repo}/issues/{number}", Issue) for number in numbers]
        for label in labels:
            listed = self.api.get_all(f"{self.api.repo}/issues?state=open&labels={quote(label, safe='')}", Issue)
            issues += sorted((issue for issue in listed if not issue.pull_request), key=lambda issue: issue.number)
        reader = Reader(self.line, Listing(self.api, Memory(self.slug, 0)))
        wanted = [reader.imported(issue) for issue in issues if not reader.has_ticket(issue)]
        return [trigger for trigger in wanted if triggers.write_for_operator(self.line, trigger)]

    def _begin(self) -> list[Trigger]:
        """The first fetch takes no backlog. What is already there in this same second is noted as seen."""
        self.api.call("GET", self.api.repo)
        listing = Listing(self.api, Memory(self.slug, self.api.now or time.time()))
        found = Reader(self.line, listing).read([])
        later = [trigger for trigger in found if trigger.at > listing.before.start + 1]
        first = listing.finished() if not later else listing.before
        memory.save(self.line.home, self.name, first)
        return []

    def _pass(self, listing: Listing, *, claim: bool) -> list[Trigger]:
        reader, followed = Reader(self.line, listing), []
        found: list[Trigger] = []
        for ticket in self._delivered():
            assert ticket.pull
            with suppress(Gone):
                state, head = following.state_of(listing, _number(ticket))
                if state == "open":
                    followed.append(_number(ticket))
                    found += following.failed_checks(self.line, listing, ticket.pull, head)
                else:
                    self._end(ticket, state, f"its pull request was {state}")
        said = [trigger for trigger in reader.read(followed) if not triggers.is_known(self.line, trigger)]
        found += map(reader.completed, said)
        found += reader.claims() if claim else []
        self._note_writers(reader)
        for event in reader.turnings:
            if event.issue and event.issue.pull_request and event.issue.state == "open":
                self._after_reopening(reader, event.issue, login_of(event.actor))
            elif event.issue and not event.issue.pull_request and event.issue.state == "closed":
                self._after_closing(listing, reader, event.issue, login_of(event.actor), event.created_at.timestamp())
        return triggers.write(self.line, found, self.api.skew)

    def _after_closing(self, listing: Listing, reader: Reader, issue: Issue, login: str, at: float) -> None:
        thread = thread_id(self.name, f"{self.slug}#{issue.number}")
        for ticket in reader.threads.tickets(thread):
            if not ticket.ended and ticket.thread == thread and ticket.created <= at + 1 - self.api.skew:
                # A merge closes the issue too, and may have come since the pull request was looked at.
                if ticket.pull and following.state_of(listing, _number(ticket))[0] == "merged":
                    self._end(ticket, "merged", "its pull request was merged")
                else:
                    self._end(ticket, "closed", f"{login} closed its issue", leaves_pull=True)

    def _after_reopening(self, reader: Reader, pull: Issue, login: str) -> None:
        def revived(task: Task) -> Change | None:
            record = task.record
            if task.place.folder is not ARCHIVE or record.outcome == "merged":
                return None
            change = task.move(record.resting_folder, f"{login} reopened its pull request")
            change.files = {f"indexes/pulls/{record.id}": b""}
            return change

        for ticket in reader.threads.tickets(thread_id(self.name, f"{self.slug}#{pull.number}")):
            if ticket.pull and _number(ticket) == pull.number:
                self.line.update(ticket.id, revived)

    def _end(self, ticket: Record, outcome: str, reason: str, *, leaves_pull: bool = False) -> None:
        def archived(task: Task) -> Change | None:
            facts = {"outcome": outcome, "reason": reason, "open_round": None, "owed": False}
            if task.record.ended:
                return None
            change = task.move(ARCHIVE, reason, **facts)
            if leaves_pull and task.record.pull:
                opening = "Its issue was closed, so nothing more will be done here. Merge or close this as you see fit."
                return say(change, "reply", task.record.pull, opening=opening)
            return change

        self.line.update(ticket.id, archived)

    def _delivered(self) -> list[Record]:
        """The open tickets that have a pull request in this channel."""
        home, found = self.line.home, []
        for task_id in (pulls := pulls_of(home)).listed():
            with self.line.ledger.lock():
                if (record := records.load(home, task_id)) and not record.ended:
                    found += [record] if record.pull and record.pull.source == self.name else []
                else:
                    pulls.remove(task_id)
        return found

    def _note_writers(self, reader: Reader) -> None:
        """Those with write permission count as members, and each pass asks whether they still have it."""
        if self.settings.members_with != "write":
            return
        path = learnt_folder(self.line.home.root) / self.name
        before = path.read_text(errors="replace").split() if path.exists() else []
        if (logins := sorted(filter(reader.is_member, {*before, *reader.writers}))) != before:
            fs.replace(path, "".join(f"{login}\n" for login in logins).encode())


def _number(ticket: Record) -> int:
    assert ticket.pull
    return int(ticket.pull.thread.rpartition("#")[2])
