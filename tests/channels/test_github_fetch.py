"""Fetching from GitHub loses no request and repeats none."""

import threading
from collections import Counter

import pytest

from chat import scores, use_model
from forge import EACH_ROUND, forge_on
from github_flood import flood
from homes import until
from model_server import ModelServer


@pytest.mark.slow
def test_the_first_fetch_takes_no_backlog_and_imports_are_on_purpose(home):
    with forge_on(home) as forge:
        github = forge.github
        asked = github.issue("alice", "Old", "@acme-bot please")
        labelled, named = github.issue("stranger", "Labelled", None), github.issue(None, "Named", "Words.")
        github.label(labelled, "stranger", "bug")
        github.advance(3600)
        github.issue("alice", "A moment before", "@acme-bot please")
        assert forge.fetch().stdout == ""
        same_second = github.issue("alice", "A moment after", "@acme-bot please")
        github.advance(60)
        github.edit_issue(asked, "@acme-bot please, edited")
        done = forge.fetch()
        assert (done.stdout, done.stderr) == ("", "")
        assert home.names("1-inbox") == [forge.files(same_second)[0].path.name]

        for _ in range(2):
            forge.fetch("--since", "2020-01-01")
            forge.fetch("--label", "bug", "--issue", named)
            forge.admit()
        assert len(forge.tickets()) == 5
        assert "by rule released" in forge.ticket(named)["grant"]
        assert "404" in forge.fetch("--issue", 99, code=1).stderr
        assert 'Did you mean "github"' in forge.fetch("githbu", code=2).stderr


@pytest.mark.promise(number=6)
def test_a_request_is_a_members_mention_label_or_assignment_and_nobody_elses(home, forge):
    github = forge.github
    github.permissions["acme-bot"] = "write"
    issues = [github.issue("stranger", f"Report {number}", "Its words.") for number in range(8)]
    github.advance(1)
    github.comment(issues[0], "alice", "@acme-bot please")
    github.label(issues[1], "alice", "agent")
    github.assign(issues[2], "bob", "acme-bot")
    github.label(issues[2], "bob", "agent")
    github.comment(issues[3], "stranger", "@acme-bot please")
    github.label(issues[4], "stranger", "agent")
    github.assign(issues[5], None, "acme-bot")
    github.comment(issues[6], None, None)
    github.label(issues[7], "alice", "bug")
    github.comment(issues[7], "alice", "> @acme-bot please")
    forge.fetch()
    forge.admit()
    assert sorted(ticket["thread"] for ticket in forge.tickets()) == [f"acme/app#{number}" for number in issues[:3]]
    assert all("> Its words." in ticket.document.request for ticket in forge.tickets())


def test_a_fetch_that_is_killed_before_it_saves_its_cursor_repeats_a_strangers_request_as_a_duplicate(home, forge):
    issue = forge.github.issue("stranger", "Report", "@acme-bot please")
    cursor = home.root / "state/channels/github.json"
    before = cursor.read_bytes()
    forge.fetch()
    forge.admit()
    cursor.write_bytes(before)
    forge.fetch()
    forge.admit()
    assert sorted(task["reason"].partition(":")[0] for task in forge.files(issue)) == ["duplicate", "stranger"]


@pytest.mark.promise(number=6)
def test_an_edit_repeats_no_request_and_text_edited_after_the_approval_does_not_run(home, forge):
    github = forge.github
    asked, swapped, discussed = (github.issue("stranger", "Typo", "$ echo fine >> a.txt") for _ in range(3))
    github.advance(10)
    request = github.comment(asked, "alice", "@acme-bot please")
    forge.fetch()
    for number in (swapped, discussed):
        github.label(number, "alice", "agent")
    github.comment(swapped, "alice", "@acme-bot please")
    github.advance(10)
    github.edit_comment(request, "@acme-bot please, twice")
    github.comment(discussed, "stranger", "Thank you!")
    for number in (asked, swapped):
        github.edit_issue(number, "$ echo evil >> a.txt")
    forge.turn()
    github.advance(1000)
    github.comment(discussed, "stranger", "Any news?")
    forge.turn()
    github.edit_comment(request, "@acme-bot please, three times")
    forge.turn()
    assert [forge.ticket(number)["round"] for number in (asked, discussed)] == ["1", "1"]
    assert not any("evil" in ticket.text for ticket in forge.tickets())
    assert forge.tickets(swapped) == []
    assert [task["waiting"] for task in forge.files(swapped) if task.folder == "0-held"] == ["doubt"] * 2
    assert ["ask again" in text for text in forge.said(swapped)] == [True] * 2
    assert max(Counter(task["event"] for task in forge.files()).values()) == 1


