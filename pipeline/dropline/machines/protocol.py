"""What the home and a far side say to each other, and how. Both ends run this, and neither trusts the other's sizes.

A `Link` carries many channels over one byte stream. Only the home opens them. Each has a window of its own, so a slow
reader holds up no other channel, and nothing piles up in memory. A link that receives nothing for too long is dead.

A channel starts with one request, and ends with its answer or a `Fault`.
"""

import functools
import hashlib
import os
import select
import socket
import struct
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from enum import IntEnum
from pathlib import Path
from typing import Annotated, Any, Self

import msgspec
from msgspec import Meta, Struct

from dropline.config.limits import Limits
from dropline.git.checkout import Externals
from dropline.programs import Cut
from dropline.sandbox.layers import Retention
from dropline.sandbox.workspace import Needs
from dropline.util.limits import KIB, MIB

CHUNK = 128 * KIB
_HEAD = struct.Struct(">BII")  # kind, channel, length
_MOST_BYTES = 4 * MIB  # of one message
_WINDOW = 2 * MIB
_OVERHEAD = 64  # so that empty messages fill a window too
GREETING = b"dropline-machine "  # then the version and a newline; the only words that every version shares
# What the far side runs, as patterns below the package. Both ends must have the same text of these files.
_SHARED_CODE = (
    "machines/far.py",
    "machines/protocol.py",
    "sandbox/*.py",
    "git/__init__.py",
    "git/checkout.py",
    "git/pruning.py",
    "programs.py",
    "config/limits.py",
    "util/errors.py",
    "util/fs.py",
    "util/limits.py",
    "util/text.py",
)

ObjectId = Annotated[str, Meta(pattern=r"\A[0-9a-f]{40}([0-9a-f]{24})?\Z")]
FarPath = Annotated[str, Meta(pattern=r"\A/[^\x00-\x1f]*\Z", max_length=4096)]


class _Frame(IntEnum):
    OPEN = 1
    MESSAGE = 2
    CREDIT = 3
    CANCEL = 4
    CLOSE = 5
    HEARTBEAT = 6


class LinkBroken(Exception):
    """The link is gone."""

    def __init__(self, why: str, *, is_protocol_error: bool = False) -> None:
        super().__init__(why)
        self.is_protocol_error = is_protocol_error


class Channel:
    def __init__(self, link: "Link", number: int) -> None:
        self._link, self._number = link, number
        self.send_timeout: float | None = None  # how long `send` waits for room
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
            self.on_frame(_Frame.CLOSE, b"")

    def send(self, message: bytes) -> bool:
        """Waits for room. False if nobody will read it."""
        if len(message) > _MOST_BYTES:
            raise ValueError(f"a message of {len(message)} bytes is too long to send to another machine")
        with self._changed:
            if not self._changed.wait_for(lambda: self._in_flight < _WINDOW or self._is_closed, self.send_timeout):
                raise LinkBroken("it stopped taking what it was sent", is_protocol_error=True)
            if not self._is_closed:
                self._in_flight += len(message) + _OVERHEAD
                self._link.post(_Frame.MESSAGE, self._number, message)
            return not self._is_closed

    def receive(self, timeout: float | None = None) -> bytes | None:
        """None once the channel is closed. Raises `LinkBroken` or `TimeoutError`."""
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

    def when_cancelled(self, callback: Callable[[], object]) -> None:
        """Called once, and also when the channel is closed or the link breaks. It must not block."""
        with self._changed:
            self._on_cancel = callback
            if self._is_cancelled:
                self.on_frame(_Frame.CANCEL, b"")

    def on_frame(self, kind: int, payload: bytes) -> None:
        """With the link's lock held."""
        if kind == _Frame.MESSAGE:
            if self._unread >= _WINDOW:
                raise LinkBroken("it sent more than it was allowed to", is_protocol_error=True)
            self._unread += len(payload) + _OVERHEAD
            self._inbox.append(payload)
        elif kind == _Frame.CREDIT:
            self._in_flight = max(0, self._in_flight - int.from_bytes(payload[:4]))
        else:
            self._is_closed |= kind == _Frame.CLOSE
            self._is_cancelled = True
            callback, self._on_cancel = self._on_cancel, None
            if callback:
                callback()
        self._changed.notify_all()


