"""The one voice: say what is in the outbox, each message once.

Moves: none.
After a crash: the attempt was recorded first, so the channel is asked whether the message arrived. Where it cannot
tell, the operator is told and the message is not repeated.
"""

import time
from collections.abc import Sequence

from msgspec.structs import replace

from dropline import clock, fs
from dropline.channels import brevity
from dropline.channels.outbox import Outbox, Receipt
from dropline.channels.protocol import Channel, Outgoing
from dropline.channels.registry import open_channel
from dropline.errors import DroplineError, Transient
from dropline.folders import QUEUES
from dropline.home import Place
from dropline.leaks import Leaks
from dropline.line import Line
from dropline.running.script import Script
from dropline.store import journal
from dropline.store.journal import Event
from dropline.text import one_line

_LONGEST_WAIT = 300


class Send(Script):
    name = "send"
    folders = QUEUES  # whatever is queued is queued by a move
    batch = 10_000
    exclusive = listens = True

    def __init__(self, line: Line) -> None:
        super().__init__(line)
        self.outbox = Outbox(line.home)

    def sift(self, places: Sequence[Place]) -> Sequence[Place]:
        return ()

    def tick(self) -> float | None:
        with self.line.ledger.lock():
            messages, damaged = self.outbox.waiting()
        for path in damaged:
            path.rename(path.with_suffix(".damaged"))
            self.line.ledger.echo(
                journal.remark(self.line.home, self.name, f"state/outbox/{path.name} is damaged, and was not sent")
            )
        # A thread's messages keep their order, and one that is stuck holds up no other thread.
        stuck: dict[tuple[str, str], float] = {}
        for message in messages:
            thread = (message.to.source, message.to.thread)
            if thread not in stuck and (again_at := self._deliver(message)):
                stuck[thread] = again_at
        return min(stuck.values(), default=None)

    def _deliver(self, message: Outgoing) -> float | None:
        """Returns when to try again, if it must be."""
        receipt = self.outbox.receipt(message) or Receipt("waiting", message, 0)
        if receipt.failures and receipt.state in ("waiting", "attempted") and self._again_at(receipt) > time.time():
            return self._again_at(receipt)
        if receipt.state in ("waiting", "attempted"):
            try:
                receipt = self._attempt(open_channel(self.line.home, self.line.config, message.to.source), receipt)
            except DroplineError as error:
                state = (self.outbox.receipt(message) or receipt).state if isinstance(error, Transient) else "failed"
                receipt = Receipt(state, message, time.time(), receipt.failures + 1, one_line(str(error)))
            self.outbox.note(receipt)
            self._record(receipt)
        if receipt.state in ("waiting", "attempted"):
            return self._again_at(receipt)
        self.outbox.remove(receipt)
        return None

    def _attempt(self, channel: Channel, receipt: Receipt) -> Receipt:
        message = receipt.message
        if receipt.state == "attempted":
            if (arrived := channel.was_sent(message)) is not False:
                return replace(receipt, state="sent" if arrived else "uncertain", fault="")
            self.outbox.note(replace(receipt, state="waiting"))
        # Secrets go before the text is cut, so that no part of one is left.
        safe = replace(message, words=Leaks.of(self.line.config).blocked(message.words))
        text = brevity.compose(safe, channel.most_words)
        channel.prepare(message, text)
        self.outbox.note(receipt := replace(receipt, state="attempted", at=time.time(), fault=""))
        channel.send(message, text)
        return replace(receipt, state="sent")

    def _again_at(self, receipt: Receipt) -> float:
        return receipt.at + min(self.line.config.retry_delay(receipt.failures), _LONGEST_WAIT)

    def _record(self, receipt: Receipt) -> None:
        event = Event(clock.stamp(), self.name, str(receipt), receipt.message.about)
        fs.sync([journal.append(self.line.home, [event])])
        self.line.ledger.echo(event)
