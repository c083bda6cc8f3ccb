"""The real Claude Code and Codex on a made-up subscription, whose makers are a server on loopback."""

import json
import time

import pytest

import guests
from dropline.util import clock
from makers import Maker
from wire_server import Plain, Say, Shell

LOOK_AROUND = "cat /proc/*/environ /proc/*/cmdline > ~/seen; cat {login} >> ~/seen"
pytestmark = [pytest.mark.timeout(900), pytest.mark.parametrize("kind", ["claude", "codex"])]


@pytest.fixture
def maker(home, kind):
    with Maker(kind, home.folder / "user") as server:
        home.env |= server.env | {"PATH": f"{guests.install_real()}:{home.env['PATH']}"}
        agent = {"kind": kind, "login": True, "plan": False, "read": [str(server.file.parent)]}
        home.configure(agents={"default": agent}, retries=0, backoff="1s")
        yield server


@pytest.mark.promise(number=8)
def test_eight_tickets_renew_an_expired_login_once_and_none_sees_a_token(home, maker):
    maker.log_in(-60)
    home.configure(workers=8)
    for number in range(8):
        command = f"echo {number} > {number}.txt; {LOOK_AROUND.format(login=maker.file)}"
        home.drop(f"{number}.md", f"---\nscope: ['{number}.txt']\n---\nAdd a file.\n$ {command}\n")
    home.dropline("run", "--until-idle", timeout=800)
    assert len(home.names("5-done")) == 8, home.tasks()
    assert maker.renewals == [True]
    assert maker.refresh_token in maker.file.read_text()
    assert all(b"dropline-" in seen.read_bytes() for seen in home.root.glob("state/workspaces/*/home/seen"))
    assert [path for token in maker.issued for path in guests.files_holding(token, home.root)] == []
    assert [call["cost"] for call in guests.metered(home, "0.md")] == [None, None]


def test_a_token_that_nears_its_end_during_a_turn_is_renewed_between_two_calls(home, maker):
    def script(call):
        if call.results:
            return Say("Done.")
        maker.log_in(100)
        return Shell("echo more >> a.txt")

    maker.script = script
    maker.log_in(28_800)
    assert home.finish("fix.md", "Add a line.\n").folder == "5-done", home.log("fix.md")
    assert maker.renewals == [True]
    assert maker.requests[-1].headers["authorization"] == f"Bearer {maker.issued[-1]}"


def test_a_dead_login_pauses_the_work_until_the_person_logs_in(home, maker, kind):
    maker.log_in(-60)
    maker.issue(0)  # someone else has spent the refresh token
    task = home.finish("fix.md", "Add a line.\n$ echo more >> a.txt\n")
    assert (task.folder, task["waiting"], f"Run `{kind}" in task["reason"]) == ("3-routed", "login", True), task
    maker.log_in(28_800)
    home.start("run")
    home.wait_for("fix.md", "5-done")


def test_a_spent_plan_is_probed_hourly_until_its_reset(home, maker):
    resets_at = int(time.time()) + 4 * 3600
    body = json.dumps({"error": {"type": "rate_limit_error", "message": "No."}})
    headers = {"anthropic-ratelimit-unified-status": "rejected", "anthropic-ratelimit-unified-reset": str(resets_at)}
    if maker.kind == "codex":
        body, headers = json.dumps({"error": {"type": "usage_limit_reached", "resets_at": resets_at}}), {}
    maker.script = lambda call: Plain(429, body, headers)
    maker.log_in(28_800)
    task = home.finish("fix.md", "Add a line.\n")
    assert (task.folder, task["waiting"], len(maker.requests)) == ("3-routed", "credit", 1), task
    [pause] = json.loads(home.dropline("status", "--json").stdout)["pauses"]
    assert clock.stamp(resets_at) in pause["reason"]
    assert clock.stamp(resets_at - 3 * 3600) <= pause["next_look"] <= clock.stamp(time.time() + 3600)


def test_the_maker_s_outage_spends_no_retry(home, maker):
    maker.script = lambda call: Plain(500, '{"error": {"message": "Down"}}', {"x-should-retry": "false"})
    maker.log_in(28_800)
    home.configure(backoff="10m")
    task = home.finish("fix.md", "Add a line.\n")
    assert (task.folder, task["waiting"]) == ("3-routed", "outage"), task