class Link:
    """Its own thread reads and writes. `accept` is called there for each new channel, and must not block."""

    def __init__(
        self, reading: int, writing: int, silence: float, accept: Callable[[Channel], object] | None = None
    ) -> None:
        self.silence = silence
        self.lock = threading.RLock()
        self.channels: dict[int, Channel] = {}
        self.broken: LinkBroken | None = None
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

    def end(self, why: LinkBroken) -> None:
        with self.lock:
            if not self.broken:
                self._wake()
                self.broken = why
                for channel in list(self.channels.values()):
                    channel.on_frame(_Frame.CLOSE, b"")

    def wait(self, timeout: float | None = None) -> bool:
        """Whether it has ended. From then on the stream's descriptors are not used."""
        self._thread.join(timeout)
        return not self._thread.is_alive()

    def _wake(self) -> None:
        with suppress(BlockingIOError):
            os.write(self._waker, b".")

    def _run(self) -> None:
        try:
            self._pump()
        except LinkBroken as why:
            self.end(why)
        except OSError:
            self.end(LinkBroken("the connection was lost"))
        finally:
            self.end(LinkBroken("the link failed", is_protocol_error=True))
            os.close(self._woken)
            os.close(self._waker)

    def _pump(self) -> None:
        received, received_at, heartbeat_at = bytearray(), time.monotonic(), 0.0
        while not self.broken:
            if time.monotonic() >= heartbeat_at:
                self.post(_Frame.HEARTBEAT, 0)
                heartbeat_at = time.monotonic() + min(self.silence / 5, 1)
            wanted = dict.fromkeys((self._woken, self._reading), select.POLLIN)
            if self._unsent:
                wanted[self._writing] = wanted.get(self._writing, 0) | select.POLLOUT
            poll = select.poll()
            for descriptor, events in wanted.items():
                poll.register(descriptor, events)
            if self._woken in dict(poll.poll(max(0, heartbeat_at - time.monotonic()) * 1000)):
                os.read(self._woken, 4096)
            with suppress(BlockingIOError):
                data = os.read(self._reading, 4 * CHUNK)
                if not data:
                    raise LinkBroken("the connection was lost")
                received += data
                received_at = time.monotonic()
                self._take_frames(received)
            if time.monotonic() > received_at + self.silence:
                raise LinkBroken(f"nothing was heard for {self.silence:g} s")
            with self.lock, suppress(BlockingIOError):
                if self._unsent:
                    del self._unsent[: os.write(self._writing, self._unsent)]

    def _take_frames(self, received: bytearray) -> None:
        while len(received) >= _HEAD.size:
            kind, number, length = _HEAD.unpack_from(received)
            is_known = _Frame.OPEN <= kind <= _Frame.HEARTBEAT
            is_unwanted_open = kind == _Frame.OPEN and not self._accept
            if not is_known or is_unwanted_open or length > _MOST_BYTES:
                raise LinkBroken("it sent something that is not Dropline's protocol", is_protocol_error=True)
            end = _HEAD.size + length
            if len(received) < end:
                return
            payload = bytes(received[_HEAD.size : end])
            del received[:end]
            with self.lock:
                if kind == _Frame.OPEN and self._accept and not self.broken:
                    self.channels[number] = Channel(self, number)
                    self._accept(self.channels[number])
                elif kind != _Frame.HEARTBEAT and number in self.channels:
                    self.channels[number].on_frame(kind, payload)


def await_input(descriptor: int, stop: int) -> bool:
    """Wait until either can be read. False if `stop` can."""
    poll = select.poll()
    for each in (descriptor, stop):
        poll.register(each, select.POLLIN)
    return stop not in dict(poll.poll())


class Message(Struct, frozen=True, tag=True):
    pass


class Hello(Message, frozen=True):
    """Answered by `MachineInfo`, and then by `Busy` for as long as the link lasts."""

    folder: str
    home: str  # its id
    workspace_name: str  # the workspace that this link uses, which any older link must give up
    wanted: list[str]  # the workspaces that the home still has; the others are removed
    sandbox: str
    silence: float


class Objects(Message, frozen=True):
    """Answered by `Ids`: those that the cache has whole. A pack follows as `Data` if some are lacking."""

    cache: str
    wanted: list[str]
    files: dict[str, bytes]  # the mirror's list of branches and tags, and where its history is cut off
    verify: bool  # check the cache for damage, because a checkout from it has failed


class Fill(Message, frozen=True):
    root: str
    cache: str
    head: str
    tree: str
    for_agent: bool
    stamp: str
    base: str  # the checkout is whole for as long as the cache has this commit


class AddExternals(Message, frozen=True):
    root: str
    externals: Externals


class IsWhole(Message, frozen=True):
    root: str
    stamp: str


class Clear(Message, frozen=True):
    root: str
    keep_home: bool


class Seal(Message, frozen=True):
    """Answered by `Size`."""

    root: str
    layer: str
    made: bytes  # a `Made` as JSON, since a file's name need not be UTF-8
    retention: Retention


