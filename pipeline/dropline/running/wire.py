"""Messages between the scheduler and its processes: JSON lines on a socket, which never blocks the scheduler."""

import select
import socket
import time
from collections.abc import Iterable
from typing import Generic, TypeVar

import msgspec

from dropline.home import Place

_CHUNK = 1 << 16  # a larger buffer is mapped and unmapped for each read


class Hint(msgspec.Struct, array_like=True):
    """Something may have changed here. With no place: look at everything."""

    place: Place | None
    renamed_in: bool | None = None


class Report(msgspec.Struct, array_like=True):
    hints: int  # how many the script has received
    busy: bool
    has_timers: bool
    fault: str


Message = TypeVar("Message", Hint, Report)


class Wire(Generic[Message]):
    def __init__(self, end: socket.socket, incoming: type[Message]) -> None:
        self.socket = end
        self.closed = False
        self.unsent = bytearray()
        self._decoder: msgspec.json.Decoder[Message] = msgspec.json.Decoder(incoming)
        self._partial = b""

    def fileno(self) -> int:
        return self.socket.fileno()

    def send(self, messages: Iterable[Hint | Report] = ()) -> None:
        for message in messages:
            self.unsent += msgspec.json.encode(message) + b"\n"
        try:
            del self.unsent[: self.socket.send(self.unsent, socket.MSG_DONTWAIT) if self.unsent else 0]
        except BlockingIOError:
            pass
        except OSError:
            self.unsent.clear()

    def receive(self) -> list[Message]:
        chunks = [self._partial]
        try:
            while chunk := self.socket.recv(_CHUNK, socket.MSG_DONTWAIT):
                chunks.append(chunk)
            self.closed = True
        except BlockingIOError:
            pass
        except OSError:
            self.closed = True
        whole, _, self._partial = b"".join(chunks).rpartition(b"\n")
        return self._decoder.decode_lines(whole)


def wait(readers: Iterable[int], until: float | None, writers: Iterable[int] = ()) -> set[int]:
    """The descriptors that are ready, by the wall-clock time `until` at the latest."""
    wanted = dict.fromkeys(readers, select.POLLIN)
    for descriptor in writers:
        wanted[descriptor] = wanted.get(descriptor, 0) | select.POLLOUT
    poller = select.poll()
    for descriptor, events in wanted.items():
        poller.register(descriptor, events)
    # At most a minute, so that a changed clock or a sleeping laptop delays nothing for long.
    seconds = 60 if until is None else min(max(until - time.time(), 0), 60)
    return {descriptor for descriptor, _ in poller.poll(seconds * 1000)}
