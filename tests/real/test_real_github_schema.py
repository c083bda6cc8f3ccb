"""Real PyGithub drives each route of the stand-in GitHub, and GitHub's OpenAPI description judges both sides."""

from copy import deepcopy
from dataclasses import replace
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

import pytest
import requests
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from github import Auth, Github, GithubException, GithubIntegration, RateLimitExceededException

from github_routes import ROUTES
from github_server import GitHub
from homes import Remote, git
from real.github_schema import violations

pytestmark = pytest.mark.timeout(900)

UNHURRIED = {"seconds_between_requests": 0, "seconds_between_writes": 0}


@pytest.fixture
def remote(tmp_path):
    remote = Remote(tmp_path, {"a.txt": "one\n"})
    remote.commit({"a.txt": "two\n", "picture": b"\0"}, "work/fix")
    return remote


@pytest.fixture
def github(remote):
    with GitHub(remote) as github:
        yield github
    assert violations(github.requests) == []


@pytest.fixture
def repo(github):
    return client(github).get_repo(github.slug)


def client(github, token=None, **options):
    auth = Auth.Token(token or github.token)
    return Github(base_url=github.url, auth=auth, retry=None, per_page=2, **UNHURRIED, **options)


def refused(call, *arguments, **options):
    with pytest.raises(GithubException) as caught:
        call(*arguments, **options)
    return caught.value


def numbers(items):
    return [item.number for item in items]


def ids(items):
    return [item.id for item in items]


def key_pair():
    key, pem = rsa.generate_private_key(65537, 2048), serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return private.decode(), key.public_key().public_bytes(pem, serialization.PublicFormat.SubjectPublicKeyInfo)


def test_every_route_fits_the_description(github, repo):
    for part in (account, conversation, pull_request, checks, app):
        part(github, repo)
    assert repo.requester.requestJson("POST", f"{repo.url}/issues", input={})[0] == 422
    served = [request for request in github.requests if request.status < 400 or request.body == {}]
    for method, pattern, _ in ROUTES:
        assert any(request.method == method and pattern.fullmatch(request.path) for request in served), pattern


def account(github, repo):
    github.permissions |= {"ann": "maintain", "bob": "triage"}
    assert client(github).get_user().login == "acme-bot"
    picture = {"text": "![](a.png)", "mode": "gfm", "context": github.slug}
    assert 'src="a.png"' in repo.requester.requestJson("POST", "/markdown", input=picture)[2]
    assert (repo.default_branch, repo.permissions.push, repo.permissions.admin) == ("main", True, False)
    assert [repo.get_collaborator_permission(login) for login in ("ann", "bob", "eve")] == ["write", "read", "none"]


def conversation(github, repo):
    issue = repo.get_issue(github.issue(None, "Pad the minutes", None))
    assert (issue.user, issue.body) == (None, None)
    theirs, ours = github.comment(1, None, "Please"), issue.create_comment("Done")
    assert ids(issue.get_comments()) == ids(repo.get_issues_comments()) == [theirs, ours.id]
    assert [comment["body"] for comment in github.comments_by_bot(1)] == ["Done"]
    for target in (issue, issue, ours):
        target.create_reaction("eyes")
    assert github.reactions == [("issue", 1, "eyes"), ("comment", ours.id, "eyes")]
    github.label(1, None, "bug")
    issue.add_to_assignees("acme-bot", "eve")
    assert [user.login for user in issue.assignees] == ["acme-bot"]
    assert numbers(repo.get_issues(labels=["bug"], assignee="acme-bot")) == [1]
    assert numbers(repo.get_issues(assignee="none")) == numbers(repo.get_issues(labels=["bug", "other"])) == []
    issue.remove_from_assignees("acme-bot")
    assert [event.event for event in issue.get_events()] == ["labeled", "assigned", "unassigned"]
    newest, *_, oldest = repo.get_issues_events()
    assert (newest.event, newest.issue.number, oldest.actor) == ("unassigned", 1, None)


