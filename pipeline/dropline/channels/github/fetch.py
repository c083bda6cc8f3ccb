"""Fetch a GitHub channel: list, follow pull requests, write the trigger files, and only then move the cursors."""

import hashlib
import hmac
import re
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote

from dropline.channels import intake
from dropline.channels.base import Denied, Gone, read_secret
from dropline.channels.github.client import Api, CheckRun, CheckRuns, GitHubSettings, Issue, Pull, Statuses, login_of
from dropline.channels.github.events import EventReader, FetchState, Listing, load_state, save_state
from dropline.channels.intake import Fetcher, Trigger
from dropline.config.core import learnt_folder
from dropline.home import ARCHIVE
from dropline.store import records
from dropline.store.index import pulls_of
from dropline.store.outbox import say
from dropline.store.store import Store
from dropline.task import transitions
from dropline.task.change import Change, Task
from dropline.task.record import Origin, Record, thread_id
from dropline.task.states import EndReason
from dropline.util import fs
from dropline.util.errors import ConfigError, Transient
from dropline.util.text import fenced, one_line, readable

_MOST_BYTES = 25 << 20  # GitHub's own limit
_LOG_CHARACTERS = 6000
_FAILURE = re.compile(r"##\[error\]|\b(error|errors|failed|failure|fatal|panicked|traceback)\b", re.IGNORECASE)
_LOG_TIME = re.compile(r"(?m)^\ufeff?\d{4}-\d\d-\d\dT[\d:.]+Z ")
_FAILED = ("failure", "timed_out", "error")
_MOST_PASSES = 4
_REFETCH_DELAYS = (3, 25)  # seconds; what a webhook announces may not be listed yet


class WebhookServer(ThreadingHTTPServer):
    """A signed delivery only says that it is worth fetching now: nothing in it is read as a message."""

    def __init__(self, address: str, secret: str) -> None:
        host, _, port = address.rpartition(":")
        super().__init__((host or "127.0.0.1", int(port)), _Handler)
        self.secret = secret.encode()
        self.delivered = threading.Event()
        threading.Thread(target=self.serve_forever, args=(60,), daemon=True).start()

    def wait_for_delivery(self, seconds: float) -> bool:
        """Whether a delivery with a good signature has come, or comes by then."""
        is_delivered = self.delivered.wait(seconds)
        if is_delivered:
            self.delivered.clear()
        return is_delivered

    def handle_error(self, request: object, client_address: object) -> None:
        """A client that hangs up is not worth reporting."""


class _Handler(BaseHTTPRequestHandler):
    server: WebhookServer
    timeout = 10

    def do_POST(self) -> None:
        length = self.headers.get("Content-Length", "")
        is_signed = length.isdecimal() and int(length) <= _MOST_BYTES and self._is_signed(int(length))
        if is_signed:
            self.server.delivered.set()
        self.send_response(204 if is_signed else 401)
        self.end_headers()

    def _is_signed(self, length: int) -> bool:
        signature = hmac.new(self.server.secret, digestmod=hashlib.sha256)
        while length > 0:
            chunk = self.rfile.read(min(length, 1 << 16))
            if not chunk:
                break
            signature.update(chunk)
            length -= len(chunk)
        given = self.headers.get("X-Hub-Signature-256", "").encode(errors="replace")
        return hmac.compare_digest(f"sha256={signature.hexdigest()}".encode(), given)

    def log_message(self, format: str, *args: object) -> None:
        pass


def log_excerpt(log: bytes) -> str:
    """What leads up to the last error, since a job's log ends in clean-up."""
    lines = _LOG_TIME.sub("", readable(log)).split("\n")
    marked = [at for at, line in enumerate(lines) if "##[error]" in line]
    failures = marked or [at for at, line in enumerate(lines) if _FAILURE.search(line[:500])]
    end = failures[-1] + 4 if failures else len(lines)
    return "\n".join(lines[max(end - 120, 0) : end])[-_LOG_CHARACTERS:].strip()


def pull_state(listing: Listing, number: int) -> tuple[str, str]:
    """open, merged or closed, and the head."""

    def gist(pull: Pull) -> str:
        return f"{'merged' if pull.merged_at else pull.state} {pull.head.sha}"

    state, _, head = listing.gist(f"{listing.api.repo}/pulls/{number}", Pull, gist).partition(" ")
    return state, head


