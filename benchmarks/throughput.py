"""Trivial tasks a minute to 5-done, against the same git and sandbox commands run bare, 3 at once."""

import time
from concurrent.futures import ProcessPoolExecutor
from statistics import median

from bare import Bare
from figures import Figure, number
from homes import until
from rig import REQUEST, count, finish

AT_ONCE, TASKS, ROUNDS = 3, 60, 5


def measure(rig):
    home = rig.home()
    home.configure(workers=AT_ONCE)
    home.start()
    finish(home, "first.md")
    bares = [Bare(home, rig.folder()) for _ in range(AT_ONCE)]
    pool = rig.stack.enter_context(ProcessPoolExecutor(AT_ONCE))  # threads would wait for each other
    line, floor = [], []
    for turn in range(ROUNDS):
        began = time.monotonic()
        _through_line(home, turn)
        line.append(60 * TASKS / (time.monotonic() - began))
        time.sleep(0.5)  # the line's tidying must not slow the floor
        began = time.monotonic()
        list(pool.map(_share, bares))
        floor.append(60 * TASKS / (time.monotonic() - began))
    share = 100 * median(ours / bare for ours, bare in zip(line, floor, strict=True))
    rates = [f"{number(median(rates))} a minute" for rates in (line, floor)]
    yield Figure("Trivial tasks to 5-done", share, "%", *rates, must=35, more_is_better=True)


def _through_line(home, turn):
    goal = count(home, "5-done") + TASKS
    for task in range(TASKS):
        home.drop(f"{turn}-{task}.md", REQUEST)
    until(lambda: count(home, "5-done") == goal, "the tasks to be done", timeout=300)


def _share(bare):
    for _ in range(TASKS // AT_ONCE):
        bare.task()
