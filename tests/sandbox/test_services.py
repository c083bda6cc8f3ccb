"""`services` start fresh beside the agent and each check. tests/real/test_real_services.py has Redis and PostgreSQL."""

import socket
import sys

import pytest

from dropline.sandbox.namespaces import Held
from dropline.util.errors import Killed
from homes import processes_with

# It counts the connections that it has had, and leaves a file where it runs, as Redis does.
COUNTER = """
import socket, sys
server = socket.create_server(("127.0.0.1", int(sys.argv[1])))
open("dump", "w").close()
count = 0
while True:
    client, _ = server.accept()
    count += client.recv(1) == b"+"
    client.sendall(b"%d" % count)
    client.close()
"""
CLIENT = """
import socket, sys
client = socket.create_connection(("127.0.0.1", int(sys.argv[1])))
client.send(sys.argv[2].encode())
print(client.recv(9).decode())
"""
PYTHON = f"{sys.executable} -IS"


@pytest.fixture
def port(home):
    with socket.create_server(("127.0.0.1", 0)) as free:
        number = free.getsockname()[1]
    home.remote.commit({"counter.py": COUNTER, "client.py": CLIENT})
    service = {"run": f"{PYTHON} counter.py {number}", "ready": f"{PYTHON} client.py {number} ?"}
    home.configure({"services": {"counter": service}, "verify": f'[ "$({PYTHON} client.py {number} +)" = 1 ]'})
    return number


@pytest.mark.parametrize("settings", [{}, {"repo": {"network": True}}, {"sandbox": "none"}], ids=str)
@pytest.mark.slow
def test_three_tickets_each_have_a_fresh_service_on_the_same_port(home, port, settings):
    home.configure(**settings)
    ask = f"{PYTHON} client.py {port} +"
    for name in "abc":
        home.drop(f"{name}.md", f"---\nverify: '[ $({ask}) = 1 ]'\n---\n$ echo $({ask}) $({ask}) > {name}.out\n")
    home.run()
    for name in "abc":
        assert (home.changed(f"{name}.md"), "+1 2\n" in home.task(f"{name}.md").text) == ([f"{name}.out"], True)
    assert processes_with(f"counter.py {port}") == []


def test_a_service_is_on_a_private_loopback_and_beside_a_cached_install(home, port):
    home.configure({"setup": "mkdir modules; seq 200 | (cd modules; xargs touch)"})
    with socket.create_server(("127.0.0.1", port)):
        task = home.finish("t.md", f"$ ls modules/200 && {PYTHON} client.py {port} + > a.txt\n")
    assert (task.folder, "+1\n" in task.text) == ("5-done", True)


def test_a_service_that_does_not_come_up_shows_its_output_and_no_agent_runs(home, port):
    home.configure({"services": {"db": {"run": "echo cannot open the data folder; exit 3", "ready": "false"}}})
    task = home.finish("t.md", "$ echo x > a.txt\n")
    assert (task.folder, "== agent" in home.log("t.md")) == ("0-held", False)
    assert "the service db exited with 3\ncannot open the data folder" in task.text
    assert "cannot open the data folder" in home.dropline("doctor", code=1).stdout


@pytest.mark.parametrize(("key", "victim"), [("run", "$$"), ("ready", "$PPID")])
def test_a_service_that_is_killed_as_it_starts_is_started_again_and_the_base_is_not_blamed(home, tmp_path, key, victim):
    once, up = tmp_path / "once", tmp_path / "up"
    service = {"run": f"touch {up}; sleep 3600", "ready": f"test -e {up}"}
    service[key] = f"test -e {once} || {{ touch {once}; kill -9 {victim}; }}; {service[key]}"
    home.configure({"services": {"db": service}}, sandbox="none", backoff="0s")
    task = home.finish("t.md", "$ echo x > a.txt\n")
    assert (task.folder, "the service db was killed from outside" in task.text) == ("5-done", True)


def test_a_wait_for_a_service_that_ends_early_does_not_claim_that_its_time_ran_out(home):
    home.configure({"services": {"db": {"run": "sleep 3600", "ready": "kill $PPID; false"}}})
    task = home.finish("t.md", "$ echo x > a.txt\n")
    assert (task.folder, task["reason"].split(": `ready` ")[0]) == ("0-held", "the service db was not ready")


def test_a_loopback_whose_making_is_killed_is_not_taken_for_one_that_the_machine_refuses(tmp_path):
    (bwrap := tmp_path / "bwrap").write_text("#!/bin/sh\nkill -9 $$\n")
    bwrap.chmod(0o755)
    with pytest.raises(Killed):
        Held(str(bwrap), [], [], ["net"])


def test_a_change_that_breaks_a_service_fails_its_check_with_that_output(home, port):
    home.configure(repairs=0)
    task = home.finish("t.md", "$ echo oops > counter.py\n")
    assert (task.folder, "the service counter exited with 1" in task.text) == ("8-error", True)
    assert "NameError" in task.text