def failed_checks(store: Store, listing: Listing, pull: Origin, head: str) -> Iterator[Trigger]:
    commit = f"{listing.api.repo}/commits/{head}"
    note = store.prompts.notes("channel/notes")

    def trigger(event: str, name: str, url: str | None, output: str) -> Trigger:
        origin = Origin(pull.source, event, pull.thread, "checks[bot]", url=url or "", signal="check")
        heading = note("red_check", name=one_line(name), commit=head)
        return Trigger(origin, f"{heading}\n\n{fenced(output)}", listing.api.now)

    for page in listing.changed(f"{commit}/check-runs", CheckRuns) or ():
        for run in page.check_runs:
            if run.conclusion in _FAILED and not intake.is_known(store, trigger(f"check:{run.id}", "", "", "")):
                yield trigger(f"check:{run.id}", run.name, run.html_url, _output_of(listing, run) or note("no_output"))
    for statuses in listing.changed(f"{commit}/status", Statuses) or ():
        for status in statuses.statuses:
            if status.state in _FAILED:
                yield trigger(f"status:{status.id}", status.context, status.target_url, status.description or "")


def _output_of(listing: Listing, run: CheckRun) -> str:
    log = b""
    if run.app and run.app.slug == "github-actions":  # its check run has the job's id
        with suppress(Gone, Denied):
            log = listing.api.download(f"{listing.api.repo}/actions/jobs/{run.id}/logs")
    reported = "\n".join(filter(None, [run.output.title, run.output.summary, run.output.text]))
    return log_excerpt(log or reported.encode())