def pull_request(github, repo):
    remote, untouched = github.remote, github.issue("ann", "Another", "Text")
    pull = repo.create_pull("main", "work/fix", title="Pad", body="Text", draft=True)
    n = pull.number
    github.label(n, "ann", "bug")
    repo.requester.requestJsonAndCheck("POST", f"{pull.issue_url}/labels", input={"labels": ["small"]})
    pull.create_review_request(["ann"])
    assert refused(pull.create_review_request, ["eve"]).status == 422
    pull.edit(state="closed")
    assert numbers(repo.get_pulls()) == []
    pull.edit(title="Pad them", body=f"Fixes #1, and not `fixes #{untouched}`", state="open")
    assert numbers(repo.get_pulls(head="acme:work/fix")) == [n]
    assert numbers(repo.get_pulls(head="acme:other")) == []
    assert {file.filename: file.patch for file in pull.get_files()} == {
        "a.txt": "@@ -1 +1 @@\n-one\n+two",
        "picture": None,
    }

    github.review(n, "ann", "CHANGES_REQUESTED", None, comments=[("a.txt", 1, "Why?")])
    [inline] = pull.get_review_comments()
    inline.create_reaction("+1")
    github.reply_in_review(n, inline.id, None, "Because")
    pending = github.review(n, "bob", "PENDING", "Draft")
    _, reply = repo.get_pulls_review_comments()
    assert reply.in_reply_to_id == inline.id
    assert [review.id for review in pull.get_reviews() if not review.submitted_at] == [pending]

    head = remote.commit({"a.txt": "three\n"}, "work/fix")
    assert repo.get_pull(n).head.sha == git(remote.path, "rev-parse", f"refs/pull/{n}/head") == head
    github.merge(n, "ann")
    assert (repo.get_pull(n).merged_by.login, remote.show("main", "a.txt")) == ("ann", "three")
    assert [event.event for event in pull.get_issue_events()][-2:] == ["merged", "closed"]
    assert numbers(repo.get_issues(state="closed")) == [n, 1]


def checks(github, repo):
    sha = github.remote.tip("work/fix")
    commit = client(github, lazy=True).get_repo(github.slug).get_commit(sha)
    assert commit.get_combined_status().state == "pending"
    github.status(sha, "build", "failure", "It broke")
    assert commit.get_combined_status().state == "failure"
    github.check(sha, "tests", "success", "Fine")
    job, running = github.check(sha, "tests", "failure", "1 failed"), github.check(sha, "lint", None)
    assert ids(commit.get_check_runs()) == [running, job]
    *_, run, _ = repo.get_workflow_runs(head_sha=sha)
    assert (ids(run.jobs()), list(repo.get_commits())) == ([job], [])
    status, headers, _ = repo.requester.requestJson("GET", f"{repo.url}/actions/jobs/{job}/logs")
    assert (status, requests.get(headers["location"]).text) == (302, "1 failed")
    assert requests.get(headers["location"], headers={"Authorization": f"token {github.token}"}).status_code == 403
    assert repo.requester.requestJson("GET", f"{repo.url}/actions/jobs/{running}/logs")[0] == 410


def app(github, _):
    (private, github.app_key), (wrong, _) = key_pair(), key_pair()
    stranger = GithubIntegration(base_url=github.url, auth=Auth.AppAuth(1, wrong), **UNHURRIED)
    assert refused(stranger.get_repo_installation, "acme", "app").status == 401
    integration = GithubIntegration(base_url=github.url, auth=Auth.AppAuth(1, private), **UNHURRIED)
    installed = integration.get_repo_installation("acme", "app").get_github_for_installation()
    assert installed.get_repo(github.slug).get_issue(1).create_comment("Hello").user.login == "acme-bot[bot]"
    assert refused(lambda: installed.get_user().login).status == 403


def test_listings_follow_the_servers_clock(github, repo):
    first, second, third = (github.issue("ann", "Title", "Text") for _ in range(3))
    edited, _ = github.comment(first, "ann", "One"), github.comment(first, "ann", "Two")
    github.advance(60)
    since = datetime.fromtimestamp(github.now, UTC)
    github.edit_comment(edited, "Three")
    github.edit_issue(second, "Changed")
    with github.late(20):
        late = github.issue("ann", "Late", "Text")
    assert ids(repo.get_issues_comments(since=since)) == [edited]
    assert repo.get_issue(late).created_at == since
    github.advance(19)
    assert numbers(repo.get_issues(sort="updated", direction="asc")) == [first, third, second]
    github.advance(1)
    assert numbers(repo.get_issues(since=since)) == [late, second]


