"""How a fleet scales, and what it costs its home: `python benchmarks/fleet.py`. docs/figures.md has the method."""

import compileall
import os
import platform
import signal
import sys
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path
from statistics import mean
from typing import NamedTuple

import psutil

ROOT = Path(__file__).resolve().parent.parent
sys.path += [str(ROOT / "tests/support"), str(ROOT / "tests")]  # for its homes, and its Temporal server

import rig  # noqa: E402
from homes import until  # noqa: E402
from real.fleets import Fleet, Temporal  # noqa: E402

WAIT, WAVES = 10, 3
AGENT = ["sh", "-c", f"date +began=%s.%N | tee a.txt; sleep {WAIT}"]
PROMISED, TARGET, BENT, MOST = 8, 0.9, 0.75, 64
FEW_LINKS, MANY_LINKS, WATCHED_SECONDS = 4, 16, 6


class Run(NamedTuple):
    at_once: int
    cycle: float  # seconds from one agent's start in a slot to the next one's
    cpu: list[float]  # seconds a round: the home's, the workers' and Temporal's
    busy: float  # of all cores


class Bench:
    def __init__(self, scratch, stack):
        self.rig, self.key = rig.Rig(scratch, stack), scratch / "key"
        self.temporal = stack.enter_context(closing(Temporal(scratch)))
        self.capacity, self.workers = 0, []
        self.crew = stack.enter_context(closing(self._fleet(AGENT, 1)))

    def _fleet(self, agent, at_once):
        fleet = Fleet(self.rig.home(agent), self.temporal, has_relay=False, key_file=self.key)
        fleet.configure(workers=at_once)
        return fleet

    def start(self, agent, at_once, tickets):
        """A new home. Up to PROMISED, each worker takes one round; the later ones take as many as all before them."""
        while self.capacity < at_once:
            capacity = 1 if self.capacity < PROMISED else self.capacity
            self.workers.append(self.crew.add_worker(f"worker{len(self.workers)}", capacity=capacity))
            self.capacity += capacity
        fleet = self._fleet(agent, at_once)
        for number in range(tickets):
            fleet.home.drop(f"task-{number}.md", rig.REQUEST)
        fleet.home.start()
        return fleet

    def stop(self, fleet):
        rig.kill(fleet.home)
        until(lambda: time.sleep(0.1) or not fleet.hubs(), "the workflows to be cancelled", 120)
        fleet.close()

    def cpu(self, fleet):
        sides = (at_home(fleet), [worker.pid for worker in self.workers], [self.temporal.process.pid])
        return [sum(map(rig.cpu_seconds, pids)) for pids in sides]

    def scale(self, at_once):
        fleet = self.start(AGENT, at_once, (WAVES + 1) * at_once)
        first = len(starts(fleet, at_once))
        before, _ = self.cpu(fleet), psutil.cpu_percent()
        stamps = starts(fleet, WAVES * at_once)
        busy, after = psutil.cpu_percent() / 100, self.cpu(fleet)
        self.stop(fleet)
        cycle = mean(stamps[at + at_once] - stamps[at] for at in range((WAVES - 1) * at_once))
        rounds = len(stamps) - first
        return Run(at_once, cycle, [(new - old) / rounds for old, new in zip(before, after, strict=True)], busy)

    def links(self):
        """What one more open link costs the home, in cores and in megabytes, and its megabytes with none."""
        fleet, found = self.start(rig.ENDLESS, MANY_LINKS, 0), []
        for opened, count in ((0, FEW_LINKS), (FEW_LINKS, MANY_LINKS)):
            for number in range(opened, count):
                fleet.home.drop(f"task-{number}.md", rig.REQUEST)
            starts(fleet, count)
            pids = at_home(fleet)
            before, began = sum(map(rig.cpu_seconds, pids)), time.monotonic()
            time.sleep(WATCHED_SECONDS)
            cores = (sum(map(rig.cpu_seconds, pids)) - before) / (time.monotonic() - began)
            found.append((cores, sum(rig.megabytes(pid, "Pss") for pid in pids)))
        self.stop(fleet)
        cores, megabytes = ((many - few) / (MANY_LINKS - FEW_LINKS) for few, many in zip(*found, strict=True))
        return cores, megabytes, found[0][1] - FEW_LINKS * megabytes


def at_home(fleet):
    return [fleet.home.started[0].pid, *fleet.hubs()]


def starts(fleet, count):
    """When each agent began, once that many have."""

    def look():
        time.sleep(0.1)
        logs = fleet.home.root.glob("state/logs/*/run.log")
        stamps = sorted(stamp for log in logs for stamp in rig.stamps_in(log.read_text())[:1])
        return len(stamps) >= count and stamps

    stamps = until(look, lambda: f"{count} agents: {fleet.home.journal()[-5:]}", timeout=600)
    assert not fleet.home.names("8-error"), fleet.home.journal()[-5:]
    return stamps


def report(runs, links, load):
    shares = {run.at_once: runs[0].cycle / run.cycle for run in runs}
    rows = [
        "| Rounds at once | Rounds a minute | Share of linear | CPU a round: home | workers | Temporal | Cores busy |",
        "|---|---|---|---|---|---|---|",
    ]
    for run in runs:
        rate, cpu = 60 * run.at_once / run.cycle, " | ".join(f"{seconds:.2f} s" for seconds in run.cpu)
        rows.append(f"| {run.at_once} | {rate:.1f} | {shares[run.at_once]:.0%} | {cpu} | {run.busy:.0%} |")
    (link_cores, link_megabytes, base), a_round = links, runs[-1].cpu[0]
    rows += ["", "| The home's cost | Figure |", "|---|---|"]
    rows.append(f"| An open link | {link_cores:.2%} of a core, and {link_megabytes:.1f} MB (PSS) |")
    rows.append(f"| The scheduler and the hub | {base:.0f} MB (PSS) |")
    for seconds in (WAIT, 60, 600):
        fed = 1 / (a_round / seconds + link_cores)
        rows.append(f"| Rounds of {seconds} s that fill one core (computed) | {fed:.0f} at once |")
    least = min(share for count, share in shares.items() if count <= PROMISED)
    verdict = f"The least share up to {PROMISED} workers is {least:.0%}, so the target of {TARGET:.0%} is"
    machine = f"{os.cpu_count()} cores, {platform.system()} {platform.release()}, Python {platform.python_version()}"
    return "\n".join(
        [*rows, "", f"{verdict} {'met' if least >= TARGET else 'MISSED'}.", f"{machine}, load {load:.1f}."]
    )


def main():
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the servers and homes are cleared away
    for folder in ("pipeline", "scripts", "triage", "prompts"):
        compileall.compile_dir(ROOT / folder, quiet=1)  # as installing does
    (ROOT / ".cache").mkdir(exist_ok=True)
    load, runs = os.getloadavg()[0], []
    with tempfile.TemporaryDirectory(prefix="bench-", dir=ROOT / ".cache") as scratch, ExitStack() as stack:
        bench, at_once = Bench(Path(scratch), stack), 1
        while at_once <= 2 * PROMISED or (at_once <= MOST and runs[0].cycle / runs[-1].cycle >= BENT):
            runs.append(bench.scale(at_once))
            print(f"{at_once} at once: a round every {runs[-1].cycle:.2f} s in each slot", file=sys.stderr, flush=True)
            at_once *= 2
        print(report(runs, bench.links(), load), flush=True)


if __name__ == "__main__":
    main()