class GitHubFetcher(Fetcher):
    def __init__(self, store: Store, name: str, settings: GitHubSettings) -> None:
        self.store, self.name, self.settings = store, name, settings
        self.slug = self.settings.slug or ""
        self.api = Api(store.home, name, self.settings)
        self._webhook: WebhookServer | None = None
        self._refetch_at: list[float] = []

    def connect(self) -> None:
        address = self.settings.webhook
        if address and not self._webhook:
            try:
                self._webhook = WebhookServer(
                    address, read_secret(self.name, variable=self.settings.webhook_secret_env)
                )
            except (OSError, ConfigError) as error:
                raise Transient(f"channels.{self.name}: cannot listen for webhooks on {address} ({error}).") from None

    def wait(self, seconds: float) -> None:
        self._refetch_at = [at for at in self._refetch_at if at > time.time()]
        if not self._webhook:
            time.sleep(seconds)
        elif self._webhook.wait_for_delivery(min([seconds, *(at - time.time() for at in self._refetch_at)])):
            self._refetch_at = [time.time() + delay for delay in _REFETCH_DELAYS]

    def fetch(self) -> list[Trigger]:
        before = load_state(self.store.home, self.name, self.slug)
        if not before:
            return self._begin()
        written: list[Trigger] = []
        for number in range(_MOST_PASSES):
            listing = Listing(self.api, before)
            written += self._pass(listing, claim=self.settings.claim and not number)
            before = listing.finished()
            save_state(self.store.home, self.name, before)
            if not listing.is_behind:
                break
        return written

    def fetch_since(self, start: float) -> list[Trigger]:
        return self._pass(Listing(self.api, FetchState(self.slug, start)), claim=False)

    def unrecorded(self, start: float | None) -> list[Trigger]:
        """The requests on GitHub that the line knows nothing of. Nothing is changed."""
        known = load_state(self.store.home, self.name, self.slug)
        reader = EventReader(
            self.store, Listing(self.api, FetchState(self.slug, start or (known.start if known else time.time())))
        )
        found = reader.read([_number(ticket) for ticket in self._delivered()])
        return [trigger for trigger in found if reader.is_request(trigger) and not intake.is_known(self.store, trigger)]

    def fetch_issues(self, numbers: Sequence[int], labels: Sequence[str]) -> list[Trigger]:
        issues = [self.api.get(f"{self.api.repo}/issues/{number}", Issue) for number in numbers]
        for label in labels:
            listed = self.api.get_all(f"{self.api.repo}/issues?state=open&labels={quote(label, safe='')}", Issue)
            issues += sorted((issue for issue in listed if not issue.pull_request), key=lambda issue: issue.number)
        reader = EventReader(self.store, Listing(self.api, FetchState(self.slug, 0)))
        wanted = [reader.imported(issue) for issue in issues if not reader.has_ticket(issue)]
        return [trigger for trigger in wanted if intake.write_for_operator(self.store, trigger)]

    def _begin(self) -> list[Trigger]:
        """The first fetch takes no backlog. What is already there in this same second is noted as seen."""
        self.api.call("GET", self.api.repo)
        listing = Listing(self.api, FetchState(self.slug, self.api.now or time.time()))
        found = EventReader(self.store, listing).read([])
        later = [trigger for trigger in found if trigger.at > listing.before.start + 1]
        first = listing.finished() if not later else listing.before
        save_state(self.store.home, self.name, first)
        return []

    def _pass(self, listing: Listing, *, claim: bool) -> list[Trigger]:
        reader, followed = EventReader(self.store, listing), []
        found: list[Trigger] = []
        for ticket in self._delivered():
            assert ticket.code.pull
            try:
                state, head = pull_state(listing, _number(ticket))
                if state == "open":
                    followed.append(_number(ticket))
                    found += failed_checks(self.store, listing, ticket.code.pull, head)
                else:
                    self._end(ticket, EndReason(state), f"its pull request was {state}")
            except Gone:
                continue
        unknown = [trigger for trigger in reader.read(followed) if not intake.is_known(self.store, trigger)]
        found += map(reader.completed, unknown)
        found += reader.claims() if claim else []
        self._note_writers(reader)
        for event in reader.state_changes:
            if event.issue and event.issue.pull_request and event.issue.state == "open":
                self._after_reopening(reader, event.issue, login_of(event.actor))
            elif event.issue and not event.issue.pull_request and event.issue.state == "closed":
                self._after_closing(listing, reader, event.issue, login_of(event.actor), event.created_at.timestamp())
        return intake.write_triggers(self.store, found, self.api.skew)

    def _after_closing(self, listing: Listing, reader: EventReader, issue: Issue, login: str, at: float) -> None:
        thread = thread_id(self.name, f"{self.slug}#{issue.number}")
        for ticket in reader.threads.tickets(thread):
            if not ticket.ended and ticket.thread == thread and ticket.created <= at + 1 - self.api.skew:
                # A merge closes the issue too, and may have come since the pull request was looked at.
                if ticket.code.pull and pull_state(listing, _number(ticket))[0] == "merged":
                    self._end(ticket, EndReason.MERGED, "its pull request was merged")
                else:
                    self._end(ticket, EndReason.CLOSED, f"{login} closed its issue", leaves_pull=True)

    def _after_reopening(self, reader: EventReader, pull: Issue, login: str) -> None:
        def revived(task: Task) -> Change | None:
            record = task.record
            if task.place.folder is not ARCHIVE or record.end_reason is EndReason.MERGED:
                return None
            return transitions.reopen(task, login, {f"indexes/pulls/{record.id}": b""})

        for ticket in reader.threads.tickets(thread_id(self.name, f"{self.slug}#{pull.number}")):
            if ticket.code.pull and _number(ticket) == pull.number:
                self.store.update(ticket.id, revived)

    def _end(self, ticket: Record, outcome: EndReason, reason: str, *, leaves_pull: bool = False) -> None:
        def archived(task: Task) -> Change | None:
            if task.record.ended:
                return None
            change = transitions.end_from_channel(task, outcome, reason)
            if leaves_pull and task.record.code.pull:
                opening = "Its issue was closed, so nothing more will be done here. Merge or close this as you see fit."
                return say(change, "reply", task.record.code.pull, opening=opening)
            return change

        self.store.update(ticket.id, archived)

    def _delivered(self) -> list[Record]:
        """The open tickets that have a pull request in this channel."""
        home, found = self.store.home, []
        pulls = pulls_of(home)
        for task_id in pulls.listed():
            with self.store.ledger.lock():
                record = records.load(home, task_id)
                if record and not record.ended:
                    found += [record] if record.code.pull and record.code.pull.source == self.name else []
                else:
                    pulls.remove(task_id)
        return found

    def _note_writers(self, reader: EventReader) -> None:
        """Those with write permission count as members, and each pass asks whether they still have it."""
        if self.settings.members_with != "write":
            return
        path = learnt_folder(self.store.home.root) / self.name
        before = path.read_text(errors="replace").split() if path.exists() else []
        logins = sorted(filter(reader.is_member, {*before, *reader.writers}))
        if logins != before:
            fs.replace(path, "".join(f"{login}\n" for login in logins).encode())


def _number(ticket: Record) -> int:
    assert ticket.code.pull
    return int(ticket.code.pull.thread.rpartition("#")[2])
