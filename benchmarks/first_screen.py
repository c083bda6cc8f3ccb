"""The first screen of a review in Chromium: a change of 300 files, one of 20,000 lines, against a small one."""

import shutil
import sys
from statistics import median

from playwright.sync_api import expect, sync_playwright

from figures import Figure, ms
from panels import QUIET, Panel
from rig import use_agent

# More tickets than the panel keeps parsed diffs of, so that each visit is a first one for it.
TICKETS, PASSES = 3, 7

_AGENT = """
import os, sys
is_large = "large" in sys.stdin.read().partition("Size:")[2].split()[0]
lengths = [20_000, *[20] * 299] if is_large else [20, 20]
for number, length in enumerate(lengths):
    with open(f"module_{number:03}.py", "w") as file:
        file.writelines(f"value_{line} = read('{os.urandom(8).hex()}', {line})\\n" for line in range(length))
"""
# From the start of the navigation until a frame has been drawn after the page's script has run.
_DRAWN = """window.drawnAt = new Promise((resolve) => addEventListener("DOMContentLoaded", () => {
    requestAnimationFrame(() => setTimeout(() => resolve(performance.now())));
}))"""


def measure(rig):
    home = rig.home()
    use_agent(home, [sys.executable, "-c", _AGENT])
    names = [(size, f"{size}-{number}.md") for number in range(TICKETS) for size in ("small", "large")]
    for size, name in names:
        home.drop(name, f"Size: {size}\n")
    home.run()
    panel, seconds = Panel(home), {"small": [], "large": []}
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    assert program, "Chromium is not on PATH. `sh setup.sh --panel` installs it."
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=program, args=QUIET).new_page()
        page.add_init_script(_DRAWN)
        page.goto(panel.link)
        for size, name in names * (1 + PASSES):
            page.goto(f"{panel.url}/new")
            page.goto(f"{panel.url}/task/{home.task(name)['id']}")
            seconds[size].append(page.evaluate("window.drawnAt") / 1000)
            expect(page.locator(".file")).to_have_count({"small": 2, "large": 300}[size], timeout=60_000)
    small, large = (seconds[size][TICKETS:] for size in ("small", "large"))  # the first pass loads code and fonts
    yield Figure("A review's first screen, 300 files", median(large) / median(small), "x", ms(large), ms(small), must=2)
