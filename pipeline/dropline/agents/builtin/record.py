"""What a round leaves on the host: a transcript to audit, a log to follow, and the conversation to go on with."""

import json
from collections.abc import Callable

import msgspec

from dropline import jsonfiles
from dropline.agents.builtin.conversation import Conversation
from dropline.agents.protocol import Job
from dropline.clock import stamp
from dropline.text import ends_of, visible

_LOGGED_CHARACTERS = 600


class Record:
    def __init__(self, job: Job, redact: Callable[[str], str], subagent: int = 0) -> None:
        job.memory.mkdir(parents=True, exist_ok=True)
        self._job = job
        self._whose = {"subagent": subagent} if subagent else {}
        self._label = f"[subagent {subagent}] " if subagent else ""
        self._redact = redact
        self._transcript = job.memory / f"transcript-{job.assignment.round}.jsonl"
        self._saved = job.memory / f"conversation-{job.assignment.round}.json"

    def event(self, kind: str, **facts: object) -> None:
        with self._transcript.open("ab") as file:
            file.write(self._encoded({"at": stamp(), "event": kind, **self._whose, **facts}) + b"\n")

    def log(self, text: str) -> None:
        self._job.log(self._label + visible(ends_of(self._redact(text), _LOGGED_CHARACTERS)) + "\n")

    def save(self, talk: Conversation) -> None:
        draft = self._saved.with_suffix(".new")
        draft.write_bytes(self._encoded(talk))
        draft.replace(self._saved)

    def load(self) -> Conversation | None:
        """A conversation that is lost or damaged costs only a new plan."""
        return jsonfiles.load(self._saved, Conversation, ignoring=OSError)

    def _encoded(self, value: object) -> bytes:
        return self._redact(json.dumps(msgspec.to_builtins(value), ensure_ascii=False)).encode(errors="replace")
