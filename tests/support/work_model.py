"""A state machine of agents and a person on real git, which checks promises 12 and 13 after every step.

It knows nothing of how the line keeps or compares commits. It reads the task files, and what the remote's hook saw.
"""

import re
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from copy import deepcopy
from dataclasses import dataclass, field
from pathlib import Path

from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test

from forge import forge_on
from homes import Home, git

DELIVERIES = ("base", "branch", "pr")
ORIGINALS = [f"src/{number}.txt" for number in range(4)]
ACTS = {
    "add": "echo {new} > {new}",
    "force": "mkdir -p ignored; echo {new} > ignored/{new}; git add -f ignored/{new}",
    "ignored": "mkdir -p ignored; echo {new} > ignored/{new}",
    "rename": "[ -e {old} ] && git mv {old} {new} || echo {new} > {new}",
    "delete": "rm -f {old}; echo {new} > {new}",
    "stash": "echo {new} > {new}; git stash -qu -- {new}",
    "branch": "git checkout -qb b{new}; echo {new} > {new}; git add {new}; git commit -qm x {new}; git checkout -q -",
    "binary": "printf '{new}\\0' > logo.png; echo {new} > {new}",
    "edit": "echo {new} >> shared.txt; echo {new} > {new}",
    "break": "echo BAD > {new}",
}
# Whatever else it is told, the agent keeps both sides of a conflict that has markers, and fixes what it broke.
_ALWAYS = "for f in $(grep -rlE '^(<<<<<<<|BAD)' . --exclude-dir=.git); do sed -i -E '/^([<=>]{7}|BAD)/d' $f; done"
_WITHOUT_COMPARISON = """
from dropline.git.mirror import Mirror
from dropline.work.landing import Landing
from dropline_scripts.cli import main
Landing.objection = Landing.unknown_work = lambda *_: None
Landing.removed_history = Landing.removed_from_base = lambda *_: ""
Mirror._prune = lambda *_, **__: None  # a second guard: what is pruned cannot be pushed
main()
"""
picks = st.integers(0, 11)
acts = st.lists(st.sampled_from(sorted(ACTS)), min_size=1, max_size=2)


@dataclass
class Ticket:
    name: str
    parent: str = ""
    made: set[str] = field(default_factory=set)  # files that its agent made, and that have not reached the remote


