"""The floors: the line's own git and sandbox commands, with no queue, record, guard or sync of Dropline's."""

import json
import shutil
import subprocess
import time
from unittest import mock

from dropline import git, programs
from dropline.git import checkout
from dropline.home import Home
from dropline.sandbox import snapshots
from dropline.sandbox.selection import open_sandbox
from dropline.store.store import Store
from dropline.work.checks import run_commands
from dropline.work.codebase import Codebase
from rig import TRIVIAL, stamps_in


def run(argv, env, stdin=None):
    return subprocess.run(argv, env=env, input=stdin, stdout=subprocess.PIPE, check=True).stdout


def recorded(action):
    """The command line and the environment of the last program that `action` starts in a sandbox."""
    with mock.patch.object(programs, "run", wraps=programs.run) as spy:
        action()
    (argv,), options = next(call for call in reversed(spy.call_args_list) if "wrapper" in call.kwargs)
    return [*options["wrapper"], *argv], options["env"]


class Bare:
    """One workspace, on a test home's repository, with a mirror of its own."""

    def __init__(self, home, folder):
        config = Store(Home(home.root), "bench").config
        codebase = Codebase(Home(folder / "home"), config, "app", open_sandbox(config.sandbox))
        codebase.home.create()
        self.mirror, self.base, self.root = codebase.mirror, codebase.mirror.fetch_base(), folder / "workspace"
        checkout.fill(self.root, self.mirror, self.base, for_agent=True)
        workspace = codebase.workspace(self.root, config.agents["default"])
        self.agent = recorded(lambda: workspace.run(TRIVIAL, timeout=60))
        codebase.commits.create(like=self.base)
        self.snapshot = recorded(lambda: snapshots.take(workspace, codebase.commits, self.base))
        self.verify = recorded(lambda: run_commands(codebase, self.base, self.root / "check", lambda _: None))
        self.git("update-ref", "refs/heads/main", self.base)
        self.git("symbolic-ref", "HEAD", "refs/heads/main")

    def git(self, *arguments, stdin=None):
        who = {f"GIT_{role}_{part}": "bare" for role in ("AUTHOR", "COMMITTER") for part in ("NAME", "EMAIL")}
        return run([git.program(), *arguments], {**git.ISOLATED, **who, "GIT_DIR": str(self.mirror.path)}, stdin)

    def start_commands(self):
        """Clears the way for a shared clone and a start of the agent, and returns those two commands."""
        shutil.rmtree(self.root / "repo", ignore_errors=True)
        clone = [git.program(), "clone", "-q", "--shared", "--template=", str(self.mirror.path), f"{self.root}/repo"]
        return [(clone, git.ISOLATED), self.agent]

    def start(self):
        """Seconds to the agent's first instruction."""
        taken = self.time_of(self.start_commands())
        shutil.rmtree(self.root / "repo")  # afterwards, as the line does: ext4 creates slowly just after deleting
        return taken

    @staticmethod
    def time_of(commands):
        began = time.time()
        outputs = [run(*command) for command in commands]
        return stamps_in(outputs[-1].decode())[0] - began

    def task(self):
        """From a checkout to a checked commit. It checks out as the line does, which is faster than a clone."""
        shutil.rmtree(self.root)
        checkout.fill(self.root, self.mirror, self.base, for_agent=True)
        run(*self.agent)
        report, _, pack = run(*self.snapshot).partition(b"\n")
        tree = json.loads(report)["tree"]
        self.git("unpack-objects", "-q", "--strict", stdin=pack)
        self.git("diff-tree", "-r", "--raw", "-z", "--no-renames", self.base, tree)
        commit = self.git("commit-tree", tree, "-p", self.base, stdin=b"Bare\n").decode().strip()
        self.git("diff-tree", "-r", "-M", "--stat", "--summary", "-p", self.base, commit)
        checkout.fill(self.root / "check", self.mirror, commit)
        run(*self.verify)
