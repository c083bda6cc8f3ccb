"""Memory, open files and disk over time, and whether they level off."""

import os
from collections import Counter
from contextlib import suppress
from statistics import median

import psutil

from soak.troubles import WORKERS, processes

# Kept for good, by design. These may grow with each request, but no faster as time goes on.
HISTORY = ("archive", "records", "journal", "sent", "usage", "verdicts", "indexes", "channels", "mirrors", "money")
HISTORY += ("lessons",)
# A gauge is level if it gains no more than this share of itself, or else this amount.
SLACK = {"memory": (0.05, 1.0), "open files": (0, 2), "threads": (0, 1), "disk": (0.25, 1.0), "history": (0.25, 0)}
_MB = 1 << 20


def _size(folder):
    """On the disk, except for a mirror. Each repack frees the part-filled blocks of its small packs all at once."""
    total = 0
    for at, _, names in os.walk(folder):
        for path in (at, *(f"{at}/{name}" for name in names)):
            with suppress(OSError):
                found = os.lstat(path)
                total += found.st_size if folder.name == "mirrors" else found.st_blocks * 512
    return total / _MB


def read(world):
    """Each gauge, as (what, of what): value."""
    readings = Counter()
    for role, process in (*processes(world), ("panel", psutil.Process(world.panel.process.pid))):
        with suppress(psutil.Error):
            if role not in WORKERS:
                now = {"memory": process.memory_info().rss / _MB, "open files": process.num_fds()}
                for what, value in (now | {"threads": process.num_threads()}).items():
                    readings[what, role] += value
    root = world.home.root
    for folder in (root / "archive", root / "queues", *(root / "state").iterdir()):
        if folder.is_dir():
            readings["kept" if folder.name in HISTORY else "disk", folder.name] = _size(folder)
    return readings


def trends(samples):
    """Each gauge's median in the second and the last quarter of `samples`, which are (requests so far, readings).

    History is given in kB a request instead, for the first and the second half.
    """
    quarter, half = len(samples) // 4, len(samples) // 2
    windows, found = (samples[quarter:half], samples[-quarter:]), {}
    for gauge in sorted({gauge for _, readings in samples for gauge in readings if gauge[0] != "kept"}):
        values = [[readings[gauge] for _, readings in window if gauge in readings] for window in windows]
        if all(values):
            found[gauge] = tuple(map(median, values))
    kept = [(count, sum(v for gauge, v in readings.items() if gauge[0] == "kept")) for count, readings in samples]
    spans = ((kept[0], kept[half]), (kept[half], kept[-1]))
    return found | {("history", "kB a request"): tuple(1024 * (b[1] - a[1]) / (b[0] - a[0]) for a, b in spans)}


def rising(found):
    return [
        f"{what} of {name} went from {before:.1f} to {now:.1f}"
        for (what, name), (before, now) in found.items()
        if now - before > max(SLACK[what][0] * before, SLACK[what][1])
    ]
