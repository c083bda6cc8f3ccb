"""What all the processes use while nothing happens, with the built-in agent and a channel, after one task."""

import subprocess
import sys
import time

from chat import Chat
from dropline.scheduler.scheduler import RESCAN_SECONDS
from figures import Figure, number
from model_server import ModelServer, call
from rig import cpu_seconds, megabytes, wait_until_at_rest

SECONDS = 16


def measure(rig):
    server = rig.stack.enter_context(ModelServer(lambda _: call("finish", status="answer", summary="It is one.")))
    home = rig.home()
    home.configure(agents=None, models={"worker": {"base_url": server.url, "model": "bench"}})
    chat = Chat(home)
    line = home.start()
    sleeper = rig.stack.enter_context(subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE))
    rig.stack.callback(sleeper.kill)
    chat.say("alice", "@bot What is in a.txt?")
    chat.wait_for("answer")
    wait_until_at_rest(line)
    memory = {kind: [megabytes(process.pid, kind) for process in (line, sleeper)] for kind in ("Rss", "Pss")}
    resting, floor = _used_in(SECONDS, line, sleeper)
    # The slow timer's look at everything is too rare to wait for. A touched configuration causes the same look.
    before = cpu_seconds(line.pid)
    (home.root / "dropline.yaml").touch()
    time.sleep(3)
    rescan = cpu_seconds(line.pid) - before
    share = 100 * (resting / SECONDS + rescan / RESCAN_SECONDS)
    measured = f"{number(1000 * resting / SECONDS)} ms a second, {number(1000 * rescan)} ms a rescan"
    yield Figure("Idle, share of a core", share, "%", measured, f"{number(100 * floor / SECONDS)}%", must=0.2)
    for kind, (ours, bare) in memory.items():
        must = 120 if kind == "Pss" else None  # summed RSS counts a shared page once for each process
        yield Figure(f"Idle, summed {kind.upper()}", ours, " MB", floor=f"{number(bare)} MB", must=must)


def _used_in(seconds, *processes):
    before = [cpu_seconds(process.pid) for process in processes]
    time.sleep(seconds)
    return [cpu_seconds(process.pid) - earlier for process, earlier in zip(processes, before, strict=True)]
