"""What a task costs with 10,000 waiting and 100,000 archived, against a tenth of each."""

import os
import signal
import time
from itertools import count as numbers
from statistics import median

from crowd import crowded
from figures import Figure, ms
from rig import REQUEST, count

ROUNDS, SECONDS = 7, 2
_names = numbers()


def measure(rig):
    homes = [crowded(rig, 10_000), crowded(rig, 1_000)]
    for home in homes:
        # A worker that is frozen just after its fork has yet to learn to die with its parent.
        rig.stack.callback(os.killpg, home.start().pid, signal.SIGCONT)
        _cost(home, tasks=60)  # the start-up scan is paid once, and `resume` measures it
    large, small = zip(*([_cost(home) for home in homes] for _ in range(ROUNDS)), strict=True)
    ratio = median(one / other for one, other in zip(large, small, strict=True))
    yield Figure("Time a task, 10,000 waiting and 100,000 archived", ratio, "x", ms(large), ms(small), must=1.2)


def _cost(home, tasks=30):
    """Seconds a task, while the other line is frozen. A new task enters for each that ends, so the queue stays full."""
    group, first, dropped = home.started[0].pid, count(home, "5-done"), 0
    os.killpg(group, signal.SIGCONT)
    began = time.monotonic()
    while (done := count(home, "5-done") - first) < tasks or time.monotonic() < began + SECONDS:
        assert time.monotonic() < began + 300, "the line has stalled"
        for _ in range(done - dropped):
            home.drop(f"new-{next(_names)}.md", REQUEST)
        dropped = done
        time.sleep(0.02)
    taken = time.monotonic() - began
    os.killpg(group, signal.SIGSTOP)
    time.sleep(0.1)  # for its sandboxes to end
    return taken / done
