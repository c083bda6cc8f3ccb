"""What the host remembers of a guest agent's conversation. The conversation itself is in the workspace's home."""

import hashlib
from contextlib import suppress
from pathlib import Path

import msgspec

from dropline import fs
from dropline.agents.protocol import Assignment
from dropline.inputs import Input


class Session(msgspec.Struct):
    agent: str  # a fingerprint, because one agent cannot resume another's
    id: str = ""
    briefed: str = ""  # the fingerprint of the request and the limits that it has surely been told
    heard: list[Input] = []
    planned: str = ""  # the fingerprint of the words that the plan rests on
    plan: str = ""

    def save(self, path: Path) -> None:
        fs.replace(path, msgspec.json.encode(self), durable=False)

    def forget_conversation(self) -> None:
        self.id, self.briefed, self.heard = "", "", []


def load(path: Path, agent: str) -> Session:
    with suppress(OSError, msgspec.MsgspecError, UnicodeDecodeError):
        if (saved := msgspec.json.decode(path.read_bytes(), type=Session)).agent == agent:
            return saved
    return Session(agent)


def fingerprint(*values: object) -> str:
    return hashlib.sha256(ascii(values).encode()).hexdigest()


def brief_of(task: Assignment) -> str:
    return fingerprint(task.title, task.request, task.scope, task.wider_scopes, task.protected, task.checks)
