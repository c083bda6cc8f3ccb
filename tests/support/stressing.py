"""Kills and races against the real line, and the audits that follow. Each trial returns a `Tally`."""

import multiprocessing
import os
import random
import re
import signal
import socketserver
import subprocess
import time
from collections import Counter, defaultdict
from contextlib import contextmanager, suppress
from itertools import pairwise
from pathlib import Path

from crashes import descendants
from dropline.home import GATED, INBOX, QUEUES, Home, Place
from dropline.store.ledger import Ledger
from dropline.store.store import Store
from dropline.util import fs
from dropline_scripts.gate import Gate
from dropline_scripts.route import Route
from homes import TaskFile, processes_with, until
from servers import serving

IN_FLIGHT = ("1-inbox", "2-gated", "3-routed", "4-working", "6-approved")
# Killing these two ends all work under way, and the programs live for moments only, so the odds are evened.
WEIGHTS = {"scheduler": 0.5, "dl-work": 0.5, "dl-worker": 3, "dl-push": 2}

# The shell's own commands only: a shell can mistake the kill of a child for an answer.
AGENTS = {"default": {"kind": "command", "run": ["sh", "-c", 'while read -r a b; do [ "$a" != $ ] || eval "$b"; done']}}
VERIFY = 'for file in *.txt; do read -r word < $file; [ "$word" != BAD ] || exit 1; done'


class Tally:
    def __init__(self):
        self.counts = Counter()
        self.faults = []

    def expect(self, condition, fault):
        if not condition:
            self.faults.append(fault)

    def __str__(self):
        rows = [f"{count:>7}  {what}" for what, count in sorted(self.counts.items())]
        return "\n".join(["", *rows, f"{len(self.faults):>7}  faults", *self.faults[:10]])


def break_the_primitive(monkeypatch):
    """Write a temporary file, replace the source with it, and then rename."""
    monkeypatch.setattr(Ledger, "_exchange", lambda self, new, task: not os.replace(new, self.home.path(task.place)))


def append(path, text):
    with open(os.open(path, os.O_WRONLY | os.O_APPEND), "w") as file:
        file.write(text)


def save(path, text):
    """As most editors do: the text that was read, with an addition, renamed over the file."""
    (draft := path.with_name(".saving")).write_bytes(path.read_bytes() + text.encode())
    draft.replace(path)


def by_marker(home):
    files = defaultdict(list)
    for task in (TaskFile(home, path) for path in home.paths()):
        for marker in set(re.findall(r"marker-(\d+)-", task.text)):
            files[int(marker)].append(task)
    return files


# What a person does in a timed race, and for a move, where the file must then end up.
ENDS = {"0-held": "0-held", "5-done": "0-held", "6-approved": "0-held", "8-error": "8-error", "archive": "archive"}
ACTS = (*ENDS, "rename", "delete", "append", "append", "save", "save")


def _person(home, pipe):
    while True:
        number, act, delay = pipe.recv()
        path = home.queue("2-gated") / f"{number}.md"
        pipe.send(None)
        deadline = time.perf_counter() + delay
        while time.perf_counter() < deadline:
            pass
        try:
            if act in ("append", "save"):
                (append if act == "append" else save)(path, f"edit-{number}-\n")
            elif act == "delete":
                path.unlink()
            else:
                path.rename(home.queue(act) / path.name if act in ENDS else path.with_name(f"{number}-renamed.md"))
            pipe.send(True)
        except FileNotFoundError:
            pipe.send(False)


def _admit(home, gate, numbers):
    places = [Place(INBOX, home.drop(f"{number}.md", f"marker-{number}-\n").name) for number in numbers]
    assert all(gate.store.ledger.apply_all([gate.consider(gate.store.ledger.read(place)) for place in places]))


