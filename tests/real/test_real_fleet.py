"""The machine suite on a real Temporal server, and what only a fleet can get wrong."""

import base64
import json
import os
import re
import shutil
import signal
import socket
import ssl
import zlib
from contextlib import closing
from itertools import pairwise
from pathlib import Path

import pytest
import trustme
from hpack.huffman import HuffmanEncoder
from hpack.huffman_constants import REQUEST_CODES, REQUEST_CODES_LENGTH

import dropline
import guests
import machine_suite
from dropline.config.features import Address
from dropline.fleet.tls import HOME_NAME, of_worker
from homes import long_sleep, processes_with, until
from machine_suite import is_running
from real.fleets import Fleet, Relay, Temporal, free_port, temporal_program

pytestmark = pytest.mark.timeout(400)


@pytest.fixture(scope="module")
def temporal(tmp_path_factory):
    with closing(Temporal(tmp_path_factory.mktemp("temporal"))) as server:
        yield server


@pytest.fixture
def fleet(home, temporal):
    with closing(Fleet(home, temporal)) as fleet:
        yield fleet


@pytest.fixture
def machine(fleet):
    fleet.wake()
    return fleet


class TestOnTemporal(machine_suite.EveryOtherMachine):
    pass


def hang_once(home, name, where="user"):
    """Start a ticket that hangs on one worker and is finished on any other, and wait until it hangs."""
    marker = long_sleep()
    home.configure(retries=0, repo={"env": ["WHERE"]})
    home.remote.hook("post-receive", f"cat >> {home.folder}/pushes")
    home.drop(name, f"$ echo $WHERE >> a.txt; [ $WHERE != {where} ] || {marker}; true\n#auto-approve\n")
    line = home.start()
    until(lambda: is_running(marker), lambda: f"the agent of {home.task(name)}", 90)
    return marker, line


def pushed_once(home, name):
    """What it added to a.txt."""
    until(lambda: home.task(name).folder == "7-pushed", lambda: f"the push of {home.task(name)}", 120)
    task = home.task(name)
    assert (home.folder / "pushes").read_text().count(task["branch"]) == 1
    assert home.remote.tip(task["branch"]) == task["commit"]
    return home.remote.show(task["commit"], "a.txt").removeprefix("one\n")


def attempts_in(log):
    return re.findall(r"on the worker (\w+) \(workflow (\S+), attempt (\d+)\)", log)


def with_gzip_unpacked(data):
    starts = (found.start() for found in re.finditer(b"\x1f\x8b\x08\x00", data))
    return b"".join([data, *(zlib.decompressobj(wbits=31).decompress(data[start:]) for start in starts)])


def knock(fleet, context, booking, attempt):
    with (
        socket.create_connection(("127.0.0.1", fleet.port), 30) as plain,
        context.wrap_socket(plain, server_hostname=HOME_NAME) as line,
    ):
        line.sendall(json.dumps({"booking": booking, "attempt": attempt, "worker": "late"}).encode() + b"\n")
        return line.recv(1)


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_temporal_gives_a_killed_workers_round_to_another_and_a_late_attempt_is_refused(home, machine, number):
    machine.configure(silence="15s")
    marker, _ = hang_once(home, "fix.md")
    (gate := home.folder / "gate").mkdir()
    home.configure(repo={"verify": f"until [ -e {gate}/open ]; do sleep 0.05; done", "read": [str(gate)]})
    machine.add_worker("other")
    machine.workers["user"].send_signal(number)
    until(lambda: len(attempts_in(home.log("fix.md"))) == 2, lambda: home.log("fix.md"), 90)
    (first, booking, _), (second, same, attempt) = attempts_in(home.log("fix.md"))
    assert (first, second, same, int(attempt) > 1, is_running(marker)) == ("user", "other", booking, True, False)
    context = of_worker(machine.pass_).context
    assert [knock(machine, context, *late) for late in ((booking, 1), (booking, int(attempt)), ("x", 9))] == [b"-"] * 3
    (gate / "open").touch()
    assert (pushed_once(home, "fix.md"), len(attempts_in(home.log("fix.md")))) == ("other", 2)
    until(lambda: machine.temporal.workflows(booking) == {booking: "completed"})


