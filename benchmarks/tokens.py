"""The tokens that each real agent uses under Dropline, beside the same agent given only the request.

`python benchmarks/tokens.py` installs the agents, and exits with 1 if one is over the target. A scripted server makes
every run take the same four steps, and counts four characters as a token. The bare run has the same sandbox, options
and way to the server, so the difference is what Dropline says. Costs are at listed prices, with a cache that follows
the provider's rules and starts empty.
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
from dropline.config.models import ModelSettings
from dropline.git import checkout
from dropline.home import Home as Places
from dropline.llm import catalog
from dropline.sandbox.selection import open_sandbox
from dropline.store.logbook import Usage
from dropline.work.codebase import Codebase
from dropline_prompts import Prompts
from homes import Home
from providers import PromptCache
from wire_server import Say, Shell, WireServer, plan

TARGET = 1.1
PLAN_TARGET = 0.25
CLAUDE, GPT = "claude-sonnet-5-6", "gpt-6-sol"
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
        with AgentProcess(job, "worker", settings.models["worker"]) as process:
            driver = agent.DRIVER(TurnStart(agent.run, REQUEST, "", workspace.inside("repo"), process.access), process)
            stream = EventStream(job, driver, str, lambda update: None)
            finished = process.run(driver.argv(), driver.env(), stream.events.feed, stream.complaints.feed)
    assert (workspace.root / "repo" / "a.txt").read_text() == "one\nthree\n", finished.output


def cost_of(calls, model):
    cache, settings, cost = PromptCache(), ModelSettings("http://127.0.0.1/v1", model), 0
    for call in calls:
        counts = cache.count(call.body | {"model": model})
        usage = Usage(model, counts.input, counts.cached, call.written, cache_write=counts.written)
        cost += catalog.cost_of(settings, usage)
    return cost


def measure(way, kind, programs, **settings):
    """The tokens and the cost of one run."""
    with (
        tempfile.TemporaryDirectory() as folder,
        WireServer(lambda call: (PLAN if call.is_planning else WORK)[call.results]) as server,
    ):
        guests.use(home := Home(Path(folder)), kind, programs, server, **settings)
        way(home)
    tokens = sum(call.read + call.written for call in server.requests)
    return tokens, cost_of(server.requests, CLAUDE if kind == "claude" else GPT)


def main():
    programs, worst, worst_plan = guests.install_real(), 0, 0
    print(f"{'agent':14}{'bare':>8}{'Dropline':>10}{'ratio':>8}{'plan pass: tokens':>20}{'cost':>8}")
    for name, (kind, settings) in AGENTS.items():
        floor, floor_cost = measure(bare, kind, programs, **settings)
        used, cost = measure(through_the_line, kind, programs, plan=False, **settings)
        planned, planned_cost = measure(through_the_line, kind, programs, plan=True, **settings)
        added, added_cost = (planned - used) / floor, (planned_cost - cost) / floor_cost
        print(f"{name:14}{floor:8}{used:10}{used / floor:7.3f}x{added:19.2f}x{added_cost:7.2f}x", flush=True)
        worst, worst_plan = max(worst, used / floor), max(worst_plan, added_cost)
    print(f"The target, at most {TARGET}x without the plan pass, is {'met' if worst <= TARGET else 'missed'}.")
    print(f"That of the plan pass, {PLAN_TARGET}x more cost, is {'met' if worst_plan <= PLAN_TARGET else 'missed'}.")
    return worst > TARGET or worst_plan > PLAN_TARGET


if __name__ == "__main__":
    sys.exit(main())
