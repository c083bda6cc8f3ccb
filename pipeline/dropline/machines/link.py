"""Many conversations over one byte stream. Both ends run this, and neither believes the other's sizes.

Only the home opens channels. Each has a window of its own, so a reader that rests holds up no other channel, and
nothing piles up in memory. A link that hears nothing for too long is dead.
"""

import os
import select
import struct
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from enum import IntEnum
from typing import Self

from dropline.util.limits import KIB, MIB

CHUNK = 128 * KIB
_HEAD = struct.Struct(">BII")  # kind, channel, length
_MOST_BYTES = 4 * MIB  # of one message
_WINDOW = 2 * MIB
_OVERHEAD = 64  # so that empty messages fill a window too


class _Frame(IntEnum):
    OPEN = 1
    MESSAGE = 2
    CREDIT = 3
    CANCEL = 4
    CLOSE = 5
    BEAT = 6


class Broken(Exception):
    """The link is gone."""

    def __init__(self, why: str, *, is_nonsense: bool = False) -> None:
        super().__init__(why)
        self.is_nonsense = is_nonsense


class Channel:
    def __init__(self, link: "Link", number: int) -> None:
        self._link, self._number = link, number
        self.patience: float | None = None  # how long `send` waits for room
        self._changed = threading.Condition(link.lock)
        self._inbox: deque[bytes] = deque()
        self._in_flight = 0  # sent, and not yet taken by the other end
        self._unread = 0  # received, and not yet given credit for
        self._taken = 0
        self._is_closed = False
        self._is_cancelled = False
        self._on_cancel: Callable[[], object] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        with self._changed:
            if self._link.channels.pop(self._number, None):
                self._link.post(_Frame.CLOSE, self._number)
            self.heard(_Frame.CLOSE, b"")

    def send(self, message: bytes) -> bool:
        """Waits for room. False if nobody will read it."""
        if len(message) > _MOST_BYTES:
            raise ValueError(f"a message of {len(message)} bytes is too long to send to another machine")
        with self._changed:
            if not self._changed.wait_for(lambda: self._in_flight < _WINDOW or self._is_closed, self.patience):
                raise Broken("it stopped taking what it was sent", is_nonsense=True)
            if not self._is_closed:
                self._in_flight += len(message) + _OVERHEAD
                self._link.post(_Frame.MESSAGE, self._number, message)
            return not self._is_closed

    def receive(self, timeout: float | None = None) -> bytes | None:
        """None once the channel is closed. Raises `Broken` or `TimeoutError`."""
        with self._changed:
            if not self._changed.wait_for(lambda: self._inbox or self._is_closed, timeout):
                raise TimeoutError
            if not self._inbox:
                if self._link.broken:
                    raise self._link.broken
                return None
            message = self._inbox.popleft()
            self._taken += len(message) + _OVERHEAD
            if self._taken >= _WINDOW // 4:
                self._link.post(_Frame.CREDIT, self._number, self._taken.to_bytes(4))
                self._unread, self._taken = self._unread - self._taken, 0
            return message

    def cancel(self) -> None:
        """Ask the other end to stop. This overtakes the messages that it has not read."""
        self._link.post(_Frame.CANCEL, self._number)

    def when_cancelled(self, act: Callable[[], object]) -> None:
        """Called once, and also when the channel is closed or the link breaks. It must not block."""
        with self._changed:
            self._on_cancel = act
            if self._is_cancelled:
                self.heard(_Frame.CANCEL, b"")

    def heard(self, kind: int, payload: bytes) -> None:
        """With the link's lock held."""
        if kind == _Frame.MESSAGE:
            if self._unread >= _WINDOW:
                raise Broken("it sent more than it was allowed to", is_nonsense=True)
            self._unread += len(payload) + _OVERHEAD
            self._inbox.append(payload)
        elif kind == _Frame.CREDIT:
            self._in_flight = max(0, self._in_flight - int.from_bytes(payload[:4]))
        else:
            self._is_closed |= kind == _Frame.CLOSE
            self._is_cancelled, act, self._on_cancel = True, self._on_cancel, None
            if act:
                act()
        self._changed.notify_all()