def test_a_worker_that_froze_and_wakes_after_its_round_was_redone_delivers_nothing(home, machine):
    machine.configure(silence="12s")
    marker, _ = hang_once(home, "fix.md")
    machine.add_worker("other")
    machine.workers["user"].send_signal(signal.SIGSTOP)
    assert pushed_once(home, "fix.md") == "other"
    machine.workers["user"].send_signal(signal.SIGCONT)
    until(lambda: not is_running(marker))
    machine.sleep()
    assert pushed_once(home, "fix.md") == "other"


def test_a_draining_worker_finishes_its_round_and_then_leaves(home, fleet):
    worker = fleet.add_worker("user", "--drain=300", labels="linux,gpu")
    marker, _ = hang_once(home, "fix.md")
    worker.terminate()
    fleet.add_worker("other")
    home.drop("next.md", "$ echo $WHERE >> a.txt\n#auto-approve\n")
    assert (pushed_once(home, "next.md"), is_running(marker)) == ("other", True)
    (sleep,) = (pid for pid in processes_with(marker) if Path(f"/proc/{pid}/comm").read_text() == "sleep\n")
    os.kill(sleep, signal.SIGTERM)
    assert (pushed_once(home, "fix.md"), worker.wait(60)) == ("user", 0)


def test_a_stop_cancels_the_workflow_and_so_does_a_lost_home_or_its_successor(home, machine):
    def stands(name, status):
        until(lambda: set(machine.temporal.workflows(home.task(name)["id"]).values()) == {status}, name, 60)

    marker, line = hang_once(home, "stopped.md")
    stands("stopped.md", "running")
    home.dropline("stop", "stopped")
    stands("stopped.md", "canceled")
    until(lambda: ": ended early." in machine.said(), machine.said)
    home.drop("lost.md", f"$ {marker}\n")
    until(lambda: is_running(marker), "the second agent", 60)
    line.kill()
    stands("lost.md", "canceled")
    until(lambda: not machine.hubs() and not is_running(marker), "all of the home to have gone")

    home.move("lost.md", "8-error")
    marker, line = hang_once(home, "host.md")
    os.kill(hub := machine.hubs()[0], signal.SIGSTOP)  # as if its host had lost power
    line.kill()
    os.kill(hub, signal.SIGKILL)
    until(lambda: not is_running(marker))
    stands("host.md", "running")
    home.dropline("machine", "check")
    stands("host.md", "canceled")


def test_a_moved_home_goes_on_with_the_same_workers_at_another_address(home, machine):
    home.remote.hook("post-receive", f"cat >> {home.folder}/pushes")
    marker = long_sleep()
    home.drop("fix.md", f"$ grep kept a.txt || {{ echo kept >> a.txt; {marker}; }}\n#auto-approve\n")
    line = home.start()
    until(lambda: is_running(marker), "the agent", 90)
    line.kill()
    until(lambda: not machine.hubs() and not is_running(marker))
    old, home.root = home.root, shutil.copytree(home.root, home.folder / f"{'deep ' * 30}/home", symlinks=True)
    shutil.rmtree(old)
    machine.port = free_port()
    machine.address = f"localhost:{machine.port}"
    machine.connect()
    home.run()
    assert pushed_once(home, "fix.md") == "kept"


def test_while_temporal_is_down_its_tickets_wait_and_local_ones_go_on_and_a_restart_loses_nothing(home):
    with closing(Temporal(home.folder, is_durable=True)) as temporal, closing(Fleet(home, temporal)) as fleet:
        fleet.wake()
        (gate := home.folder / "gate").mkdir()
        home.configure(retries=0, repo={"read": [str(gate)]})
        home.remote.hook("post-receive", f"cat >> {home.folder}/pushes")
        wait = f"until [ -e {gate}/open ]; do sleep 0.05; done"
        home.drop("running.md", f"$ echo started; {wait}; echo running >> a.txt\n#auto-approve\n")
        home.start()
        until(lambda: home.task("running.md")["id"] and "started" in home.log("running.md"), "the agent", 90)
        temporal.close()
        home.drop("waiting.md", "$ echo waited >> a.txt\n#auto-approve\n")
        home.drop("here.md", "---\nmachine: local\n---\n$ echo near >> a.txt\n")
        home.wait_for("here.md", "5-done")
        assert "does not answer" in home.wait_for("waiting.md", "3-routed", waiting="machine")["reason"]
        temporal.start()
        assert pushed_once(home, "waiting.md") == "waited"
        (gate / "open").touch()
        assert pushed_once(home, "running.md") == "running"
        assert "attempt 2" not in home.task("waiting.md").text + home.task("running.md").text


