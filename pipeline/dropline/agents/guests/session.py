"""What the host remembers of a guest agent's conversation. The conversation itself is in the workspace's home."""

import hashlib
from pathlib import Path

import msgspec

from dropline import fs, jsonfiles
from dropline.agents.protocol import Assignment
from dropline.models.usage import Usage
from dropline.task.inputs import Input


class Session(msgspec.Struct):
    agent: str  # a fingerprint, because one agent cannot resume another's
    id: str = ""
    briefed: str = ""  # the fingerprint of the request and the limits that it has surely been told
    heard: list[Input] = []
    planned: str = ""  # the fingerprint of the words that the plan rests on
    plan: str = ""
    counted: tuple[int, int, int] = (0, 0, 0)  # the agent's last running total

    def save(self, path: Path) -> None:
        fs.replace(path, msgspec.json.encode(self), durable=False)

    def forget_conversation(self) -> None:
        self.id, self.briefed, self.heard, self.counted = "", "", [], (0, 0, 0)

    def added_by(self, total: Usage) -> Usage:
        before, self.counted = self.counted, (total.input, total.cached, total.output)
        if total.input <= before[0]:  # it has counted from nothing again
            return total
        read, cached, written = (max(now - then, 0) for now, then in zip(self.counted, before, strict=True))
        return Usage(total.model, read, cached, written)


def load(path: Path, agent: str) -> Session:
    saved = jsonfiles.load(path, Session, ignoring=OSError)
    return saved if saved and saved.agent == agent else Session(agent)


def fingerprint(*values: object) -> str:
    return hashlib.sha256(ascii(values).encode()).hexdigest()


def brief_of(task: Assignment) -> str:
    return fingerprint(task.title, task.request, task.scope, task.wider_scopes, task.protected, task.checks)
