"""From a restart after `kill -9` to an interrupted agent running again, against starting Python and a sandbox."""

import sys
import time
from statistics import median

from bare import Bare
from crowd import crowded
from figures import Figure, ms
from homes import TaskFile, until
from rig import ENDLESS, REQUEST, count, kill, stamps_in, use_agent

AGENTS = 3


def measure(rig):
    small = rig.home()
    bare = Bare(small, rig.folder())
    for number in range(AGENTS):
        small.drop(f"{number}.md", REQUEST)
    for name, home in (("Resume after `kill -9`", small), ("Resume, 10,000 waiting", crowded(rig, 10_000))):
        use_agent(home, ENDLESS)
        home.configure(workers=AGENTS, retries=100)
        logs = _interrupted(home)
        ours, floor = [], []
        for _ in range(5):
            floor.append(bare.time_of([([sys.executable, "-c", ""], {}), bare.agent]))
            ours.append(_restart(home, logs))
        yield Figure(name, median(ours), " s", f"slowest {ms([max(ours)])}", ms(floor), must=1)


def _interrupted(home):
    """Kill the line while its agents run, and return their logs."""
    began = time.time()
    home.start()

    def running():
        logs = [log for log in home.root.glob("state/logs/*/run.log") if _last_start(log) > began]
        return len(logs) == AGENTS == count(home, "4-working") and logs

    logs = until(running, "the agents to start", timeout=120)
    assert {TaskFile(home, path)["id"] for path in home.paths("4-working")} == {log.parent.name for log in logs}
    kill(home)
    return logs


def _restart(home, logs):
    """Until the last of the agents runs."""
    began = time.time()
    home.start()
    until(lambda: min(map(_last_start, logs)) > began, "the agents to resume")
    kill(home)
    return max(map(_last_start, logs)) - began


def _last_start(log):
    return max(stamps_in(log.read_text()), default=0)
