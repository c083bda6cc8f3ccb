"""What a channel must do for `send` and `fetch`. Messages come in as files with a `source`."""

import time
from typing import Protocol

from dropline.errors import ConfigError, DroplineError
from dropline.store.outbox import Outgoing


class Denied(ConfigError):
    """The credential is bad, or lacks a permission."""

    exit_code = 1


class Gone(DroplineError):
    """It was deleted, or this credential can no longer see it."""


class Unsaid(DroplineError):
    """Raised by `prepare` for a message that is rightly not sent. It is dropped, with no receipt and no trouble."""


class Channel(Protocol):
    def text_of(self, message: Outgoing) -> str:
        """The message as this channel shows it: short enough, and with its `words` still only text."""

    def prepare(self, message: Outgoing, text: str) -> None:
        """Whatever can be done, and done again, before the attempt is recorded. Nobody may see anything yet."""

    def send(self, message: Outgoing, text: str) -> None:
        """Raises `Transient` if it may work later, and `DroplineError` if it never will."""

    def was_sent(self, message: Outgoing, attempted_at: float) -> bool | None:
        """After an attempt that was cut off: did it arrive? None where that cannot be asked."""


class Fetcher:
    """Brings a channel's messages in. Under the scheduler each has a process of its own, and may use threads."""

    def fetch(self) -> object:
        """Hand what is new to `triggers.write`, and only then move the cursor. Raises as `Channel.send` does."""
        raise NotImplementedError

    def connect(self) -> None:
        """Under the scheduler, before each fetch: see that news is pushed to us. If it raises, polling goes on."""

    def wait(self, seconds: float) -> None:
        """Under the scheduler, after each fetch: return when the next is due, or sooner on news. Never raises."""
        time.sleep(seconds)
