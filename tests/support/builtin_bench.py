"""The built-in agent on a small repository, with a scripted model and no line around it."""

import dataclasses
import subprocess
import time
from pathlib import Path

from dropline.agents.base import Round
from dropline.agents.builtin import BuiltinAgent
from dropline.agents.job import Assignment, Job
from dropline.config.models import ModelSettings
from dropline.sandbox.selection import open_sandbox
from dropline.sandbox.toolchain import own_python
from dropline.sandbox.workspace import OWN_PARTS, Workspace
from dropline_prompts import Prompts
from model_server import ModelServer, call, in_turn

REQUEST = "Receipts print 9:5 where they\nshould print 09:05."
PLAN = call("plan", criteria=[{"quote": "they should print 09:05", "check": "Times are padded."}])
PLAN_TEXT = '1. "they should print 09:05": Times are padded.'
EDIT = call("edit", path="receipt.txt", old="9:5", new="09:05")
DONE = call("finish", status="done", summary="Padded.", subject="Pad times")
ASK = call("finish", status="question", summary="Which receipts?")


class Bench:
    def __init__(self, folder):
        self.folder, self.repo = folder, folder / "cell" / "repo"
        for part in OWN_PARTS:
            (folder / "cell" / part).mkdir(parents=True)
        subprocess.run(["git", "init", "-q", self.repo], check=True)
        self.receipt = self.repo / "receipt.txt"
        self.receipt.write_text("at 9:5\n")
        self.task = Assignment("t1", "", REQUEST, "alice", 1, (), (), ("**",), (), ())
        self.log, self.metered, self.mailbox = [], [], []
        self.hooks = {}  # more fields of the job

    def run(self, *script, **options):
        with ModelServer(script[0] if callable(script[0]) else in_turn(*script)) as server:
            self.requests = server.requests
            return self.run_against(server, "small", **options)

    def run_against(self, server, model, sandbox="auto", steps=40, seconds=120, **settings):
        shown = (*own_python(), *filter(Path.is_file, map(Path, self.task.attachments[:1])))
        workspace = Workspace(open_sandbox(sandbox), self.folder / "cell", read=shown)
        deadline, memory = time.monotonic() + seconds, self.folder / "memory"
        job = Job(self.task, workspace, deadline, memory, Prompts(), self.log.append, self.metered.append, self.listen)
        job = dataclasses.replace(job, **self.hooks)
        return BuiltinAgent(steps=steps).work(
            Round(job, "default", "worker", ModelSettings(server.url, model, **settings))
        )

    def listen(self):
        heard, self.mailbox = self.mailbox, []
        return heard

    def change(self, **fields):
        self.task = dataclasses.replace(self.task, **fields)

    @property
    def results(self):
        return [request.last for request in self.requests[1:]]


def one_by_one(*answers):
    """For runs whose history does not show how far they have come."""
    rest = iter(answers)
    return lambda _: next(rest)