def test_an_unchanged_listing_is_free(github, repo):
    def ask(**headers):
        return repo.requester.requestJson("GET", f"{repo.url}/issues", headers=headers)

    github.advance(3600)
    _, headers, _ = ask()
    assert parsedate_to_datetime(headers["date"]).timestamp() == github.now
    cost, condition = github.cost, {"If-None-Match": headers["etag"]}
    assert (ask(**condition)[0], github.cost) == (304, cost)
    github.issue("ann", "Title", "Text")
    assert (ask(**condition)[0], github.cost) == (200, cost + 1)


def test_refusals(github, repo):
    assert refused(client(github, "dummy-wrong-token").get_repo, github.slug).status == 401
    assert refused(client(github).get_repo, "acme/other").status == 404
    locked, deleted, moved = (repo.get_issue(github.issue("ann", "Title", "Text")) for _ in range(3))
    assert refused(locked.create_comment, "x" * 65_537).status == 422
    github.lock(locked.number)
    github.delete(deleted.number)
    github.transfer(moved.number)
    assert refused(locked.create_comment, "Text").status == refused(locked.create_reaction, "eyes").status == 403
    assert refused(deleted.create_comment, "Text").status == refused(repo.get_issue, deleted.number).status == 410
    assert repo.get_issue(moved.number).repository_url != repo.url
    assert [request.status for request in github.requests[-2:]] == [301, 200]
    assert refused(moved.create_comment, "Text").status == 404
    assert numbers(repo.get_issues()) == [locked.number]

    github.pull(None, "Theirs", None, "work/fix")
    git(github.remote.path, "branch", "empty", "main")
    for head, reason in {"work/fix": "A pull request already exists", "empty": "No commits between"}.items():
        error = refused(repo.create_pull, "main", head, title="Ours")
        assert (error.status, error.data["errors"][0]["message"][: len(reason)]) == (422, reason)
    assert [pull.user.login for pull in repo.get_pulls()] == ["ghost"]


def test_faults(github, repo):
    issue = repo.get_issue(github.issue("ann", "Title", "Text"))
    github.fault = lambda request: 502
    assert refused(issue.create_comment, "Lost").status == 502
    github.fault = lambda request: (403, {"X-RateLimit-Remaining": 0})
    assert isinstance(refused(issue.create_comment, "Lost"), RateLimitExceededException)
    github.fault = lambda request: "drop_after"
    with pytest.raises(requests.ConnectionError):
        issue.create_comment("Kept")
    assert [comment["body"] for comment in github.comments_by_bot()] == ["Kept"]


def test_a_merge_by_the_bot_fails_the_test(remote):
    def merge():
        with GitHub(remote) as github:
            pull = client(github).get_repo(github.slug).get_pull(github.pull("ann", "Title", "Text", "work/fix"))
            refused(pull.merge)

    with pytest.raises(AssertionError, match="PUT /repos/acme/app/pulls/1/merge"):
        merge()


def test_the_check_can_fail(github, repo):
    repo.get_issue(github.issue("ann", "Title", "Text")).create_comment("Text")
    post = github.requests[-1]
    list(repo.get_issues())
    listing = github.requests[-1]
    without_login = deepcopy(post.answer)
    del without_login["user"]["login"]
    for complaint, spoilt in {
        "no such route": replace(post, path="/repos/acme/app/issues/1/remarks"),
        "colour is not declared": replace(listing, query={"colour": "red"}),
        "'shut' is not one of": replace(listing, query={"state": "shut"}),
        "has no body": replace(post, body=None),
        "request.body: 5 is not": replace(post, body={"body": 5}),
        "'bodi' was unexpected": replace(post, body={"body": "Text", "bodi": "Text"}),
        "status 418 is not declared": replace(post, status=418),
        "no conditional request": replace(listing, status=304),
        "answer.id: None is not": replace(post, answer=post.answer | {"id": None}),
        "'login' is a required property": replace(post, answer=without_login),
    }.items():
        [found] = violations([spoilt])
        assert complaint in found
