"""One run on the real line: messages go in by the clock, and the replies are read as a member would see them."""

import math
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import dataclass

import frontmatter

import rig
from chat import Chat
from homes import DROPLINE, Home
from model_server import ModelServer

from . import ROOT, workload
from .model import SimulatedModel
from .workload import SCALE, Message

FULL = "Full line"
_RUN = [*DROPLINE, "run"]
# Each variant's settings, and the command that runs its line.
VARIANTS = {
    FULL: ({}, _RUN),
    "No direct delivery": ({}, [sys.executable, "-m", f"{__package__}.no_direct_delivery"]),
    "No batching": ({"batch": 1}, _RUN),
    "One serial worker": ({"workers": 1}, _RUN),
}
_PATIENCE = 60  # real seconds in which nothing moves; a line that is only slow has lost nothing
_WARM_UP = "job-first"


@dataclass(frozen=True)
class Run:
    done: dict  # when each request's result was sent, by its thread
    calls: list
    sent: int


class Stage:
    def __init__(self, home, model):
        self.home, self.model = home, model
        members = [*workload.PEOPLE, "ci"]
        settings = {"account": "dropline", "members": members, "bots": ["ci"], "listen": "all"}
        self.chat = Chat(home, per_minute=60 * SCALE, **settings)
        self.replies = home.root / "out-chat"

    def play(self, messages, replies):
        """Returns when the clock started, once `replies` more have come and no message is left undecided."""
        self.model.coding |= {each.thread: each.coding for each in messages if each.coding is not None}
        self.model.calls.clear()
        for old in self.replies.glob("*.md"):
            old.unlink()
        began = time.time()
        for message in messages:
            time.sleep(max(began + message.at / SCALE - time.time(), 0))
            self.chat.say(message.sender, message.text, message.thread)
        self._wait_for(replies)
        return began

    def _wait_for(self, replies):
        seen, deadline = None, math.inf
        while time.monotonic() < deadline:
            assert self.home.started[0].poll() is None, f"the line has ended:\n{self.home.output.read_text()[-3000:]}"
            under_way = [rig.count(self.home, folder) for folder in ("1-inbox", "2-gated", "3-routed", "4-working")]
            if (sent := self.sent()) >= replies and not any(under_way):
                return
            if (sent, under_way) != seen:
                seen, deadline = (sent, under_way), time.monotonic() + _PATIENCE
            time.sleep(0.1)

    def sent(self):
        return len(list(self.replies.glob("[!.]*.md")))

    def results(self):
        """The moment of each thread's first result. The rename that sends a reply sets its change time."""
        paths = sorted(self.replies.glob("[!.]*.md"), key=lambda path: -path.stat().st_ctime)
        posts = ((frontmatter.load(path), path.stat().st_ctime) for path in paths)
        return {post["thread"]: at for post, at in posts if post["kind"] == "result" and post.get("commit")}


@contextmanager
def _stage(folder, variant):
    """A running line that has done two tasks and a triage, so that no start-up is magnified by the time scale."""
    settings, command = VARIANTS[variant]
    home, model = Home(folder), SimulatedModel()
    with ModelServer(model) as server:
        home.configure(
            models={"worker": {"base_url": server.url, "model": "simulated"}},
            triage={"mode": "auto", "rules": {"bugs": "A bug in one function, with clear input and output."}},
            agents=None,
            settle=None,
            workers=settings.get("workers", workload.SLOTS),
            # On a busy machine a time-out would let code open a ticket, and so change the workload.
            router={"batch": settings.get("batch", workload.BATCH), "timeout": "10m"},
        )
        stage = Stage(home, model)
        with home.output.open("wb") as output:
            env = home.env | {"PYTHONPATH": str(ROOT)}
            home.started.append(subprocess.Popen(command, cwd=home.root, env=env, stdout=output, stderr=output))
        try:
            stage.play([workload.request(0, "ada", _WARM_UP, 0)], 2)
            stage.play([workload.request(0, "ada", "job-second", 0), Message(0, "bo", "hall", "Hello.")], 2)
            assert "job-second" in stage.results(), home.output.read_text()[-3000:]
            yield stage
        finally:
            rig.kill(home)


def run_day(folder, variant, messages):
    requests = [each for each in messages if each.coding is not None]
    with _stage(folder, variant) as stage:
        began = stage.play(messages, 2 * len(requests))
        done = {thread: (at - began) * SCALE for thread, at in stage.results().items()}
        return Run(done, list(stage.model.calls), stage.sent())


def run_rates(folder, seed, rates):
    """For each rate, the size of each of the router's calls."""
    sizes = {}
    with _stage(folder, FULL) as stage:
        for rate in rates:
            stage.play(messages := questions(seed, rate), len(messages))
            sizes[rate] = [call.messages for call in stage.model.calls if call.role == "router"]
            assert sum(sizes[rate]) == stage.sent() == len(messages), f"not every question was answered at {rate}"
    return sizes


def questions(seed, rate):
    return workload.questions(seed, rate, about=_WARM_UP)
