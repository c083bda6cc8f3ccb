"""The parts of GitHub's answers that Dropline reads. Any user, and any body, may be null."""

from datetime import datetime

from msgspec import Struct


class User(Struct, frozen=True):
    login: str = "ghost"
    id: int = 0


def login_of(user: User | None) -> str:
    return user.login if user else "ghost"


class Label(Struct, frozen=True):
    name: str | None = None


class Issue(Struct, frozen=True):
    """A pull request is listed as an issue too."""

    id: int
    number: int
    created_at: datetime
    updated_at: datetime
    title: str = ""
    body: str | None = None
    state: str = "open"
    user: User | None = None
    html_url: str = ""
    comments: int = 0
    labels: tuple[Label | str, ...] = ()
    assignees: tuple[User | None, ...] | None = None
    pull_request: dict[str, object] | None = None

    def has_label(self, name: str) -> bool:
        return any((each if isinstance(each, str) else each.name or "").lower() == name.lower() for each in self.labels)


class Comment(Struct, frozen=True):
    """On an issue, or with a `path` on a line of a pull request."""

    id: int
    created_at: datetime
    updated_at: datetime
    body: str | None = None
    user: User | None = None
    html_url: str = ""
    issue_url: str = ""
    pull_request_url: str = ""
    pull_request_review_id: int | None = None
    in_reply_to_id: int | None = None
    path: str = ""
    line: int | None = None
    original_line: int | None = None
    diff_hunk: str = ""

    @property
    def number(self) -> int:
        return int((self.issue_url or self.pull_request_url).rpartition("/")[2])


class IssueEvent(Struct, frozen=True):
    id: int
    event: str
    created_at: datetime
    actor: User | None = None
    assigner: User | None = None
    assignee: User | None = None
    label: Label | None = None
    issue: Issue | None = None

    @property
    def updated_at(self) -> datetime:
        return self.created_at


class Review(Struct, frozen=True):
    id: int
    state: str = ""
    body: str | None = None
    user: User | None = None
    html_url: str = ""
    submitted_at: datetime | None = None  # absent while it is a draft


class Head(Struct, frozen=True):
    sha: str
    ref: str = ""


class Pull(Struct, frozen=True):
    number: int
    head: Head
    state: str = "open"
    html_url: str = ""
    merged_at: datetime | None = None


class ChangedFile(Struct, frozen=True):
    filename: str
    patch: str | None = None


class Output(Struct, frozen=True):
    title: str | None = None
    summary: str | None = None
    text: str | None = None


class App(Struct, frozen=True):
    slug: str = ""


class CheckRun(Struct, frozen=True):
    id: int
    name: str = ""
    conclusion: str | None = None
    html_url: str | None = None
    output: Output = Output()
    app: App | None = None


class CheckRuns(Struct, frozen=True):
    check_runs: tuple[CheckRun, ...] = ()


class Status(Struct, frozen=True):
    id: int
    state: str
    context: str = ""
    description: str | None = None
    target_url: str | None = None


class Statuses(Struct, frozen=True):
    statuses: tuple[Status, ...] = ()


class Permission(Struct, frozen=True):
    permission: str = "none"


class Repository(Struct, frozen=True):
    permissions: dict[str, bool] = {}
