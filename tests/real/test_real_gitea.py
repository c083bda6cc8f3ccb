"""The forges' suite on a real Gitea, and what only a real server can show."""

import pytest

import test_channel_suite as channel_suite
from forge_sites import SiteRig
from homes import until
from real.gitea import GiteaServer

pytest.register_assert_rewrite("forge_suite")
from forge_suite import *  # noqa: E402, F403


@pytest.fixture(scope="module")
def server():
    with GiteaServer() as server:
        yield server


@pytest.fixture
def site(server, home):
    return server.repository(home)


@pytest.fixture
def rig(home, site):
    rig = SiteRig(home, site)
    rig.abilities = {"reactions"}
    home.dropline("fetch")
    return rig


def test_it_answers_as_every_channel_must(home, rig, monkeypatch):
    channel_suite.test_a_request_gets_one_answer_however_often_it_comes_and_a_stranger_gets_nothing(
        home, rig, monkeypatch
    )


def test_it_is_steered_and_checked_as_every_channel_must_be(home, rig):
    channel_suite.test_a_thread_steers_its_ticket_and_a_stranger_in_it_does_not(home, rig)
    channel_suite.test_doctor_tries_the_login_and_no_secret_is_shown(home, rig)


def test_what_it_posts_notifies_nobody(home, server, site, team):
    site.call("admin1", "PUT", "collaborators/carol", permission="read")
    server.tokens["carol"] = server.new_token("carol", "all")
    home.remote.commit({".gitea/pull_request_template.md": "## Why\n\ncc @carol\n"})
    home.drop("own.md", "---\ntitle: For @carol\n---\n```\n````\n@carol\n$ echo x >> a.txt; echo '```'; echo @carol")
    team.turn()
    pull = team.key_of(home.task("own.md"))
    site.comment(pull, "alice", "@acme-bot again\n$ echo y >> a.txt; echo @$(echo carol)")
    team.turn()
    assert "@carol" in site.said(pull)[0]
    site.issue("alice", "A real mention", "@carol")
    notified = until(lambda: site.call("carol", "GET", "notifications"), every=0.2)
    assert [each["subject"]["title"] for each in notified] == ["A real mention"]


def test_a_pending_review_waits_and_an_event_beyond_the_first_page_is_seen(home, site, team):
    issue, pull = team.delivered()
    site.review(pull, "bob", "", [("a.txt", 1, "An unfinished thought.")])
    busy = site.issue("alice", "Busy", "Much talk.")
    for number in range(55):
        site.comment(busy, "stranger", f"Remark {number}")
    site.label(busy, "bob", "agent")
    team.turn()
    assert (team.ticket(issue)["round"], len(team.tickets(busy))) == ("1", 1)
    (pending,) = site.call("bob", "GET", f"pulls/{pull[1:]}/reviews")
    site.call("bob", "POST", f"pulls/{pull[1:]}/reviews/{pending['id']}", event="COMMENT", body="Now it is finished.")
    team.turn()
    assert "An unfinished thought." in home.log(team.ticket(issue).path.name).partition("== round 2")[2]


def test_only_an_administrator_is_told_who_may_write_and_no_request_is_lost_meanwhile(home, site, team):
    team.configure(members_with="write")
    site.call("admin1", "PUT", "collaborators/carol", permission="write")
    issue = site.issue("carol", "Mine", "@acme-bot please")
    assert "only an administrator" in home.dropline("fetch", code=1).stderr
    assert "only an administrator" in home.dropline("doctor", code=1).stdout
    site.allow("carol")
    team.turn()
    assert len(team.tickets(issue)) == 1
