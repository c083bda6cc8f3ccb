"""What was approved is what is pushed, and 7-pushed means that the remote has it."""

import shutil
import signal

import pytest

from homes import git, long_sleep, processes_with, until

pytestmark = [pytest.mark.promise(number=4), pytest.mark.promise(number=7)]
EDIT = "$ echo $DROPLINE_ROUND >> a.txt\n"


@pytest.mark.slow
def test_exactly_the_shown_commit_is_pushed_even_when_the_base_has_moved(home):
    done = home.finish("fix.md", EDIT)
    base = home.remote.commit({"b.txt": "other\n"})
    assert home.approve("fix.md").folder == "7-pushed"
    assert home.remote.branches() == {"main": base, f"dropline/{done['id']}": done["commit"]}


@pytest.mark.slow
def test_a_rejected_push_never_reaches_pushed_and_a_retry_only_pushes(home):
    home.remote.hook("pre-receive", "echo Closed for the day; exit 1")
    failed = home.finish("fix.md", f"#auto-approve\n{EDIT}")
    assert (failed.folder, list(home.remote.branches())) == ("8-error", ["main"])
    assert "Closed for the day" in failed.text

    home.remote.hook("pre-receive", "exit 0")
    home.dropline("retry", "fix.md")
    home.run()
    assert home.task("fix.md").folder == "7-pushed"
    assert home.remote.tip(f"dropline/{failed['id']}") == failed["commit"]
    assert home.log("fix.md").count("== agent:") == 1


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT])
@pytest.mark.slow
def test_a_line_that_ends_in_the_middle_of_a_push_leaves_no_lock_in_a_local_remote(home, ending):
    """The hook runs while the branch is locked, and returns once the pushing git is dead."""
    home.configure({"deliver": "base"})
    done, locked = home.finish("fix.md", EDIT), home.folder / "locked"
    client = f"'^[^ ]*git push .*{home.remote.path}'"
    wait = f"touch {locked}; while pgrep -f {client}; do sleep 0.01; done; sleep 0.2"
    home.remote.hook(
        "reference-transaction", f'[ "$1" != prepared ] || [ -e {locked} ] || {{ {wait}; }} >/dev/null 2>&1'
    )
    home.move("fix.md", "6-approved")
    line = home.start()
    until(locked.exists)
    line.send_signal(ending)
    line.wait()
    until(lambda: not processes_with(str(home.remote.path)))
    assert list(home.remote.path.rglob("*.lock")) == []
    home.run()
    assert (home.task("fix.md").folder, home.remote.tip()) == ("7-pushed", done["commit"])


@pytest.mark.slow
def test_a_local_remotes_hook_that_hangs_does_not_outlive_a_killed_line(home):
    home.remote.hook("pre-receive", marker := long_sleep())
    home.drop("fix.md", f"#auto-approve\n{EDIT}")
    line = home.start()
    until(lambda: processes_with(marker))
    line.kill()
    until(lambda: not processes_with(marker))


def test_a_branch_that_another_push_has_locked_is_tried_again(home):
    home.configure({"deliver": "base"}, retries=100, backoff="10ms")
    (lock := home.remote.path / "refs/heads/main.lock").touch()
    home.drop("fix.md", f"#auto-approve\n{EDIT}")
    home.start()
    until(lambda: any("main is locked on the remote" in event.get("note", "") for event in home.journal()))
    lock.unlink()
    assert home.wait_for("fix.md", "7-pushed")["commit"] == home.remote.tip()


def test_a_branch_in_the_way_is_named_as_the_cause(home):
    git(home.remote.path, "branch", "dropline", "main")
    task = home.finish("fix.md", f"#auto-approve\n{EDIT}")
    assert task.folder == "8-error"
    assert "'refs/heads/dropline' exists" in task.text


@pytest.mark.slow
def test_a_remote_that_is_down_is_tried_again_and_never_counts_as_pushed(home):
    home.configure(retries=1, backoff="10ms")
    done = home.finish("fix.md", EDIT)
    settings = (config := home.remote.path / "config").read_text()
    config.write_text("[")
    home.move("fix.md", "6-approved")
    home.start()
    assert home.wait_for("fix.md", "8-error").text.count("trying again in") == 1
    assert "7-pushed" not in {event.get("to") for event in home.journal()}
    config.write_text(settings)
    home.move("fix.md", "6-approved")
    home.wait_for("fix.md", "7-pushed")
    assert home.remote.tip(f"dropline/{done['id']}") == done["commit"]