class Link:
    """Its own thread reads and writes. `accept` is called there for each new channel, and must not block."""

    def __init__(
        self, reading: int, writing: int, silence: float, accept: Callable[[Channel], object] | None = None
    ) -> None:
        self.silence = silence
        self.lock = threading.RLock()
        self.channels: dict[int, Channel] = {}
        self.broken: Broken | None = None
        self._reading, self._writing, self._accept = reading, writing, accept
        self._last_number = 0
        self._unsent = bytearray()
        self._woken, self._waker = os.pipe()
        for descriptor in (reading, writing, self._waker):
            os.set_blocking(descriptor, False)
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def open(self) -> Channel:
        with self.lock:
            if self.broken:
                raise self.broken
            self._last_number += 1
            channel = self.channels[self._last_number] = Channel(self, self._last_number)
            self.post(_Frame.OPEN, self._last_number)
            return channel

    def post(self, kind: _Frame, number: int, payload: bytes = b"") -> None:
        with self.lock:
            if not self.broken:
                if not self._unsent:
                    self._wake()
                self._unsent += _HEAD.pack(kind, number, len(payload)) + payload

    def end(self, why: Broken) -> None:
        with self.lock:
            if not self.broken:
                self._wake()
                self.broken = why
                for channel in list(self.channels.values()):
                    channel.heard(_Frame.CLOSE, b"")

    def wait(self, timeout: float | None = None) -> bool:
        """Whether it has ended. From then on the stream's descriptors are not used."""
        self._thread.join(timeout)
        return not self._thread.is_alive()

    def _wake(self) -> None:
        with suppress(BlockingIOError):
            os.write(self._waker, b".")

    def _run(self) -> None:
        try:
            self._carry()
        except Broken as why:
            self.end(why)
        except OSError:
            self.end(Broken("the connection was lost"))
        finally:
            self.end(Broken("the link failed", is_nonsense=True))
            os.close(self._woken)
            os.close(self._waker)

    def _carry(self) -> None:
        received, heard_at, beat_at = bytearray(), time.monotonic(), 0.0
        while not self.broken:
            if time.monotonic() >= beat_at:
                self.post(_Frame.BEAT, 0)
                beat_at = time.monotonic() + min(self.silence / 5, 1)
            wanted = dict.fromkeys((self._woken, self._reading), select.POLLIN)
            if self._unsent:
                wanted[self._writing] = wanted.get(self._writing, 0) | select.POLLOUT
            poll = select.poll()
            for descriptor, events in wanted.items():
                poll.register(descriptor, events)
            if self._woken in dict(poll.poll(max(0, beat_at - time.monotonic()) * 1000)):
                os.read(self._woken, 4096)
            with suppress(BlockingIOError):
                if not (data := os.read(self._reading, 4 * CHUNK)):
                    raise Broken("the connection was lost")
                received += data
                heard_at = time.monotonic()
                self._take_frames(received)
            if time.monotonic() > heard_at + self.silence:
                raise Broken(f"nothing was heard for {self.silence:g} s")
            with self.lock, suppress(BlockingIOError):
                if self._unsent:
                    del self._unsent[: os.write(self._writing, self._unsent)]

    def _take_frames(self, received: bytearray) -> None:
        while len(received) >= _HEAD.size:
            kind, number, length = _HEAD.unpack_from(received)
            if not _Frame.OPEN + (not self._accept) <= kind <= _Frame.BEAT or length > _MOST_BYTES:
                raise Broken("it sent something that is not Dropline's protocol", is_nonsense=True)
            if len(received) < (end := _HEAD.size + length):
                return
            payload = bytes(received[_HEAD.size : end])
            del received[:end]
            with self.lock:
                if kind == _Frame.OPEN and self._accept and not self.broken:
                    self.channels[number] = Channel(self, number)
                    self._accept(self.channels[number])
                elif kind != _Frame.BEAT and (channel := self.channels.get(number)):
                    channel.heard(kind, payload)


def await_input(descriptor: int, stop: int) -> bool:
    """Wait until either can be read. False if `stop` can."""
    poll = select.poll()
    for each in (descriptor, stop):
        poll.register(each, select.POLLIN)
    return stop not in dict(poll.poll())