@pytest.mark.slow
def test_a_request_that_is_listed_late_is_taken_and_check_names_what_is_missing(home, forge):
    github = forge.github
    issue = github.issue("alice", "Talk", "Nothing yet.")
    with github.late(20):
        late = [github.issue("alice", f"Late {number}", "@acme-bot please") for number in range(5)]
    with github.late(900):
        too_late = github.comment(issue, "bob", "@acme-bot please")
    for seconds in (15, 15, 600, 600):
        github.advance(seconds)
        github.comment(issue, "alice", "Chatter moves the cursor.")
        github.issue("alice", "Chatter", "So does this.")
        forge.fetch()
    forge.admit()
    assert [len(forge.tickets(number)) for number in (*late, issue)] == [1] * 5 + [0]
    missing = forge.fetch("--check", code=1).stdout
    assert missing.count("\n") == 2
    assert f"#issuecomment-{too_late} bob" in missing
    forge.fetch("--since", "2020-01-01")
    forge.fetch("--check")


@pytest.mark.slow
def test_an_idle_repository_costs_no_rate_limit(home, forge):
    forge.configure(members_with="write", claim=True, poll="100ms")
    forge.github.permissions["carol"] = "write"
    forge.github.comment(forge.delivered()[0], "carol", "Good to know.")
    for _ in range(3):
        forge.turn()
    requests = len(forge.github.requests)
    home.start()
    until(lambda: len(forge.github.requests) > requests + 40)
    assert [request.path for request in forge.github.requests[requests : requests + 40] if request.status != 304] == []


@pytest.mark.promise(number=1)
@pytest.mark.slow
def test_each_request_gives_one_ticket_despite_late_listings_failed_pages_and_kills(forge):
    flood(forge, waves=2, size=60)


@pytest.mark.slow
def test_a_page_that_fails_moves_no_cursor_and_a_lost_memory_loses_nothing(home, forge):
    github = forge.github
    for number in range(150):
        github.comment(github.issue("alice", f"Talk {number}", None), "alice", "@acme-bot please")
        github.advance(10)
    github.fault = lambda request: 503 if request.path.endswith("comments") and request.query.get("page") else None
    assert "503" in forge.fetch(code=1).stderr
    assert "503" in home.dropline("status").stdout
    github.fault = None
    (home.root / "state/channels/github.json").write_text("damaged")
    forge.fetch()
    assert sum("-comment-" in name for name in home.names("1-inbox")) == 150
    assert "503" not in home.dropline("status").stdout


def test_overlapping_runs_under_cron_are_quiet_and_write_each_file_once(home, forge):
    entered, release = threading.Event(), threading.Event()
    forge.github.issue("alice", "Once", "@acme-bot please")
    forge.github.fault = lambda request: entered.set() or (release.wait() and None)
    first = home.start("fetch")
    until(entered.is_set)
    second = forge.fetch()
    release.set()
    assert (second.stdout, second.stderr, first.wait(), len(home.names("1-inbox"))) == ("", "", 0, 1)


@pytest.mark.slow
def test_unassigned_issues_are_claimed_five_a_round_and_released_without_a_result(home, forge):
    github = forge.github
    forge.configure(claim=True, candidates_from="anyone")
    noise = [github.issue("stranger", f"Noise {number}", "Just a thought.") for number in range(5)]
    fixed, empty = (github.issue("stranger", "A real fault", body) for body in (EACH_ROUND, "Nothing to change."))
    github.assign(github.issue("stranger", "A real fault", "Somebody has it."), "stranger", "alice")
    forge.fetch()
    assert sum("-claim-" in name for name in home.names("1-inbox")) == 5

    def script(request):
        is_real = "real fault" in request.last and "Somebody" not in request.last
        return scores("A real fault", bugs=True) if is_real else scores("Just a thought.", "low", bugs=False)

    with ModelServer(script) as server:
        use_model(home, server, triage={"mode": "auto", "rules": {"bugs": "Small faults."}})
        forge.turn()
        forge.turn()
    assert len([task for task in forge.files() if task["signal"] == "claim"]) == 7
    assignees = {number: [user["login"] for user in github.issues[number]["assignees"]] for number in github.issues}
    assert (assignees[fixed], assignees[empty], assignees[noise[0]]) == (["acme-bot"], [], [])
    writes = [
        (request.method, request.path.split("/")[5]) for request in github.requests if "assignees" in request.path
    ]
    assert sorted(writes) == [("DELETE", str(empty)), ("POST", str(fixed)), ("POST", str(empty))]
    home.move(forge.ticket(fixed).path.name, "archive")
    forge.turn()
    assert github.issues[fixed]["assignees"] == []


def test_a_mention_that_is_edited_into_an_old_pull_request_is_no_request(home, forge):
    github = forge.github
    home.remote.commit({"b.txt": "theirs\n"}, "theirs")
    pull = github.pull("alice", "Their change", "No mention.", "theirs")
    for _ in range(2):
        forge.fetch()
        github.advance(1000)
        github.issue("alice", "Chatter", "It moves the cursor.")
    forge.fetch()
    github.edit_issue(pull, "@acme-bot please")
    forge.fetch()
    assert forge.files(pull) == []
