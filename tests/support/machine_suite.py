"""What every machine must do, and what every other machine must do besides.

A test module subclasses these, and gives them the fixture `machine`: see far.py.
"""

import hashlib
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import replace
from http.server import ThreadingHTTPServer

import pytest

import guests
import servers
from dropline import config
from dropline.home import Home
from dropline.programs import stop_signal
from dropline.sandbox import snapshots
from dropline.sandbox.selection import open_sandbox
from dropline.util.errors import DroplineError
from dropline.work.codebase import Codebase
from homes import Remote, git, long_sleep, processes_with, until
from model_server import ModelServer, call, in_turn
from wire_server import WireServer


def site_on(machine):
    home = Home(machine.home.root)
    home.create()
    return Codebase(home, config.load(home.config), "app", open_sandbox("auto"), machine=machine.name, claim="ticket")


def sleepers(command):
    """The command itself, and not a shell or a prompt that mentions it."""
    found = []
    for pid in processes_with(command):
        with suppress(OSError), open(f"/proc/{pid}/comm") as name:
            if name.read() == "sleep\n":
                found.append(int(pid))
    return found


def is_running(command):
    return bool(sleepers(command))


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


class _Page(servers.QuietHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b"x" * 5_000_000)


class EveryMachine:
    @pytest.mark.slow
    def test_it_installs_once_and_runs_services_submodules_and_dropline_setup(self, machine):
        home = machine.home
        library = Remote(home.folder / "library", {"lib": "lib\n"})
        home.remote.add_submodule("vendor", "../library/remote.git", library.tip())
        setup = "mkdir -p ~/many; cp b.txt ~/made; cd ~/many; seq 200 | xargs touch"
        page = "python3 -c 'import urllib.request as u; print(u.urlopen(\"http://localhost:8765/vendor/lib\").read())'"
        services = {"web": {"run": "python3 -m http.server -b 127.0.0.1 8765", "ready": page}}
        verify = f"cmp b.txt ~/made; rm ~/many/200; {page}"
        home.configure({"setup": setup, "verify": verify, "services": services, "machine": machine.name or None})
        for name in ("one.md", "two.md"):
            task = home.finish(name, f"$ rm ~/many/200 && {page} > a.txt\n")
            assert (task.folder, "+b'lib" in task.text) == ("5-done", True), task
        assert [home.log(name).count("\n== setup: ") for name in ("one.md", "two.md")] == [1, 0]
        task = home.finish("three.md", "$ echo new > b.txt; dropline-setup; cp ~/made a.txt\n")
        assert (task.folder, task.text.count("+new")) == ("5-done", 2), task

    @pytest.mark.promise(number=8)
    def test_commands_run_in_a_walled_checkout_with_their_input_limits_and_signals(self, home, machine, tmp_path):
        git(home.remote.path, "tag", "-a", "v1", "-m", "One", "main")
        codebase = site_on(machine)
        with closing(codebase), ThreadPoolExecutor() as threads:
            root, base = codebase.home.workspaces / "ticket", codebase.mirror.fetch_base()
            assert not codebase.workspace(root).is_whole()
            codebase.workspace(root).fill(codebase.mirror, base, for_agent=True)
            workspace = codebase.workspace(root)

            def sh(script, timeout=60, **options):
                return workspace.run(["sh", "-c", script], timeout=timeout, **options)

            said = sh('git describe; printf %s "$V" >&2; exit 3', apart=True, env={"V": "é\udcff"})
            assert (said.exit_code, said.stdout, said.stderr) == (3, b"v1\n", b"\xc3\xa9\xff")
            data, echoed = os.urandom(9_000_000), hashlib.sha256()
            assert sh("cat", stdin=data, on_stdout=echoed.update).ok
            assert echoed.digest() == hashlib.sha256(data).digest()
            assert sh("true", stdin=data).ok
            assert not sh("echo no >> a.txt", writable=False).ok
            assert not sh(f"cat {home.root}/dropline.yaml || touch {tmp_path}/escaped /escaped").ok
            assert not (tmp_path / "escaped").exists()
            assert (sh("sleep 100", timeout=0.1).cut, sh("yes", most=100_000).cut) == ("timeout", "output")

            waiting = threads.submit(sh, "until [ -e ~/go ]; do sleep 0.01; done")
            assert sh("touch ~/go").ok
            assert waiting.result().ok
            (stop, stopper), marker = os.pipe(), long_sleep()
            deaf = threads.submit(lambda: (stop_signal.set(stop), sh(marker, stdin=data))[1])
            until(lambda: is_running(marker))
            os.close(stopper)
            assert (deaf.result().cut, is_running(marker)) == ("stopped", False)
            os.close(stop)
            with pytest.raises(ZeroDivisionError):
                sh(f"{marker} & echo started; wait", on_stdout=lambda _: 1 / 0)
            assert not is_running(marker)

            assert sh(f"cd {workspace.inside('out')}; echo hi > plain; ln -s /etc/passwd link").ok
            assert (workspace.take("plain", 3), workspace.take("absent", 3)) == (b"hi\n", None)
            for name, most in (("plain", 2), ("link", 10**6)):
                with pytest.raises(DroplineError, match="plain file"):
                    workspace.take(name, most)
            (given := codebase.home.state / "given é.txt").write_text("attached")
            reader, (path,) = workspace.with_files([given])
            assert (
                reader.run(["sh", "-c", 'cat "$0"; ! true >"$0"', path], timeout=60, apart=True).stdout == b"attached"
            )

            with servers.serving(ThreadingHTTPServer(("127.0.0.1", 0), _Page)) as server:
                host = f"127.0.0.1:{server.server_port}"
                fetch = f"import urllib.request as r; print(len(r.urlopen('http://{host}').read()))"
                argv = [workspace.python, "-c", fetch]
                assert not workspace.run(argv, timeout=60).ok
                argv = ["env", "no_proxy=", "NO_PROXY=", *argv]
                assert replace(workspace, hosts=(host,)).run(argv, timeout=60).stdout == b"5000000\n"

            assert sh("echo more >> a.txt").ok
            codebase.commits.create(like=base)
            tree = snapshots.take(workspace, codebase.commits, base).tree
            assert [change.path for change in codebase.commits.touched(base, tree)] == ["a.txt"]
            assert codebase.workspace(root).is_whole()
            codebase.workspace(root).clear()
            assert (codebase.workspace(root).is_whole(), machine.workspaces()) == (False, [])

    @pytest.mark.slow
    def test_work_is_checked_judged_at_home_for_scope_and_pushed_under_a_checked_merge(self, home, machine):
        home.configure(repairs=0, repo={"deliver": "base", "setup": "touch made-by-setup"})
        home.drop("wide.md", '---\nscope: ["a.txt"]\n---\n$ echo x >> b.txt\n')
        home.drop("red.md", "$ echo BAD >> a.txt\n")
        result = """$ echo '{"summary": "By file."}' > $DROPLINE_RESULT"""
        good = home.finish("good.md", f"$ echo good >> a.txt\n{result}\n")
        assert (good.folder, "By file." in good.text, "b/made-by-setup" in good.text) == ("5-done", True, False), good
        assert (" on box" in good.text) == bool(machine.name)
        wide, red = home.task("wide.md"), home.task("red.md")
        assert (wide.folder, "b.txt" in wide["reason"]) == ("8-error", True), wide
        assert (red.folder, "verify" in red["reason"]) == ("8-error", True), red
        assert {path.name for path in machine.workspaces()} == {wide["id"], red["id"]}
        home.remote.commit({"c.txt": "three\n"})
        home.move("good.md", "6-approved")
        home.run()
        assert home.task("good.md").folder == "7-pushed", home.task("good.md")
        assert (home.remote.show("main", "a.txt"), home.remote.show("main", "c.txt")) == ("one\ngood", "three")

    @pytest.mark.promise(number=8)
    @pytest.mark.slow
    def test_agents_reach_their_model_with_a_key_that_stays_at_home(self, home, machine, tmp_path):
        programs = guests.install_stand_ins(tmp_path / "npm")
        script = in_turn(
            call("plan", criteria=[{"quote": "Add a line", "check": "it is there"}]),
            call("edit", path="a.txt", old="one", new="edited"),
            call("shell", command="cat /proc/*/environ > seen"),
            call("finish", status="done", summary="Edited."),
        )
        with WireServer() as wire, ModelServer(script) as chat:
            guests.use(home, "acp", programs, wire, run=[str(programs / "opencode"), "acp", "--pure"])
            models = home.config["models"] | {"own": home.config["models"]["worker"] | {"base_url": chat.url}}
            home.configure(models=models, agents=home.config["agents"] | {"own": {"model": "own"}})
            home.drop("own.md", "---\nagent: own\n---\nAdd a line.\n")
            first = home.finish("guest.md", "Add a line.\n$ echo first >> a.txt; cat /proc/*/environ > ~/seen\n")
            assert (first.folder, "+first" in first.text) == ("5-done", True), first
            second = guests.next_round(home, "guest.md", "$ echo second >> b.txt")
        assert ("+second" in second.text, "conversation is gone" in home.log("guest.md")) == (True, False)
        assert len(guests.metered(home, "guest.md")) == len(wire.requests) == 6
        assert (home.task("own.md").folder, "+edited" in home.task("own.md").text) == ("5-done", True)
        assert guests.files_holding("DROPLINE_TASK_ID", machine.workspaces()[0])
        assert guests.files_holding(guests.KEY, home.folder) == []

    @pytest.mark.promise(number=5)
    def test_a_stop_and_a_lost_home_end_its_processes_and_the_work_resumes(self, home, machine):
        stopped, orphaned = long_sleep(), long_sleep()
        home.drop("stopped.md", f"$ setsid {stopped} & wait\n")
        home.drop("orphaned.md", f"$ grep kept a.txt || {{ echo kept >> a.txt; setsid {orphaned} & wait; }}\n")
        line = home.start()
        until(lambda: is_running(stopped) and is_running(orphaned), "both agents")
        home.dropline("stop", "stopped")
        until(lambda: not is_running(stopped), "the stopped agent's end")
        assert is_running(orphaned)
        line.send_signal(signal.SIGKILL)
        until(lambda: not is_running(orphaned), "the orphan's end")
        home.run()
        task = home.task("orphaned.md")
        assert (task.folder, task.text.count("+kept")) == ("5-done", 1), task

    @pytest.mark.promise(number=13)
    @pytest.mark.slow
    @pytest.mark.parametrize("where", ["main", "deleted", "rewound", "tag"])
    def test_no_later_agent_can_read_what_was_purged_and_a_running_one_loses_nothing(self, home, machine, where):
        clean = home.remote.tip()
        home.configure(workers=2)
        home.finish("first.md", "$ echo x > first.txt\n")
        secret = home.remote.commit({"secret.env": "hunter2\n"}, "main" if where == "main" else "side")
        if where == "tag":
            git(home.remote.path, "tag", "-a", "-m", "A tag", "old", secret)
            git(home.remote.path, "branch", "-D", "side")
        wait = long_sleep()
        home.drop("running.md", f"$ echo paid > work.txt; {wait}; git log --all -p > /dev/null && echo x > whole.txt\n")
        home.start()
        until(lambda: is_running(wait), "the agent")
        if where in ("main", "rewound"):
            home.remote.force("main" if where == "main" else "side", clean)
        else:
            git(home.remote.path, "update-ref", "-d", "refs/tags/old" if where == "tag" else "refs/heads/side")
        home.drop("later.md", "$ git cat-file --batch-all-objects --batch | grep -ac hunter[2] > found.txt; true\n")
        home.wait_for("later.md", "5-done")
        assert git(home.commits("later.md"), "show", "main:found.txt") == "0"
        for pid in sleepers(wait):
            os.kill(pid, signal.SIGTERM)
        home.wait_for("running.md", "5-done")
        assert home.changed("running.md") == ["whole.txt", "work.txt"]

    def test_a_ticket_starts_from_a_copy_of_a_checkout_which_is_left_untouched(self, home, machine):
        git(home.folder, "clone", "-q", home.remote.path, theirs := home.folder / "their checkout")
        home.remote.commit({"newer.txt": "newer\n"})
        (theirs / ".gitignore").write_text("*.secret\n")
        git(theirs, "add", "-A")
        git(theirs, "commit", "-qm", "Not pushed")
        for name, text in {"a.txt": "half done\n", "new.txt": "new\n", "my.secret": "mine\n"}.items():
            (theirs / name).write_text(text)
        (theirs / "b.txt").unlink()
        before = contents(theirs)
        home.drop("narrow.md", f'---\nstart_from: {theirs}\nscope: ["a.txt"]\n---\n$ true\n')
        home.drop("nowhere.md", f"---\nstart_from: {theirs}/absent\n---\n$ true\n")
        task = home.finish("on.md", f"---\nstart_from: {theirs}\n---\n$ echo finished >> a.txt\n#auto-approve\n")
        assert task.folder == "7-pushed", task
        assert home.remote.show(task["commit"], "a.txt") == "half done\nfinished"
        files = git(home.remote.path, "ls-tree", "--name-only", task["commit"]).split()
        assert (files, contents(theirs)) == ([".gitignore", "a.txt", "new.txt"], before)
        assert "could never be delivered" in home.task("narrow.md")["reason"]
        assert "must name a git checkout" in home.task("nowhere.md")["reason"]