class Attach(Message, frozen=True):
    root: str
    layer: str
    only_downloads: bool


class IsInstalled(Message, frozen=True):
    root: str


class Size(Message, frozen=True):
    size: Annotated[int, Meta(ge=0)]


class Put(Message, frozen=True):
    """The content follows as `Data`."""

    root: str
    path: bytes
    mode: int


class Take(Message, frozen=True):
    root: str
    name: str
    most: int


class History(Message, frozen=True):
    path: str


class Copy(Message, frozen=True):
    path: str
    since: str


class Run(Message, frozen=True):
    """Standard input follows as `Data`. Answered by `Data` and `Incoming`, and last by `Exit`."""

    root: str
    needs: Needs
    limits: Limits
    network: bool
    argv: list[bytes]
    env: dict[str, bytes]
    timeout: float
    writable: bool
    extra_part: str | None
    apart: bool
    most: int
    has_input: bool
    has_proxy: bool
    loopback: str
    is_unprivileged: bool


class Connect(Message, frozen=True):
    """The answer to an `Incoming`. From then on the channel carries that connection as `Data`."""

    number: int


class Data(Message, frozen=True):
    data: bytes  # empty at the end
    is_error: bool = False


class MachineInfo(Message, frozen=True):
    state: FarPath
    python: FarPath
    git: FarPath
    sandbox: str
    system: str
    host: str  # its name and its tools; the workers of a fleet each have their own layers


class Busy(Message, frozen=True):
    """A command has used the processor or changed a file."""


class Ids(Message, frozen=True):
    ids: list[ObjectId]


class Incoming(Message, frozen=True):
    """The command has connected to its proxy."""

    number: int


class Exit(Message, frozen=True):
    code: int
    cut: Cut | None
    by_limit: bool


class Done(Message, frozen=True):
    yes: bool = True


class Fault(Message, frozen=True):
    text: str
    is_transient: bool


Request = (
    Hello
    | Objects
    | Fill
    | AddExternals
    | IsWhole
    | Clear
    | Seal
    | Attach
    | IsInstalled
    | Put
    | Take
    | History
    | Copy
    | Run
    | Connect
)
_DECODER: msgspec.msgpack.Decoder[Any] = msgspec.msgpack.Decoder(
    Request | Data | MachineInfo | Busy | Ids | Incoming | Exit | Size | Done | Fault
)


@functools.cache
def version() -> str:
    """A digest of the code that the far side runs. A release number would not tell two checkouts apart."""
    package = Path(__file__).parent.parent
    paths = sorted(path for pattern in _SHARED_CODE for path in package.glob(pattern))
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()[:12]


def send(channel: Channel, message: Message) -> bool:
    return channel.send(msgspec.msgpack.encode(message))


def receive(channel: Channel, timeout: float | None = None) -> Message | None:
    data = channel.receive(timeout)
    if data is None:
        return None
    try:
        message: Message = _DECODER.decode(data)
    except (msgspec.MsgspecError, ValueError, RecursionError):
        raise LinkBroken("it sent a message that makes no sense", is_protocol_error=True) from None
    return message


def send_data(channel: Channel, data: bytes, *, is_error: bool = False) -> bool:
    return all(send(channel, Data(data[at : at + CHUNK], is_error)) for at in range(0, len(data), CHUNK))


def send_file(channel: Channel, descriptor: int) -> None:
    """Send what can be read, up to its end."""
    with suppress(OSError):
        while (data := os.read(descriptor, CHUNK)) and send(channel, Data(data)):
            pass
    send(channel, Data(b""))


def receive_file(channel: Channel, descriptor: int) -> bool:
    """Write what arrives. Returns whether all of it came."""
    while isinstance(message := receive(channel), Data):
        unwritten = memoryview(message.data)
        if not unwritten:
            return True
        while unwritten:
            unwritten = unwritten[os.write(descriptor, unwritten) :]
    return False


def splice(channel: Channel, connection: socket.socket) -> None:
    """Carry a connection both ways until both have ended, and close it."""
    with connection, channel:
        outward = threading.Thread(target=send_file, args=(channel, connection.fileno()), daemon=True)
        outward.start()
        with suppress(OSError, LinkBroken):
            if receive_file(channel, connection.fileno()):
                connection.shutdown(socket.SHUT_WR)
                channel.when_cancelled(lambda: _shut_down(connection))
                outward.join()
        _shut_down(connection)
        channel.close()
        outward.join()


def _shut_down(connection: socket.socket) -> None:
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