def test_rounds_go_by_labels_and_never_exceed_a_workers_capacity(home, fleet):
    pools = {"box": ["linux"], "gpu": ["gpu"], "both": ["linux", "gpu"], "mac": ["gpu", "mac"]}
    machines = {name: {"fleet": labels, "workers": 4, "silence": "20s"} for name, labels in pools.items()}
    home.configure(machines=machines, retries=0, repo={"env": ["WHERE"], "verify": None})
    fleet.add_worker("big", labels="linux,gpu", capacity=1)
    fleet.add_worker("small", labels="arm", capacity=4)
    names = [f"{pool}{number}" for pool in ("box", "gpu", "both") for number in (1, 2)]
    for name in (*names, "mac1"):
        span = "echo $WHERE $(date +%s.%N) $(sleep 2; date +%s.%N) > a.txt"
        home.drop(f"{name}.md", f"---\nmachine: {name[:-1]}\n---\n$ {span}\n")
    home.start()
    until(lambda: len(home.names("5-done")) == len(names), lambda: home.journal()[-9:], 240)
    spans = sorted(re.search(r"\+(\w+) (\S+) (\S+)", home.task(f"{name}.md").text).groups() for name in names)
    assert {where for where, _, _ in spans} == {"big"}
    assert all(before[2] < after[1] for before, after in pairwise(spans))
    assert any("waiting for a free worker" in home.log(f"{name}.md") for name in names)
    assert [name for name in names if "attempt 2" in home.task(f"{name}.md").text] == []
    assert "--label gpu --label mac`" in home.wait_for("mac1.md", "3-routed", waiting="machine")["reason"]


@pytest.mark.promise(number=8)
def test_the_history_holds_no_work_and_no_secret_and_a_worker_has_nothing_to_push_with(home, fleet):
    words = {name: f"{name}{os.urandom(8).hex()}" for name in ("request", "code", "output", "title", "apikey")}
    home.remote.commit({"c.txt": words["code"]})
    wire = Relay(fleet.temporal.port)
    with closing(wire):
        fleet.connect(address=wire.address)
        options = ("--temporal", wire.address, "--api-key-env", "KEY")
        fleet.add_worker("user", *options, env={"KEY": words["apikey"]})
        home.configure(repo={"env": ["KEY"], "read": [str(fleet.folder)]})
        look = f"cat c.txt {fleet.pass_}; echo key=$KEY.; git push {home.remote.path} HEAD:refs/heads/x"
        script = f"{words['request']}\n$ {look}; echo {words['output']} | tee -a a.txt\n"
        task = home.finish(f"{words['title']}.md", script)
    assert (task.folder, list(home.remote.branches())) == ("5-done", ["main"]), task
    log = home.log(task.path.name)
    assert (words["code"] in log, "key=." in log, "PRIVATE" in log, "BEGIN" in log) == (True, True, False, False), log
    assert guests.files_holding(str(home.remote.path), fleet.user / ".local") == []

    histories = [fleet.temporal.ask("workflow", "show", "-w", name) for name in fleet.temporal.workflows()]
    payloads = [base64.b64decode(data).decode() for data in re.findall(r'"data": "(.*?)"', json.dumps(histories))]
    assert [payload for payload in payloads if task["id"] in payload]
    assert max(map(len, payloads)) < 400
    secrets = [(home.root / "state/machines/fleet.key").read_text().strip(), fleet.pass_.read_text().split("\n")[1]]
    everything = json.dumps(histories) + "".join(payloads)
    assert [word for word in (*words.values(), *secrets, "PACK", str(home.root)) if word in everything] == []
    # Heartbeats and failed attempts are in no history, so what was sent to Temporal is searched too.
    del words["apikey"]
    sent = with_gzip_unpacked(wire.heard)
    assert task["id"].encode() in sent
    assert [word for word in (*words.values(), *secrets) if word.encode() in sent] == []