def races(home, count, seed):
    """Another process acts on a file at a random instant of the script's move of that same file."""
    tally, chance, outcomes, span = Tally(), random.Random(seed), {}, 0.002
    gate, route = (kind(Store(Home(home.root), kind.name)) for kind in (Gate, Route))
    pipe, far_end = multiprocessing.Pipe()
    person = multiprocessing.get_context("fork").Process(target=_person, args=(home, far_end), daemon=True)
    person.start()
    try:
        for number in range(count):
            name, act = f"{number}.md", chance.choice(ACTS)
            if number % 100 == 0:
                _admit(home, gate, range(number, min(number + 100, count)))
            change = route.consider(route.store.ledger.read(Place(GATED, name)))
            pipe.send((number, act, chance.uniform(0, span)))
            pipe.recv()
            moved = route.store.ledger.apply(change) is not None
            acted = pipe.recv()
            # Aim so that the person is too late about as often as too early.
            span = min(span * (0.95 if moved else 1.05), 0.05)
            outcomes[number] = (act, acted)
            tally.counts["won by both" if moved and acted else f"won by the {'script' if moved else 'person'}"] += 1
    finally:
        person.kill()
        person.join()
    home.dropline("notice", timeout=600)
    files = by_marker(home)
    for number, (act, acted) in outcomes.items():
        tasks = [task for task in files[number] if not task["copy_of"]]
        tally.counts["copies held"] += len(files[number]) - len(tasks)
        said = f"task {number}, after {act}, is in {[str(task.path) for task in files[number]]}"
        if act in ("append", "save") and acted:
            tally.expect(any(f"edit-{number}-" in task.text for task in files[number]), f"edit lost: {said}")
        else:
            tally.expect(len(files[number]) <= 1, f"doubled: {said}")
        tally.expect(len(tasks) == (act != "delete" or not acted), f"{'doubled' if tasks else 'lost'}: {said}")
        if act in ENDS and acted:
            tally.expect([task.folder for task in tasks] == [ENDS[act]], f"move undone: {said}")
    return tally


@contextmanager
def served(remote, is_up=lambda: True):
    """The remote as a server of its own, so that, like a real one, it survives the death of a pusher."""

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            options = ["--inetd", "--export-all", "--enable=receive-pack", "--log-destination=none"]
            command = ["git", "daemon", *options, f"--base-path={remote.path.parent}"]
            if is_up():
                subprocess.run(command, stdin=self.request, stdout=self.request, stderr=subprocess.DEVNULL)

    with serving(socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler)) as server:
        yield f"git://127.0.0.1:{server.server_address[1]}/{remote.path.name}"


