"""The machine suite on a real sshd, and what only SSH can get wrong."""

import shutil
import signal
import subprocess
import tempfile
from contextlib import closing

import pytest

import guests
import machine_suite
from homes import long_sleep, until
from machine_suite import is_running
from real.sshd import OverSsh, make_key
from wire_server import WireServer


@pytest.fixture
def machine(home):
    with closing(OverSsh(home)) as machine:
        machine.configure()
        yield machine


class TestOverSsh(machine_suite.EveryOtherMachine):
    pass


@pytest.mark.timeout(600)
def test_machine_add_prepares_a_bare_machine_and_mends_another_version(home, machine):
    home.configure(machines=None, repo={"machine": None})
    before = (home.root / "dropline.yaml").read_text()
    add = ("machine", "add", "box", "box", "--ssh-config", machine.config)
    machine.known_hosts.write_text("")
    assert "compare the fingerprint" in home.dropline(*add, code=1).stderr
    assert ((home.root / "dropline.yaml").read_text(), machine.known_hosts.read_text()) == (before, "")
    machine.trust()
    assert "box is ready" in home.dropline(*add, timeout=500).stdout
    assert (home.root / "dropline.yaml").read_text().startswith(before)

    (code,) = machine.user.glob(".local/share/dropline/venv/lib/*/site-packages/dropline")
    with (code / "machines/far.py").open("a") as file:
        file.write("# another version\n")
    task = home.finish("fix.md", "---\nmachine: box\n---\n$ echo far >> a.txt\n")
    assert (task["waiting"], "another version" in task.text, "machine add box" in task.text) == ("machine", True, True)
    shutil.rmtree(code)
    assert "not installed there" in home.dropline("machine", "check", code=1).stdout
    home.dropline("machine", "add", "box")
    home.run()
    assert home.task("fix.md").folder == "5-done", home.task("fix.md")


def test_a_changed_host_key_and_a_refused_login_are_named_with_their_fix(home, machine):
    machine.sleep()
    make_key(machine.folder / "host")
    machine.wake()
    task = home.finish("fix.md", "$ echo far >> a.txt\n")
    assert (task.folder, task["waiting"], "host key has changed" in task["reason"]) == ("3-routed", "machine", True)
    assert machine.workspaces() == []
    subprocess.run(task.text.partition("you know why it changed, run `")[2].partition("`")[0], shell=True, check=True)
    assert "host key is not known" in home.dropline("machine", "check", "box", code=1).stdout
    machine.trust()
    make_key(machine.folder / "other")
    shutil.copy(machine.folder / "other.pub", machine.folder / "key.pub")
    assert "refused the login" in home.dropline("machine", "check", code=1).stdout


@pytest.mark.promise(number=8)
def test_tickets_share_one_connection_on_which_no_ssh_agent_is_forwarded(home, machine):
    with tempfile.TemporaryDirectory() as short, subprocess.Popen(["ssh-agent", "-Da", f"{short}/agent"]) as agent:
        try:
            home.env["SSH_AUTH_SOCK"] = f"{short}/agent"
            home.configure(repo={"env": ["SSH_AUTH_SOCK", "WHERE"]})
            for name in ("one.md", "two.md", "three.md"):
                home.drop(name, '$ echo "$WHERE has ${SSH_AUTH_SOCK:-no agent}" >> a.txt\n')
            home.run()
        finally:
            agent.kill()
    assert ["+box has no agent" in home.task(name).text for name in home.names("5-done")] == [True] * 3
    assert machine.log.read_text().count("Accepted publickey") == 1


@pytest.mark.promise(number=1)
def test_a_connection_that_falls_silent_ends_on_both_sides_and_resumes_after_a_restart(home, machine):
    machine.configure(silence="5s")
    home.configure(retries=0)
    marker = long_sleep()
    home.drop("fix.md", f"$ grep kept a.txt || {{ echo kept >> a.txt; {marker}; }}\n#auto-approve\n")
    home.start()
    until(lambda: is_running(marker), "the agent")
    machine.signal(signal.SIGSTOP)
    until(lambda: not is_running(marker), "the far side to give up")
    home.wait_for("fix.md", "3-routed", waiting="machine")
    machine.sleep()
    machine.wake()
    task = home.wait_for("fix.md", "7-pushed")
    assert (home.remote.show(task["commit"], "a.txt"), task.text.count("pushing ")) == ("one\nkept", 1)


@pytest.mark.promise(number=8)
@pytest.mark.timeout(600)
@pytest.mark.parametrize("kind", ["codex", "claude", "acp"])
def test_a_real_agent_there_reaches_the_key_proxy_through_the_connection(home, machine, kind):
    with (machine.user / ".profile").open("a") as profile:
        profile.write(f"export PATH={guests.install_real()}:$PATH\n")
    with WireServer() as server:
        guests.use(home, kind, "/nowhere", server, plan=False)
        task = home.finish("fix.md", "Add a line.\n$ echo far >> a.txt; cat /proc/*/environ > ~/seen\n")
    assert (task.folder, "+far" in task.text) == ("5-done", True), (task, home.log("fix.md"))
    assert guests.files_holding("DROPLINE_TASK_ID", machine.workspaces()[0])
    assert guests.files_holding(guests.KEY, home.folder) == []


def test_a_preview_is_taken_there_and_kept_at_home(home, machine):
    home.remote.commit({"index.html": "<p>Before</p>"})
    home.configure(repo={"preview": {"command": "python3 -m http.server 8000", "port": 8000, "files": ["*.html"]}})
    task = home.finish("fix.md", "$ echo After > index.html\n")
    assert len({path.read_bytes() for path in home.root.glob("state/pictures/*/*.png")}) == 2, task


@pytest.mark.promise(number=1)
def test_a_moved_home_resumes_in_the_machines_workspace_and_pushes_once(home, machine):
    home.remote.hook("post-receive", f"cat >> {home.folder}/pushes")
    marker = long_sleep()
    home.drop("fix.md", f"$ grep kept a.txt || {{ echo kept >> a.txt; {marker}; }}\n#auto-approve\n")
    line = home.start()
    until(lambda: is_running(marker), "the agent")
    line.kill()
    until(lambda: not is_running(marker), "the orphan's end")
    old, home.root = home.root, shutil.copytree(home.root, home.folder / "other host", symlinks=True)
    shutil.rmtree(old)
    home.run()
    task = home.task("fix.md")
    assert (task.folder, home.remote.show(task["commit"], "a.txt")) == ("7-pushed", "one\nkept"), task
    assert (home.folder / "pushes").read_text().count(task["branch"]) == 1