def test_temporal_is_reached_with_mutual_tls_and_an_api_key(home, fleet):
    authority, stranger, folder = trustme.CA(), trustme.CA(), home.folder
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.verify_mode = ssl.CERT_REQUIRED
    context.set_alpn_protocols(["h2"])
    authority.issue_cert("temporal.test").configure_cert(context)
    authority.configure_trust(context)
    client = authority.issue_cert("client.test")
    files = {
        "tls_ca": authority.cert_pem,
        "tls_cert": client.cert_chain_pems[0],
        "tls_key_file": client.private_key_pem,
    }
    for name, pem in (files | {"stranger": stranger.cert_pem}).items():
        (folder / name).write_text(pem.bytes().decode(), encoding="utf-16", newline="\r\n")
    (folder / "api_key_file").write_text("the-workers-key\n")
    home.env["TEMPORAL_KEY"] = "the-homes-key"
    with closing(Relay(fleet.temporal.port, context)) as proxy:
        tls = {name: str(folder / name) for name in files} | {"tls_name": "temporal.test"}
        options = [f"--{name.replace('_', '-')}={value}" for name, value in tls.items()]
        fleet.add_worker("user", *options, f"--temporal={proxy.address}", f"--api-key-file={folder}/api_key_file")
        for wrong, said in (
            ({"tls_ca": str(folder / "stranger")}, "UnknownIssuer"),
            ({"tls_name": "another.test"}, "NotValidForName"),
            ({"tls_cert": None, "tls_key_file": None}, "TLS"),
            ({"namespace": "absent"}, 'no namespace "absent"'),
        ):
            fleet.connect(address=proxy.address, **{key: value for key, value in (tls | wrong).items() if value})
            assert said in home.dropline("machine", "check", code=1).stdout
        fleet.connect(address=proxy.address, api_key_env="TEMPORAL_KEY", **tls)
        assert home.finish("fix.md", "$ echo far >> a.txt\n").folder == "5-done", home.task("fix.md")
    as_sent = HuffmanEncoder(REQUEST_CODES, REQUEST_CODES_LENGTH).encode
    assert [as_sent(f"Bearer the-{who}-key".encode()) in proxy.heard for who in ("homes", "workers")] == [True] * 2


def test_what_is_wrong_with_a_worker_is_named_with_its_fix_and_a_fit_one_takes_the_work(home, fleet):
    def verdict():
        return home.dropline("machine", "check", code=1).stdout

    assert "`dropline worker --pass FILE --label linux`" in home.dropline("doctor", code=1).stdout
    (bare := home.folder / "bin").mkdir()
    (bare / "git").symlink_to(shutil.which("git"))
    fleet.add_worker("bare", env={"PATH": str(bare)})
    assert re.search("worker bare is not ready: no sandbox.*apt-get install bubblewrap", verdict())
    fleet.workers["bare"].kill()

    code = shutil.copytree(Path(dropline.__file__).parent, home.folder / "older" / "dropline")
    with (code / "machines/far.py").open("a") as file:
        file.write("# another version\n")
    fleet.add_worker("older", env={"PYTHONPATH": str(code.parent)})
    task = home.finish("fix.md", "$ echo far >> a.txt\n")
    assert (task.folder, "worker older has another version" in task["reason"]) == ("3-routed", True), task
    fleet.wake()
    home.run()
    assert home.task("fix.md").folder == "5-done", home.task("fix.md")
    fleet.workers["older"].kill()

    with closing(Relay(free_port())) as nowhere, socket.create_server(("127.0.0.1", 0)) as taken:
        fleet.address = nowhere.address
        fleet.connect()
        assert "Check fleet.listen, fleet.advertise and the firewall" in verdict()
        fleet.port = taken.getsockname()[1]
        fleet.connect()
        assert "Address already in use). Set another fleet.listen" in verdict()


def test_one_command_runs_a_trial_and_leaves_nothing_behind(home):
    address = Address("127.0.0.1", free_port())
    home.configure(fleet={"temporal": {"address": str(address)}, "listen": "127.0.0.1:0"})
    home.env |= {"PATH": f"{temporal_program().parent}:{home.env['PATH']}", "HOME": str(home.folder)}
    trial = home.start("fleet", "trial")
    until(lambda: "serves the fleet" in home.output.read_text(), home.output.read_text, 120)
    assert "is in use" in home.dropline("fleet", "trial", code=2).stderr
    home.dropline("add", "--machine", "trial", "Try it.\n$ echo far >> a.txt")
    home.run()
    assert "on the worker trial" in home.log(home.names("5-done")[0])
    trial.send_signal(signal.SIGINT)
    assert (trial.wait(60), processes_with(f"--port={address.port}")) == (0, [])
    trial = home.start("fleet", "trial")
    until(lambda: home.output.read_text().count("serves the fleet") == 2, home.output.read_text, 120)
    trial.kill()
    until(lambda: not processes_with(f"--port={address.port}"), "the server to follow")