class Siege:
    """`dropline run` under a steady load, with every push recorded by the remote."""

    KINDS = ("auto", "auto", "approve", "approve", "leave", "bad")

    def __init__(self, home, seed):
        self.home, self.chance, self.tally = home, random.Random(seed), Tally()
        self.kinds, self.edits, self.approved, self.touched = [], [], set(), set()
        self.pushes = home.folder / "pushes"
        self.pushes.touch()
        # Not post-receive, which is skipped when the pusher has died.
        home.remote.hook("reference-transaction", f'if [ "$1" = committed ]; then cat >> {self.pushes}; fi')

    @contextmanager
    def running(self):
        with served(self.home.remote) as url:
            self.home.configure(repo={"url": url, "verify": VERIFY}, agents=AGENTS)
            self.home.configure(retries=1000, backoff="0s", repairs=1)
            self.scheduler = self.home.start()
            until((self.home.root / "state/locks/scheduler.who").exists)
            yield
            self.scheduler.kill()
            self.scheduler.wait()
            self.feed(["approve"], at_least=1)  # so that the record of pushes is never empty by chance
            self.home.run()
            for _ in range(5):
                if self.review():
                    self.home.run()

    def listed(self, *folders):
        return [path for folder in folders for path in sorted(self.home.queue(folder).glob("[0-9]*.md"))]

    def feed(self, kinds, at_least=0):
        for _ in range(max(5 - len(self.listed(*IN_FLIGHT)), at_least)):
            number, kind = len(self.kinds), self.chance.choice(kinds)
            self.kinds.append(kind)
            text = f"marker-{number}-\n\n$ echo {'BAD' if kind == 'bad' else 'good'} > t{number}.txt\n"
            self.home.drop(f"{number}.md", text + "\n#auto-approve\n" * (kind in ("auto", "bad")))

    def move(self, path, folder):
        task = TaskFile(self.home, path)
        fs.rename_new(path, self.home.queue(folder) / path.name)
        self.touched.add(task["id"])
        if folder == "6-approved":
            self.approved.add(task["commit"])

    def review(self):
        """Approve what is meant to be approved, and send in again what a kill has made fail."""
        moves = 0
        for path in self.listed("5-done", "8-error", "0-held"):
            kind = self.kinds[int(re.match(r"\d+", path.name)[0])]
            with suppress(FileNotFoundError, FileExistsError):
                if path.parent.name == "5-done" and kind in ("approve", "auto", "meddle"):
                    self.move(path, "6-approved")
                    moves += 1
                elif path.parent.name != "5-done" and kind not in ("bad", "meddle"):
                    reason = re.sub(r"[0-9a-f]{40}|\d+", "N", TaskFile(self.home, path)["reason"])
                    self.tally.counts[f"sent in again from {path.parent.name}: {reason[:90]}"] += 1
                    self.move(path, "1-inbox")
                    moves += 1
        return moves

    def kill_one(self):
        """A third of the kills wait for a change to be under way, and hit the process that is making it."""
        found = descendants(self.scheduler.pid)
        roles = defaultdict(list, scheduler=[self.scheduler.pid])
        for pid, lineage in found.items():
            roles[_role(lineage)].append(pid)
        if "dl-work" not in roles or not self.listed(*IN_FLIGHT):
            return False  # it is still starting
        if self.chance.random() < 1 / 3:
            if (pid := self.changer()) not in found:
                return False
            role = _role(found[pid])
            if role == "dl-work" and self.chance.random() < 0.7:
                return False  # or no ticket would ever get past it
        else:
            weights = [WEIGHTS.get(role, 1 if role.startswith("dl-") else 10) for role in roles]
            role = self.chance.choices(list(roles), weights)[0]
            pid = self.chance.choice(roles[role])
        try:
            is_changing = self.lock_holder() == pid
            os.kill(pid, signal.SIGKILL)
        except ProcessLookupError:
            return False
        self.tally.counts[f"kills of {role.removeprefix('dl-')}"] += 1
        self.tally.counts["of the kills, in the middle of a change"] += is_changing
        if role == "scheduler":
            self.scheduler.wait()
            self.scheduler = self.home.start()
        return True

    def lock_holder(self):
        inode = (self.home.root / "state").stat().st_ino
        held = re.search(rf"^\d+: FLOCK +\w+ +WRITE (\d+) \w+:\w+:{inode} ", Path("/proc/locks").read_text(), re.M)
        return held and int(held[1])

    def changer(self):
        intent, deadline = self.home.root / "state/intent.json", time.monotonic() + 0.1
        while time.monotonic() < deadline:
            with suppress(FileNotFoundError):
                if intent.stat().st_size:
                    return self.lock_holder()
            time.sleep(0.0002)
        return None

    def meddle(self):
        """Move or edit a file that the line is, or could soon be, busy with."""
        paths = self.listed(*IN_FLIGHT) * 3 + self.listed("5-done", "7-pushed", "0-held", "8-error")[-6:]
        act = self.chance.choice([append, append, save, save, "archive", "6-approved", "6-approved", *QUEUES])
        with suppress(FileNotFoundError, FileExistsError, IndexError):
            task = TaskFile(self.home, path := self.chance.choice(paths))
            if not task["id"] or task["copy_of"]:
                return False  # an old buffer of an unstamped file, saved with other words, is rightly a new task
            if callable(act):
                act(path, edit := f"edit-{len(self.edits)}-\n")
                self.edits.append(edit.strip())
            else:
                self.move(path, act)
            self.tally.counts[f"{'edits in' if callable(act) else 'moves from'} {task.folder}"] += 1
            return True
        return False

    def audit(self):
        home, tally, files = self.home, self.tally, by_marker(self.home)
        pushes = [row.split()[1:] for row in self.pushes.read_text().splitlines()]
        tally.counts.update({"tasks": len(self.kinds), "pushes": len(pushes)})
        events, branches = defaultdict(list), home.remote.branches()
        for event in home.journal():
            events[event.get("id")].append(event)
        for number, kind in enumerate(self.kinds):
            tasks = [task for task in files[number] if kind != "meddle" or not task["copy_of"]]
            tally.expect(len(tasks) == 1, f"{'doubled' if tasks else 'lost'}: task {number} is in {tasks}")
            for task in tasks:
                mine = [commit for commit, ref in pushes if ref.endswith(f"/{task['id']}")]
                is_pushed = branches.get(f"dropline/{task['id']}") == task["commit"]
                tally.expect(is_pushed or task.folder != "7-pushed", f"not on the remote: {task}")
                tally.expect(kind == "auto" or self.approved >= set(mine), f"wrongly pushed: {mine} of {task}")
                if kind != "meddle":
                    self.audit_untouched(task, kind, mine, events[task["id"]])
        tally.expect(len(pushes) == len(set(map(tuple, pushes))), "a commit was pushed twice")
        everything = "".join(task.text for tasks in files.values() for task in tasks)
        tally.faults += [f"edit lost: {edit}" for edit in self.edits if edit not in everything]
        tally.expect(not self.listed(*IN_FLIGHT), f"stuck: {self.listed(*IN_FLIGHT)}")
        until(lambda: not processes_with(str(home.root)), "every process of the line to end")
        home.dropline("fsck")
        return tally

    def audit_untouched(self, task, kind, pushes, events):
        folder = {"leave": "5-done", "bad": "8-error"}.get(kind, "7-pushed")
        wanted = [task["commit"]] * (folder == "7-pushed")
        is_held_as_broken = kind == "bad" and task["waiting"] == "base_broken"  # the check of the base was killed
        self.tally.expect(task.folder == folder or is_held_as_broken, f"not in {folder}: {task}")
        self.tally.expect(pushes == wanted, f"wrongly pushed: {pushes} of {task}")
        moves = [event for event in events if "to" in event]
        is_a_chain = all(a["to"] == b["from"] and a["version"] < b["version"] for a, b in pairwise(moves))
        self.tally.expect(is_a_chain and moves[-1]["to"] == task.folder, f"the journal has a gap: {events}")
        self.tally.expect(len(moves) == len(task.document.log), f"the log and the journal differ: {task}")
        by_a_person = any(event["by"] == "operator" for event in events)
        self.tally.expect(task["id"] in self.touched or not by_a_person, f"a crash was taken for a person: {task}")


def _role(lineage):
    if lineage[-1].startswith("dl-") or len(lineage) == 1:
        return lineage[-1] if lineage[-1].startswith("dl-") else "a script that is starting"
    if "bwrap" in lineage:
        return "a program in the sandbox"
    return "git, for a push" if "dl-push" in lineage else "git, for a worker"


def _besiege(home, count, seed, kinds, act, pause):
    siege = Siege(home, seed)
    with siege.running():
        while count:
            assert siege.scheduler.poll() is None, home.output.read_text()
            siege.feed(kinds)
            siege.review()
            time.sleep(siege.chance.uniform(0, pause))  # the random instant
            count -= act(siege)
    return siege.audit()


def kills(home, count, seed):
    return _besiege(home, count, seed, Siege.KINDS, Siege.kill_one, 0.15)


def meddling(home, count, seed):
    return _besiege(home, count, seed, ["meddle"], Siege.meddle, 0.2)
