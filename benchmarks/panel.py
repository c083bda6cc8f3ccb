"""The panel with 1,000 open and 100,000 archived, against a Python that only looks at the files, and against grep."""

import html
import os
import re
import shutil
import subprocess
import time
from statistics import median

from crowd import Crowd
from figures import Figure, ms
from panels import FAILURE, QUESTION, Panel
from rig import use_agent

OPEN, ARCHIVED, SAMPLES = 1_000, 100_000, 40


def measure(rig):
    home = _home(rig)
    shutil.rmtree(home.root / "state" / "indexes")
    panel = Panel(home)
    first = _seconds(_read, panel, "/")
    yield Figure("The panel's first page, just after a start with no index", 1000 * first, " ms", must=200)
    for name, path in (("first page", "/"), ("board", "/board")):
        ours, floor = zip(*((_seconds(_read, panel, path), _seconds(_look, home)) for _ in range(SAMPLES)), strict=True)
        yield Figure(f"The panel's {name}", 1000 * median(ours), " ms", ms(ours), ms(floor), must=200)
    recent = [_seconds(_read, panel, "/archive?q=already") for _ in range(5)]
    yield Figure("The panel's search, first 40 results", 1000 * median(recent), " ms")
    grep = ["grep", "-rilF", "nowhere-at-all", home.queue("archive")]
    ours, floor = zip(*((_seconds(_search, panel), _seconds(subprocess.run, grep)) for _ in range(3)), strict=True)
    yield Figure("The panel's search, to the archive's end", median(ours), " s", floor=ms(floor))


def _home(rig):
    """A quarter of the open tasks each: reviews, questions, failures, and tickets that wait for a worker."""
    home = rig.home()
    agent = home.config["agents"]
    use_agent(home, ["sh", "-c", 'sed -n "s/^[$] //p" | sh'])
    home.drop("asks.md", QUESTION)
    home.finish("fails.md", FAILURE)
    home.configure(agents=agent)
    crowd = Crowd(home, ARCHIVED)
    for name in ("first.md", "asks.md", "fails.md"):
        task = home.task(name)
        crowd.copy(crowd.pattern(task, "open"), OPEN // 4 - 1, task.path.parent)
    crowd.top_up(OPEN // 4)
    assert _look(home) == OPEN
    os.sync()
    return home


def _look(home):
    return len([os.lstat(f"{at}/{name}") for at, _, names in os.walk(home.root / "queues") for name in names])


def _read(panel, path):
    text = panel.get(path).raise_for_status().text
    assert "data-row" in text, text
    return text


def _search(panel):
    """As the page's script does: each reply says where to go on."""
    path = "/archive?q=nowhere-at-all"
    while onward := re.search(r'href="([^"]+)" data-more', panel.get(path).raise_for_status().text):
        path = html.unescape(onward[1])


def _seconds(function, *arguments):
    began = time.monotonic()
    function(*arguments)
    return time.monotonic() - began
