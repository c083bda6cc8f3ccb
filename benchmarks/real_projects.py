"""A ticket on a real project, from its drop to 5-done, against the project's own tests in an installed checkout."""

import os
import statistics
import subprocess
import sys
import threading
import time
from pathlib import Path

import yaml

from figures import Figure, number
from homes import DROPLINE, OBEDIENT, Home, git, until

sys.path.append(str(Path(__file__).resolve().parent.parent / "tests"))
from real import projects

NAMES = os.environ.get("PROJECTS", "click commander.js attrs").split()
RED = {"attrs"}  # one test fails on its base
ROUNDS = 3
TICKETS = 20
_SECONDS = 1800


def measure(rig):
    for name in NAMES:
        yield from _Project(rig, name).measure()


class _Project:
    def __init__(self, rig, name):
        self.name, self.dropped = name, 0
        folder = rig.folder()
        home = self.home = rig.adopt(Home(folder / "line"))
        home.root, home.env = folder / "home", projects.environment(name)
        remote = projects.remote(name, folder / "project")
        self._run([*DROPLINE, "init", home.root, "--repo", remote.path, "--run", OBEDIENT], folder, home.env)
        [self.repo] = yaml.safe_load((home.root / "dropline.yaml").read_text())["repos"].values()

        self.installed = folder / "installed"
        (self.installed / "home").mkdir(parents=True)
        git(self.installed, "clone", "-q", remote.path, "repo")
        self._in_checkout(self.repo["setup"])

    def _run(self, argv, folder, env, code=0):
        started = time.monotonic()
        done = subprocess.run(argv, cwd=folder, env=env, capture_output=True, text=True)
        assert done.returncode == code, done.stdout + done.stderr
        return time.monotonic() - started

    def _in_checkout(self, command):
        env = self.home.env | {"HOME": str(self.installed / "home")}
        return self._run(
            ["sh", "-ec", command],
            self.installed / "repo",
            env,
            int(self.name in RED and command == self.repo["verify"]),
        )

    def _tickets(self, count, *, with_test):
        """Seconds until all are in 5-done."""
        home, started = self.home, time.monotonic()
        for _ in range(count):
            self.dropped += 1
            home.drop(f"{self.dropped}.md", projects.request(self.name, with_test=with_test))

        def are_done():
            assert not home.names("8-error") + home.names("0-held"), home.journal()[-3:]
            return len(os.listdir(home.queue("5-done"))) == self.dropped

        until(are_done, timeout=_SECONDS)
        seconds = time.monotonic() - started
        assert home.task(f"{self.dropped}.md")["checks"] == ("base_failing" if self.name in RED else "passed")
        return seconds

    def measure(self):
        self.home.start()
        self._tickets(1, with_test=True)  # installs, and learns the base's results
        self._in_checkout(self.repo["verify"])
        floors, times = [], {True: [], False: []}
        for _ in range(ROUNDS):
            floors.append(self._in_checkout(self.repo["verify"]))
            for with_test, samples in times.items():
                samples.append(self._tickets(1, with_test=with_test))
        floor = statistics.median(floors)
        for with_test, label, must in ((True, "a fix with a test", 3), (False, "a fix with no new test", 1.5)):
            taken = statistics.median(times[with_test])
            yield Figure(f"{self.name}: {label}", taken / floor, "x", f"{number(taken)} s", f"{number(floor)} s", must)

        one = _megabytes(self.installed)
        peak = self._peak_disk(lambda: self._tickets(TICKETS - self.dropped, with_test=True))
        sizes = (f"{number(peak)} MB", f"{number(one)} MB")
        yield Figure(f"{self.name}: peak disk with three workers", peak / one, "x", *sizes, must=2)
        logs = self.home.root.glob("state/logs/*/run.log")
        installs = sum(log.read_text(errors="replace").count("\n== setup: ") for log in logs)
        yield Figure(f"{self.name}: installs for {TICKETS} tickets", installs, "", must=1)

    def _peak_disk(self, work):
        sizes, is_over = [], threading.Event()

        def watch():
            while not is_over.wait(1):
                sizes.append(_megabytes(self.home.root / "state"))

        watcher = threading.Thread(target=watch)
        watcher.start()
        try:
            work()
        finally:
            is_over.set()
            watcher.join()
        return max(sizes)


def _megabytes(folder):
    return int(subprocess.run(["du", "-sk", folder], capture_output=True).stdout.split()[0]) * 1024 / 1e6
