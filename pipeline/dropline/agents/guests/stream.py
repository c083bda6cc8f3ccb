"""Follow one turn of a guest agent: log its events, keep them in the transcript, and note how it went."""

from collections.abc import Callable

from dropline import fs
from dropline.agents.guests.dialect import Dialect, Sign
from dropline.agents.protocol import Job
from dropline.models.replies import load_json
from dropline.text import ends_of, readable

_LOGGED_CHARACTERS = 600


class Lines:
    """Turns chunks into whole lines, so that neither an event nor a secret is seen in halves."""

    def __init__(self, take: Callable[[str], None]) -> None:
        self._take = take
        self._held = bytearray()

    def feed(self, chunk: bytes) -> None:
        self._held += chunk
        if b"\n" in chunk:
            *lines, self._held = self._held.split(b"\n")
            for line in filter(bytearray.strip, lines):
                self._take(line.decode(errors="replace"))


class Stream:
    def __init__(
        self, job: Job, dialect: Dialect, redact: Callable[[str], str], on_sign: Callable[[Sign], None]
    ) -> None:
        self.result = ""
        self.error = ""
        self.ended = False
        self.has_worked = False
        self.events = Lines(self._event)
        self.complaints = Lines(self._log)
        self._job = job
        self._dialect = dialect
        self._redact = redact
        self._on_sign = on_sign
        self._last_logged = ""
        job.memory.mkdir(parents=True, exist_ok=True)

    def finish(self) -> None:
        self.events.feed(b"\n")
        self.complaints.feed(b"\n")

    def _event(self, line: str) -> None:
        line = self._redact(line)
        fs.append_lines(self._job.memory / f"transcript-{self._job.assignment.round}.jsonl", f"{line}\n".encode())
        try:
            event = load_json(line)
        except ValueError:
            event = None
        if not (sign := self._dialect.read(event) if isinstance(event, dict) else None):
            self._log(f"? {line}")
            return
        self._on_sign(sign)
        for text in (sign.did, sign.said, sign.remark, sign.error):
            self._log(text)
        self.has_worked |= bool(sign.did or sign.said)
        self.result, self.error = sign.said or self.result, sign.error or self.error
        self.ended = self.ended if sign.ended is None else sign.ended

    def _log(self, text: str) -> None:
        # Some agents repeat their last message as the result.
        if (text := text.strip()) and text != self._last_logged:
            self._last_logged = text
            self._job.log(ends_of(readable(self._redact(text).encode(errors="replace")), _LOGGED_CHARACTERS) + "\n")