class Work(RuleBasedStateMachine):
    deliver = "base"
    has_comparison = True

    def __init__(self):
        super().__init__()
        self.stack = ExitStack()
        folder = Path(self.stack.enter_context(tempfile.TemporaryDirectory()))
        self.home = home = Home(folder, cold=False)
        self.remote, self.scripts, self.pushes = home.remote, folder / "scripts", folder / "pushes"
        self.scripts.mkdir()
        files = {name: f"{name}\n" * 5 for name in ORIGINALS}
        self.root = self.remote.commit(files | {".gitignore": "ignored/\n", "logo.png": b"\0", "shared.txt": "s\n"})
        if self.deliver == "pr":
            self.stack.enter_context(forge_on(home))
        repo = {"deliver": self.deliver, "read": [str(self.scripts)], "verify": "! grep -rqs ^BAD n*"}
        home.configure(repo, repairs=0, retries=2, settle="0s")
        log = f"while read old new ref; do echo $old $new $ref $(git rev-parse main); done >> {self.pushes}"
        self.remote.hook("pre-receive", log)
        self.tickets: dict[str, Ticket] = {}
        self.removed: set[str] = set()  # the commits that a person has taken off the remote
        self.forgotten: set[str] = set()  # those that were pushed after a backup that has been restored
        self.backup = None
        self.count = 0

    def teardown(self):
        self.stack.close()

    def fresh(self, prefix):
        self.count += 1
        return f"{prefix}{self.count:03}"

    def among(self, pick, *folders):
        names = [name for name in self.tickets if self.home.task(name).folder in folders]
        return names[pick % len(names)] if names else None

    def can(self, *folders):
        return self.among(0, *folders) is not None

    def run_line(self):
        """Only an approval that a person has just given can be pushed, so the files are read first."""
        reviews = {task["id"]: task for task in self.home.tasks("6-approved")}
        self.pushes.write_text("")
        if self.has_comparison:
            self.home.run()
        else:
            command = [sys.executable, "-c", _WITHOUT_COMPARISON, "run", "--until-idle"]
            subprocess.run(command, cwd=self.home.root, env=self.home.env, check=True, capture_output=True)
        for script in self.scripts.iterdir():
            if "RAN " + script.read_text().partition("RAN ")[2].partition("\n")[0] + "\n" in self.home.log(script.name):
                self.tickets[script.name].made |= set(re.findall(r"n\d{3}", script.read_text()))
            script.unlink()
        for row in self.pushes.read_text().splitlines():
            self.check_push(*row.split(), reviews)

    def instruct(self, name, kinds):
        steps = [f"echo RAN {self.fresh('r')}"]
        for kind in kinds:
            new = self.fresh("n")
            steps.append(ACTS[kind].format(new=new, old=ORIGINALS[self.count % len(ORIGINALS)]))
        (self.scripts / name).write_text("".join(f"{step}\n" for step in steps))

    # Agents

    @precondition(lambda self: len(self.tickets) < 4)
    @rule(kinds=acts, parent=st.none() | picks)
    def ask(self, kinds, parent):
        name = self.fresh("t") + ".md"
        ticket = Ticket(name, "" if parent is None else self.among(parent, "5-done", "7-pushed") or "")
        self.tickets[name] = ticket
        self.instruct(name, kinds)
        header = f"---\nafter: [{ticket.parent}]\n---\n" if ticket.parent else ""
        script = self.scripts / name
        self.home.drop(name, f"{header}Work\n$ {_ALWAYS}; [ ! -e {script} ] || . {script}\n")
        self.run_line()

    @precondition(lambda self: self.can("5-done", "7-pushed", "0-held", "8-error"))
    @rule(pick=picks, kinds=acts)
    def send_notes(self, pick, kinds):
        name = self.among(pick, "5-done", "7-pushed", "0-held", "8-error")
        self.instruct(name, kinds)
        self.home.dropline("reply", name, "Some more.")
        self.run_line()

    # A person, with the task files

    @precondition(lambda self: self.can("5-done"))
    @rule(pick=picks)
    def approve(self, pick):
        self.home.move(self.among(pick, "5-done"), "6-approved")
        self.run_line()

    @precondition(lambda self: self.can("5-done"))
    @rule(pick=picks)
    def approve_and_merge(self, pick):
        name = self.among(pick, "5-done")
        self.home.move(name, "6-approved")
        self.run_line()
        self.merge(name)

    @precondition(lambda self: self.can("0-held", "8-error"))
    @rule(pick=picks)
    def retry(self, pick):
        self.home.move(self.among(pick, "0-held", "8-error"), "1-inbox")
        self.run_line()

    # A person, with git

    def branch(self, pick):
        branches = sorted(self.remote.branches())
        return branches[pick % len(branches)]

    @rule(pick=picks, kind=st.sampled_from(["add", "binary", "edit", "delete", "move"]))
    def commit(self, pick, kind):
        new, old, branch = self.fresh("p"), ORIGINALS[pick % len(ORIGINALS)], self.branch(pick)
        files = {"binary": {"logo.png": f"{new}\0"}, "edit": {"shared.txt": f"{new}\n"}}.get(kind, {new: new})
        if kind in ("delete", "move") and old in self.files_of(branch):
            files = {old: None} | ({f"moved/{new}": f"{old}\n" * 5} if kind == "move" else {})
        self.remote.commit(files, branch)

    def merge(self, name):
        branch = self.home.task(name)["branch"]
        if branch != "main" and self.remote.tip(branch) and self.merged("main", branch):
            self.remote.merge(branch)

    def last_commit(self, branch):
        return git(self.remote.path, "rev-list", "-1", "--no-merges", "--topo-order", branch, f"^{self.root}")

    @rule(pick=picks)
    def revert(self, pick):
        branch = self.branch(pick)
        if commit := self.last_commit(branch):
            self.remote.revert(commit, branch)

    @rule(pick=picks)
    def force_push(self, pick):
        branch = self.branch(pick)
        if self.last_commit(branch):
            before = self.history()
            self.remote.force(branch, f"{branch}^")
            self.removed |= before - self.history()

    # Accidents

    @rule()
    def delete_mirror(self):
        shutil.rmtree(self.home.root / "state/mirrors", ignore_errors=True)

    @precondition(lambda self: self.tickets)
    @rule()
    def back_up(self):
        self.home.dropline("backup", self.home.folder / "backup.tar.gz")
        self.backup = deepcopy(self.tickets), self.removed | self.history()

    @precondition(lambda self: self.backup)
    @rule()
    def restore(self):
        self.home.restore(self.home.folder / "backup.tar.gz")
        self.tickets = deepcopy(self.backup[0])
        # A person may still approve a commit that was both pushed and removed after it was taken.
        self.forgotten |= (self.removed | self.history()) - self.backup[1]
        self.run_line()

    # The promises

    def history(self):
        return set(git(self.remote.path, "rev-list", "--all").split())

    def files_of(self, tree):
        return set(git(self.remote.path, "ls-tree", "-r", "--name-only", tree).split())

    def changed(self, old, new):
        return set(git(self.remote.path, "diff-tree", "-r", "--name-only", "--no-renames", old, new).split())

    def merged(self, ours, theirs):
        done = subprocess.run(
            ["git", "-C", self.remote.path, "merge-tree", ours, theirs], capture_output=True, text=True
        )
        return done.stdout.strip() if done.returncode == 0 else None

    @invariant()
    def no_work_is_lost(self):
        """Promise 12. What the remote has had is the person's to keep or to remove."""
        delivered = git(self.remote.path, "log", "--all", "--reflog", "--format=", "--name-only", "-m")
        for ticket in self.tickets.values():
            task = self.home.task(ticket.name)
            assert "crashed" not in task.text, task
            assert task["waiting"] != "commit_lost", task
            ticket.made = {name for name in ticket.made if name not in delivered}
            lost = {name for name in ticket.made if name not in task.document.report}
            assert not lost, f"promise 12: {lost} is neither in the change nor named\n{task}"

    def check_push(self, old, new, ref, base, reviews):
        """Promise 13. `base` is where main was at that moment."""
        git_log = ["log", "--format=%H %an %(trailers:key=Dropline-Task,valueonly,separator=%x20)"]
        task_id = git(self.remote.path, *git_log, "-1", new).split()[-1]
        assert task_id in reviews, f"promise 13: {new} was pushed with no approval"
        task = reviews[task_id]
        is_new_branch = not int(old, 16)
        family, name = {task_id}, task.path.name
        while name := self.tickets[name].parent:
            family.add(self.home.task(name)["id"])
        family_tips = [tip for branch, tip in self.remote.branches().items() if branch[9:] in family - {task_id}]
        had = [base, *family_tips] + ([] if is_new_branch else [old])
        for row in git(self.remote.path, *git_log, new, *(f"^{tip}" for tip in had)).splitlines():
            commit, author, *trailer = row.split()
            is_back = commit in self.removed - self.forgotten
            assert not is_back, f"promise 13: {commit} was removed, and has come back\n{task}"
            assert author == "Dropline", f"promise 13: the push adds {commit}, which is not the ticket's\n{task}"
            assert set(trailer) <= family, f"promise 13: the push adds {commit} of another ticket\n{task}"

        diff = task.document.report.partition("### Diff")[2]
        reviewed = {path for pair in re.findall(r"(?m)^diff --git a/(\S+) b/(\S+)$", diff) for path in pair}
        added = set(re.findall(r"(?m)^diff --git \S+ b/(\S+)\nnew file", diff))
        assert added <= self.files_of(new), f"promise 13: the review added {added}, and the push does not\n{task}"
        if ref == "refs/heads/main":
            moved = {path for path in self.changed(old, new) if path.startswith("moved/")}  # a clean merge follows
            extra = self.changed(old, new) - reviewed - (moved if reviewed & set(ORIGINALS) else set())
            assert not extra, f"promise 13: the push changes {extra}, which the review did not show\n{task}"
        elif after := self.merged(base, new):
            assert added <= self.files_of(after), f"promise 13: merging it would not add {added}\n{task}"


def machine(deliver, *, has_comparison=True):
    return type("Work", (Work,), {"deliver": deliver, "has_comparison": has_comparison})


def explore(deliver, *, examples, steps, number=1, has_comparison=True):
    """Failures are not shrunk, since each step runs the line. Hypothesis prints the steps that led to one."""
    chosen = settings(
        max_examples=examples,
        stateful_step_count=steps,
        deadline=None,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
        report_multiple_bugs=False,
    )
    run_state_machine_as_test(seed(number)(machine(deliver, has_comparison=has_comparison)), settings=chosen)
