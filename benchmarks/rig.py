"""Homes with a running line, and ways to watch them that cost little."""

import os
import re
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from dropline_scripts.commands.scripts import SCRIPTS
from homes import Home, until

# Its first instruction reads the clock. It then changes one file, to something that no other task wrote.
TRIVIAL = ["sh", "-c", "date +began=%s.%N >a.txt; cat a.txt"]
ENDLESS = ["sh", "-c", "date +began=%s.%N; exec sleep 86400"]
REQUEST = "Write the time in a.txt.\n"


class Rig:
    """Whatever a measure starts through this is ended with the measure."""

    def __init__(self, scratch, stack):
        self.scratch, self.stack = scratch, stack

    def folder(self):
        return Path(tempfile.mkdtemp(dir=self.scratch))

    def home(self, agent=TRIVIAL):
        home = Home(self.folder())
        home.configure(settle=None)
        use_agent(home, agent)
        return self.adopt(home)

    def adopt(self, home):
        self.stack.callback(kill, home)
        return home


def use_agent(home, run):
    home.configure(agents={"default": {"kind": "command", "run": run}})


def kill(home):
    """`kill -9` the scheduler, and wait until all that it started has gone."""
    pids = [pid for process in home.started if process.poll() is None for pid in family(process.pid)]
    home.close()
    home.started.clear()
    until(lambda: not any(map(is_alive, pids)), "the line's processes to end")


def stamps_in(text):
    return [float(stamp) for stamp in re.findall(r"began=(\d+\.\d{9})", text)]


def finish(home, name):
    """Seconds from the rename of a new task to its agent's first instruction. Returns once it is in 5-done."""
    (draft := home.folder / "draft").write_text(REQUEST)
    done = home.queue("5-done") / name
    dropped = time.time()
    draft.rename(home.queue("1-inbox") / name)
    until(done.exists, lambda: f"{name} in 5-done: {home.journal()[-5:]}", timeout=120)
    return stamps_in(done.read_text())[0] - dropped


def count(home, folder):
    return len(os.listdir(home.queue(folder)))


def _proc(path):
    with suppress(OSError):
        return Path("/proc", path).read_text()
    return ""


def _threads(pid):
    with suppress(OSError):
        return [f"{pid}/task/{thread}" for thread in os.listdir(f"/proc/{pid}/task")]
    return []


def _status(pid):
    return _proc(f"{pid}/stat").rpartition(")")[2].split()


def family(pid):
    """A process and all its descendants."""
    parents = {int(other): status[1] for other in os.listdir("/proc") if other.isdigit() and (status := _status(other))}
    found = [pid]
    for member in found:
        found += [child for child, parent in parents.items() if parent == str(member)]
    return found


def name_of(pid):
    return _proc(f"{pid}/comm").strip()


def is_alive(pid):
    return _status(pid)[:1] not in ([], ["Z"])


def cpu_seconds(pid):
    """Used by a process and its descendants, those that have been waited for included."""
    members = family(pid)
    own = sum(int(_proc(f"{thread}/schedstat").partition(" ")[0] or 0) for one in members for thread in _threads(one))
    ended = sum(int(ticks) for one in members for ticks in _status(one)[13:15])
    return own / 1e9 + ended / os.sysconf("SC_CLK_TCK")


def megabytes(pid, kind):
    """The Rss or the Pss of a process and its descendants."""
    texts = (_proc(f"{member}/smaps_rollup") for member in family(pid))
    return sum(int(size) for text in texts for size in re.findall(rf"(?m)^{kind}: +(\d+)", text)) * 1024 / 1e6


def wait_until_at_rest(process):
    """Until the scheduler has ended every script that is not resident. `archive` stays while a review waits."""
    kept = {"dl-watch", "dl-archive", *(f"dl-{script.name}" for script in SCRIPTS if script.resident)}
    while not kept.issuperset(map(name_of, family(process.pid)[1:])):
        assert process.poll() is None, "the scheduler has ended"
        time.sleep(0.5)
