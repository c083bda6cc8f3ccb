"""Done means done: clean checkouts, repairs, a broken base, retries and the order of work."""

import shutil

import pytest

from dropline.config import Config
from dropline.programs import Wrapper
from dropline.sandbox import snapshots
from dropline.sandbox.selection import Unconfined
from dropline.sandbox.workspace import Workspace
from dropline.util.errors import Killed
from dropline.work.verdict import runners
from homes import git, until

pytestmark = pytest.mark.promise(number=4)


def changed(home, task):
    return git(home.commits(task.path.name), "diff", "--name-only", home.remote.tip(), task["commit"]).split("\n")


@pytest.mark.slow
def test_only_what_is_committed_can_make_a_check_pass(home):
    home.remote.commit({".gitignore": "ignored\n"})
    home.configure({"verify": "if grep BAD a.txt; then cat ignored || cat ~/pass || cat /tmp/pass; fi"}, repairs=0)
    for name, path in {"ignored": "ignored", "home": "~/pass", "tmp": "/tmp/pass"}.items():
        home.drop(f"{name}.md", f"$ echo BAD > a.txt; touch {path}\n")
    home.drop("committed.md", "$ echo BAD > a.txt; touch ignored; rm .gitignore\n")
    home.run()
    assert (home.names("5-done"), home.names("8-error")) == (["committed.md"], ["home.md", "ignored.md", "tmp.md"])


def test_a_tasks_verify_runs_in_addition_to_the_repositorys(home):
    home.configure(repairs=0)
    for name, word in {"both": "good", "own": "good BAD", "repository": "other"}.items():
        home.drop(f"{name}.md", f"---\nverify: grep good a.txt\n---\n$ echo {word} > a.txt\n")
    home.run()
    assert "The task's verify passed" in home.task("both.md").text
    assert home.task("own.md")["reason"].startswith("verify")
    assert home.task("repository.md")["reason"].startswith("the task's verify")


def test_what_setup_leaves_or_changes_is_not_the_change(home):
    home.remote.commit({"lock": "old\n", "gone": "x\n"})
    setup = "mkdir -p env; touch env/tool 'odd [*] \"name'; echo new > lock; rm -f gone"
    home.configure({"setup": setup, "verify": "test -f env/tool"})
    home.drop("edit.md", "$ touch env/cache; echo x >> a.txt; rm b.txt; touch 'new \"é\"'\n")
    home.drop("lock.md", "$ echo mine > lock\n")
    home.drop("idle.md", "$ true\n")
    home.run()
    assert changed(home, home.task("edit.md")) == ["a.txt", "b.txt", r'"new \"é\""']
    assert changed(home, home.task("lock.md")) == ["lock"]
    assert home.task("idle.md")["outcome"] == "nothing"


@pytest.mark.slow
def test_a_failed_check_goes_back_to_the_agent_with_its_output_until_the_repairs_are_spent(home):
    home.drop("learns.md", "$ case $PROMPT in *a.txt:B[A]D*) echo good;; *) echo BAD;; esac > a.txt\n")
    home.drop(
        "stubborn.md",
        "$ case $PROMPT in *Continue?[i]t*) git checkout HEAD a.txt; cp b.txt c.txt;; *) echo BAD > a.txt;; esac\n",
    )
    home.drop("withdraws.md", "$ if grep -q BAD a.txt; then git checkout a.txt; else echo BAD > a.txt; fi\n")
    home.run()
    assert (home.names("5-done"), home.names("8-error")) == (["learns.md"], ["stubborn.md", "withdraws.md"])
    assert [home.log(name).count("== agent:") for name in ("learns.md", "stubborn.md")] == [2, 3]
    assert "a.txt:BAD" in home.task("stubborn.md").document.report

    home.move("stubborn.md", "1-inbox")
    home.run()
    assert changed(home, home.task("stubborn.md")) == ["c.txt"]


@pytest.mark.slow
def test_a_broken_base_holds_the_ticket_and_work_goes_on_once_it_is_mended(home):
    home.configure(repairs=0)
    earlier = home.finish("later.md", "$ echo round $DROPLINE_ROUND >> a.txt\n")
    home.configure({"verify": "test -f mended"})
    home.move("later.md", "1-inbox")
    home.finish("first.md", "$ echo x >> b.txt\n")
    assert [home.task(name)["waiting"] for name in home.names("0-held")] == ["base_broken"] * 2

    home.remote.commit({"mended": ""})
    for name in home.names("0-held"):
        home.move(name, "1-inbox")
    home.run()
    assert changed(home, home.task("first.md")) == ["b.txt"]
    assert changed(home, later := home.task("later.md")) == ["a.txt"]
    assert (later.folder, "+round 1\n+round 2\n```" in later.text) == ("5-done", True)
    assert later["commit"] != earlier["commit"]


@pytest.mark.slow
def test_an_agent_that_crashed_or_timed_out_never_reaches_done(home):
    home.configure(retries=1, backoff="10ms", timeout="1s")
    for name, end in {"crash": "exit 1", "killed": "kill -9 $$", "slow": "sleep 600"}.items():
        home.drop(f"{name}.md", f"#auto-approve\n$ echo x >> a.txt; echo {{}} > $DROPLINE_RESULT; {end}\n")
    home.start()
    for name in ("crash.md", "killed.md", "slow.md"):
        assert "gave up after 2 attempts" in home.wait_for(name, "8-error")["reason"]
    assert "timed out" in home.task("slow.md")["reason"]
    assert not {"5-done", "6-approved"} & {event.get("to") for event in home.journal()}


