"""The tokens that each real agent uses under Dropline, beside the same agent given only the request.

`python benchmarks/tokens.py` installs the agents, and exits with 1 if one is over the target. A scripted server makes
every run take the same four steps, and counts four characters as a token. The bare run has the same sandbox, options
and way to the server, so the difference is what Dropline says.
"""

import os
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

sys.path.append(str(Path(__file__).resolve().parent.parent / "tests/support"))

import guests
from dropline import config
from dropline.agents.external import EventStream, TurnStart
from dropline.agents.job import Assignment, Job
from dropline.agents.process import AgentProcess
from dropline.git import checkout
from dropline.home import Home as Places
from dropline.sandbox.selection import open_sandbox
from dropline.work.codebase import Codebase
from dropline_prompts import Prompts
from homes import Home
from wire_server import Say, Shell, WireServer, plan

TARGET = 1.1
REQUEST = "Add the line three to the end of a.txt."
WORK = (Shell("cat a.txt"), Shell("echo three >> a.txt"), Shell("git diff"), Say("Added the line."))
PLAN = (Shell("cat a.txt"), plan(REQUEST))
AGENTS = {kind: (kind, {}) for kind in guests.KINDS} | {"claude --bare": ("claude", {"run": ["claude", "--bare"]})}


def through_the_line(home):
    task = home.finish("task.md", REQUEST)
    assert (task.folder, "+three" in task.text) == ("5-done", True), task


def bare(home):
    with mock.patch.dict(os.environ, home.env):
        settings, places = config.load(home.root / "dropline.yaml"), Places(home.root)
        places.create()
        agent, codebase = settings.agents["default"], Codebase(places, settings, "app", open_sandbox("auto"))
        workspace = codebase.workspace(home.folder / "bare", agent)
        checkout.fill(workspace.root, codebase.mirror, codebase.mirror.fetch_base())
        task = Assignment("bare", "", REQUEST, "", 1, (), (), (), (), ())
        job = Job(
            task, workspace, time.monotonic() + 300, home.folder, Prompts(), lambda text: None, lambda used: None, list
        )
        with AgentProcess(job, "worker", settings.models["worker"]) as tether:
            dialect = agent.DRIVER(TurnStart(agent.run, REQUEST, "", workspace.inside("repo"), tether.access), tether)
            stream = EventStream(job, dialect, str, lambda sign: None)
            finished = tether.run(dialect.argv(), dialect.env(), stream.events.feed, stream.complaints.feed)
    assert (workspace.root / "repo" / "a.txt").read_text() == "one\nthree\n", finished.output


def tokens(way, kind, programs, **settings):
    with (
        tempfile.TemporaryDirectory() as folder,
        WireServer(lambda call: (PLAN if call.is_planning else WORK)[call.results]) as server,
    ):
        guests.use(home := Home(Path(folder)), kind, programs, server, **settings)
        way(home)
        return sum(call.read + call.written for call in server.requests)


def main():
    programs, worst = guests.install_real(), 0
    print(f"{'agent':14}{'bare':>8}{'Dropline':>10}{'ratio':>8}{'the plan pass adds':>22}")
    for name, (kind, settings) in AGENTS.items():
        floor = tokens(bare, kind, programs, **settings)
        used, planned = (tokens(through_the_line, kind, programs, plan=on, **settings) for on in (False, True))
        added = f"{planned - used} ({(planned - used) / floor:.2f}x)"
        print(f"{name:14}{floor:8}{used:10}{used / floor:7.3f}x{added:>22}", flush=True)
        worst = max(worst, used / floor)
    print(f"The target, at most {TARGET}x without the plan pass, is {'met' if worst <= TARGET else 'missed'}.")
    return worst > TARGET


if __name__ == "__main__":
    sys.exit(main())
