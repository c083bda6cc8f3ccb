"""Send what is in the outbox, each message once.

Moves: none.
After a crash: the attempt was recorded first, so the channel is asked whether the message arrived. Where it cannot
tell, the operator is told and the message is not repeated.
"""

import time
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from dropline.channels import intake
from dropline.channels.base import ChannelKind, Skipped, contained, open_channel, reply_for
from dropline.home import QUEUES, Place
from dropline.leaks import Leaks
from dropline.scheduler.runner import Script
from dropline.store import journal
from dropline.store.journal import Event
from dropline.store.outbox import Outbox, Outgoing, Receipt
from dropline.store.store import Store
from dropline.util import clock, fs
from dropline.util.errors import ConfigError, DroplineError, Transient, TryAt
from dropline.util.text import one_line

_LONGEST_WAIT = 300
_HANGING = 5  # seconds
_OPEN = ("waiting", "attempted")


class Send(Script):
    name = "send"
    folders = QUEUES  # whatever is queued is queued by a move
    batch = 10_000
    exclusive = needs_channels = True

    def __init__(self, store: Store) -> None:
        super().__init__(store)
        self.outbox = Outbox(store.home)
        self._opened_for = store.config
        self._channels: dict[str, ChannelKind] = {}
        self._hanging: dict[str, float] = {}

    def worth_opening(self, places: Sequence[Place]) -> Sequence[Place]:
        return ()

    def tick(self) -> float | None:
        with self.store.ledger.lock():
            messages, damaged = self.outbox.waiting()
        for path in damaged:
            path.rename(path.with_suffix(".damaged"))
            self.store.ledger.echo(
                journal.remark(self.store.home, self.name, f"state/outbox/{path.name} is damaged, and was not sent")
            )
        # A thread's messages keep their order, and one that is stuck holds up no other thread.
        stuck: dict[tuple[str, str], float] = {}
        for message in messages:
            thread = (message.to.source, message.to.thread)
            if thread in stuck:
                continue
            again_at = self._deliver(message)
            if again_at:
                stuck[thread] = again_at
        return min(stuck.values(), default=None)

    def _deliver(self, message: Outgoing) -> float | None:
        """Returns when to try again, if it must be."""
        receipt = self.outbox.receipt(message) or Receipt("waiting", message, 0)
        # Each try at a channel that hangs costs a time-out, for which the other channels must wait.
        paused_until = self._hanging.get(message.to.source, 0)
        if paused_until > time.time():
            return paused_until
        started = time.time()
        if receipt.state in _OPEN and receipt.again_at <= started:
            try:
                receipt = self._attempt(self._channel(message.to.source), receipt)
            except Skipped:
                self.outbox.drop(message)
                return None
            except DroplineError as error:
                receipt = self._after_fault(self.outbox.receipt(message) or receipt, error)
                if time.time() > started + _HANGING:
                    self._hanging[message.to.source] = receipt.again_at
            self.outbox.note(receipt)
            self._record(receipt)
        if receipt.state in _OPEN:
            return receipt.again_at
        self.outbox.remove(receipt)
        return None

    def _channel(self, name: str) -> ChannelKind:
        """Kept, as a channel paces its writes and reuses its connection."""
        if self._opened_for is not self.store.config:
            self._opened_for, self._channels = self.store.config, {}
        if name not in self._channels:
            self._channels[name] = open_channel(self.store.home, self.store.config, name)
        return self._channels[name]

    def _attempt(self, channel: ChannelKind, receipt: Receipt) -> Receipt:
        # Secrets go before the text is cut, so that no part of one is left.
        message = replace(receipt.message, words=Leaks.of(self.store.config).blocked(receipt.message.words))
        if receipt.state == "attempted":
            arrived = self._was_sent(channel, message, receipt.at)
            if arrived is not False:
                return replace(receipt, state="sent" if arrived else "uncertain", fault="")
            self.outbox.note(replace(receipt, state="waiting"))
        if self.outbox.is_withdrawn(message):
            raise Skipped
        if message.kind == "text" and message != receipt.message:
            raise DroplineError("the text holds what looks like a secret, and an approved text is never altered.")
        with contained(message.to.source):
            reply = reply_for(message, channel.text_of(message))
            channel.prepare(reply)
        unsent = self._unsent_marker(message)
        if unsent.exists():
            unsent.unlink()
            fs.sync([unsent.parent])
        receipt = replace(receipt, state="attempted", at=time.time(), fault="")
        self.outbox.note(receipt)
        with contained(message.to.source):
            try:
                channel.send(reply)
            except Transient:
                if channel.TRANSIENT_IS_UNSENT:
                    fs.replace(unsent, b"")
                raise
        return replace(receipt, state="sent")

    def _was_sent(self, channel: ChannelKind, message: Outgoing, attempted_at: float) -> bool | None:
        if self._unsent_marker(message).exists():
            return False
        with contained(message.to.source):
            return channel.was_sent(reply_for(message, channel.text_of(message), attempted_at))

    def _unsent_marker(self, message: Outgoing) -> Path:
        """It exists while the last try is known to have sent nothing."""
        return intake.folder_of(self.store.home) / f"{message.to.source}.unsent" / message.key

    def _after_fault(self, receipt: Receipt, error: DroplineError) -> Receipt:
        receipt = replace(receipt, fault=one_line(str(error), 500))
        if isinstance(error, TryAt):
            return replace(receipt, again_at=error.until)
        if not isinstance(error, Transient | ConfigError):  # a credential can be put right, and the message then goes
            return replace(receipt, state="failed")
        delay = min(self.store.config.retry_delay(receipt.failures + 1), _LONGEST_WAIT)
        return replace(receipt, failures=receipt.failures + 1, again_at=time.time() + delay)

    def _record(self, receipt: Receipt) -> None:
        event = Event(clock.stamp(), self.name, str(receipt), receipt.message.about)
        fs.sync([journal.append(self.store.home, [event])])
        self.store.ledger.echo(event)