def test_a_retry_waits_without_holding_a_slot(home):
    assert [Config({}).retry_delay(failures) for failures in (1, 2, 3)] == [15, 30, 60]
    home.configure(workers=1, backoff="10m")
    home.drop("crash.md", "---\npriority: high\n---\n$ exit 1\n")
    assert home.finish("good.md", "$ echo x >> a.txt\n").folder == "5-done"
    assert (home.task("crash.md").folder, home.task("crash.md")["waiting"]) == ("3-routed", "retry")


def test_a_retried_agent_keeps_its_workspace_and_is_told_so(home):
    home.configure(backoff="10ms")
    home.drop("fix.md", "$ echo x >> a.txt; case $PROMPT in *was?[i]nterrupted*) ;; *) exit 1;; esac\n")
    home.start()
    assert "+x\n+x\n```" in home.wait_for("fix.md", "5-done").text


def test_a_claim_about_a_lost_workspace_does_not_vouch_for_an_interrupted_run(home, tmp_path):
    (signals := tmp_path / "signals").mkdir()
    wait = f"until [ -e {signals}/go ]; do echo WAITING; sleep 0.05; done"
    home.configure({"verify": wait, "read": [str(signals)]})
    home.drop(
        "fix.md", f"$ echo half >> a.txt; [ ! -e {signals}/slow ] || {{ echo HALFWAY; {wait}; }}; echo end >> a.txt\n"
    )
    for reached in ("WAITING", "HALFWAY"):
        line = home.start()
        home.wait_for("fix.md", "4-working")
        until(lambda reached=reached: f"\n{reached}\n" in home.log("fix.md"), reached)
        line.terminate()
        line.wait()
        if reached == "WAITING":
            shutil.rmtree(home.root / "state/workspaces")
            (signals / "slow").touch()
    (signals / "go").touch()
    home.run()
    assert "+half\n+end\n" in home.task("fix.md").text


def test_unverified_work_is_never_auto_approved(home):
    home.configure({"verify": None, "setup": "true"})
    home.drop("checked.md", "---\nverify: test -f a.txt\n---\n#auto-approve\n$ echo x >> a.txt\n")
    task = home.finish("fix.md", "#auto-approve\n$ echo x >> a.txt\n")
    assert (task.folder, task["checks"], home.names("7-pushed")) == ("5-done", "unverified", ["checked.md"])


def test_tickets_start_by_priority_then_oldest_first_and_at_most_workers_at_once(home):
    home.configure(workers=2)
    for name, priority in {"low": "low", "z-old": "normal", "a-new": "normal", "urgent": "urgent"}.items():
        path = home.drop(f"{name}.md", f"---\npriority: {priority}\n---\n$ echo x >> a.txt\n")
        until(lambda path=path: home.folder.joinpath("tick").touch() or _is_older(path, home.folder / "tick"))
    for script in ("gate", "route", "work"):
        home.dropline(script)
    started, running, most = [], 0, 0
    for event in home.journal():
        step = (event.get("to") == "4-working") - (event.get("from") == "4-working")
        started += [event["file"]] * (step == 1)
        most = max(most, running := running + step)
    assert (started, most) == (["urgent.md", "z-old.md", "a-new.md", "low.md"], 2)


def _is_older(path, other):
    return path.stat().st_mtime < other.stat().st_mtime


def test_a_check_that_is_killed_from_outside_is_run_again_and_uses_up_no_repair(home, tmp_path):
    once = tmp_path / "once"
    verify = f"test -e {once} || {{ touch {once}; kill -9 $$; }}"
    home.configure({"verify": verify}, sandbox="none", repairs=0, backoff="0s")
    task = home.finish("fix.md", "$ echo x >> a.txt")
    assert (task.folder, task.text.count("+x")) == ("5-done", 1)
    assert "killed from outside" in task.text


class KillsEachCommand(Unconfined):
    def wrapper(self, policy):
        return Wrapper(["/bin/sh", "-c", "kill -9 $$"], policy.limits)


@pytest.mark.parametrize(("search", "what"), [(runners._rewritten, "verify"), (snapshots.edited_submodules, ["lib"])])
def test_a_guards_search_that_is_killed_does_not_pass_for_one_that_found_nothing(tmp_path, search, what):
    with pytest.raises(Killed, match="the search for"):
        search(Workspace(KillsEachCommand(), tmp_path), what)


@pytest.mark.promise(number=3)
def test_a_review_says_what_was_edited_while_the_round_ran(home, tmp_path):
    signals = tmp_path / "signals"
    signals.mkdir()
    home.configure({"read": [str(signals)]})
    home.start()
    home.drop("fix.md", f"Use red.\n#auto-approve\n$ echo x >> a.txt; until [ -e {signals}/go ]; do sleep 0.02; done")
    text = home.wait_for("fix.md", "4-working").text
    home.drop("fix.md", text.replace("---\n", "---\nverify: 'false'\n", 1).replace("red", "blue"), "4-working")
    (signals / "go").touch()
    assert "not heeded by it: the request, verify" in home.wait_for("fix.md", "5-done").document.report


def test_a_failed_ticket_shows_what_was_tried(home):
    home.configure(repairs=0)
    assert "+BAD" in home.finish("fix.md", "$ echo BAD >> a.txt").text.partition("was not accepted")[2]
