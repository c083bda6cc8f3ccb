"""The README's own commands, run in one shell, with a local remote and a scripted model for its two sample URLs."""

import os
import re
import subprocess

import pages
from homes import Remote
from model_server import ModelServer, call, in_turn, say

REPOSITORY, SERVER = "git@example.com:you/app.git", "https://api.example.com/v1"
FILES = {"receipt.txt": "at 9:5\n", "Makefile": "test:\n\tgrep '^at ' receipt.txt\n"}
WORK = in_turn(
    call("plan", criteria=[{"quote": "they should print 09:05", "check": "The time is padded."}]),
    call("edit", path="receipt.txt", old="9:5", new="09:05"),
    call("finish", status="done", summary="Padded the minutes."),
)


def commands_under(heading):
    part = pages.text_of("README.md").partition(f"\n## {heading}\n")[2].partition("\n## ")[0]
    commands = "".join(pages.blocks(part, "sh"))
    assert commands
    return commands


def shell(commands, folder, **variables):
    """With no Dropline on the PATH but what the commands put there."""
    env = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "DROPLINE", "MAKE"))}
    path = [each for each in env["PATH"].split(os.pathsep) if not os.path.exists(f"{each}/dropline")]
    env |= {"PATH": os.pathsep.join(path)} | variables
    argv = ["bash", "-ec", commands]
    done = subprocess.run(argv, cwd=folder, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert done.returncode == 0, f"{done.stdout}\n{done.stderr}"
    return done.stdout


def make_the_first_change(folder, scratch):
    """`folder` has the .venv that the README's first command enters."""
    remote = Remote(scratch / "app", FILES)
    (user := scratch / "user").mkdir()
    commands = commands_under("Your first change")
    assert re.findall(r"\S*(?:://|@)\S*", commands) == [REPOSITORY, SERVER]
    with ModelServer(lambda request: WORK(request) if "09:05" in request.text else say("ok")) as server:
        commands = commands.replace(REPOSITORY, str(remote.path)).replace(SERVER, server.url)
        shown = shell(commands, folder, HOME=str(user), NO_PROXY="127.0.0.1", no_proxy="127.0.0.1")
    assert {(each.body["model"], each.headers["authorization"]) for each in server.requests} == {
        ("your-model", "Bearer your-key")
    }
    for part in ("Padded the minutes.", "$ make test", "+at 09:05", "### Cost"):
        assert part in shown
    [branch] = re.findall(r"(?m)^queues/7-pushed/pad-minutes\.md:branch: (dropline/\w+)$", shown)
    assert (remote.show(branch, "receipt.txt"), remote.show("main", "receipt.txt")) == ("at 09:05", "at 9:5")