class EveryOtherMachine(EveryMachine):
    @pytest.mark.slow
    def test_its_tickets_wait_with_no_slot_and_no_retry_while_it_is_offline(self, home, machine):
        machine.sleep()
        home.configure(workers=1, retries=0)
        for name in ("one.md", "two.md"):
            home.drop(name, "$ echo far >> a.txt\n")
        assert home.finish("here.md", "---\nmachine: local\n---\n$ echo near >> a.txt\n").folder == "5-done"
        task = home.task("one.md")
        assert (task.folder, task["waiting"], "attempt 1" in task.text) == ("3-routed", "machine", False), task
        home.drop("hog.md", f"---\nmachine: local\n---\n$ {(hog := long_sleep())}\n")
        home.start()
        until(lambda: is_running(hog), "the only local slot to be taken")
        machine.wake()
        for name in ("one.md", "two.md"):
            assert "attempt 2" not in home.wait_for(name, "5-done").text

    @pytest.mark.promise(number=1)
    @pytest.mark.slow
    def test_a_cut_connection_ends_its_processes_and_resumes_with_no_retry_used(self, home, machine):
        home.configure(retries=0)
        marker = long_sleep()
        busy = f"timeout 3 sh -c 'while :; do :; done' & {marker}"
        home.drop("cut.md", f"$ grep kept a.txt || {{ echo kept >> a.txt; {busy}; }}\n#auto-approve\n")
        home.start()
        until(lambda: is_running(marker) and list(home.root.glob("state/logs/*/far-activity")), "a sign of life")
        machine.cut()
        task = home.wait_for("cut.md", "7-pushed")
        assert home.remote.show(task["commit"], "a.txt") == "one\nkept"
        assert ("connection was lost" in task.text, task.text.count("pushing "), is_running(marker)) == (True, 1, False)