def test_a_remote_that_accepts_a_push_and_drops_it_never_counts_as_pushed(home):
    home.configure(retries=0)
    home.remote.hook("post-receive", 'read old new ref; git update-ref -d "$ref"')
    assert home.finish("fix.md", f"#auto-approve\n{EDIT}").folder == "8-error"


def test_an_edited_commit_key_pushes_nothing(home):
    other = home.finish("other.md", "$ echo x >> b.txt\n")
    done = home.finish("fix.md", EDIT)
    done.path.write_text(done.text.replace(f"commit: {done['commit']}", f"commit: {other['commit']}"))
    held = home.approve("fix.md")
    assert (held.folder, held["commit"], list(home.remote.branches())) == ("0-held", done["commit"], ["main"])


def test_a_change_that_the_configuration_no_longer_allows_is_not_pushed(home):
    home.finish("fix.md", EDIT)
    home.configure({"protected": ["a.txt"]})
    assert (home.approve("fix.md")["waiting"], list(home.remote.branches())) == ("grant", ["main"])


@pytest.mark.slow
def test_a_persons_commits_on_the_tickets_branch_are_kept(home):
    names = ("before.md", "clean.md", "conflict.md")
    for name in names:
        home.drop(name, "#auto-approve\n$ echo round $DROPLINE_ROUND > a.txt\n")
    home.run()
    theirs = {"before.md": home.remote.commit({"a.txt": "mine\n"}, home.task("before.md")["branch"])}
    for name in names:
        home.note(name, "Again.")
        home.move(name, "1-inbox")
    for script in ("gate", "route", "work"):
        home.dropline(script)
    # These two come after the round has ended, so `push` meets them.
    for name, files in {"clean.md": {"b.txt": "mine\n"}, "conflict.md": {"a.txt": "mine\n"}}.items():
        theirs[name] = home.remote.commit(files, home.task(name)["branch"])
    home.run()
    for name, rounds in {"before.md": "2", "clean.md": "2", "conflict.md": "3"}.items():
        task = home.task(name)
        assert (task.folder, task["round"]) == ("7-pushed", rounds)
        assert {theirs[name], task["commit"]} <= set(git(home.remote.path, "rev-list", task["branch"]).split())


@pytest.mark.promise(number=7)
@pytest.mark.slow
def test_what_was_reviewed_for_a_branch_does_not_go_to_the_base_unasked(home):
    base, done = home.remote.tip(), home.finish("fix.md", "$ echo x >> a.txt")
    home.configure({"deliver": "base"})
    home.move("fix.md", "6-approved")
    home.run()
    assert (home.task("fix.md")["waiting"], home.remote.branches()) == ("destination", {"main": base})
    home.move("fix.md", "6-approved")
    home.run()
    assert home.remote.tip() == done["commit"]


@pytest.mark.slow
def test_retrying_a_push_that_waits_for_the_remote_runs_no_agent(home):
    done = home.finish("fix.md", "$ echo x >> a.txt")
    away = home.remote.path.rename(home.folder / "away")
    home.move("fix.md", "6-approved")
    home.run()
    assert home.task("fix.md")["waiting"] == "remote"
    away.rename(home.remote.path)
    home.dropline("retry", "fix.md")
    home.run()
    assert (home.task("fix.md")["round"], home.remote.tip(f"dropline/{done['id']}")) == ("1", done["commit"])


def test_a_git_that_is_killed_does_not_pass_for_a_lost_commit(home):
    done = home.finish("fix.md", EDIT)
    once, wrapper = home.folder / "killed", home.folder / "bin" / "git"
    wrapper.parent.mkdir()
    kill = f'case "$*" in *--numstat*) [ -e {once} ] || {{ touch {once}; kill -9 $$; }} ;; esac'
    wrapper.write_text(f'#!/bin/sh\n{kill}\nexec {shutil.which("git")} "$@"\n')
    wrapper.chmod(0o755)
    home.env["PATH"] = f"{wrapper.parent}:{home.env['PATH']}"
    home.configure(backoff="10ms")
    home.move("fix.md", "6-approved")
    home.start()
    assert (home.wait_for("fix.md", "7-pushed")["commit"], once.exists()) == (done["commit"], True)
