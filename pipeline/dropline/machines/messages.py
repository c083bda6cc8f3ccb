"""What the two ends say. A channel starts with one request, and ends with its answer or a `Fault`."""

import functools
import hashlib
import os
import socket
import threading
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from dropline.config.limits import Limits
from dropline.machines.link import CHUNK, Broken, Channel
from dropline.programs import Cut
from dropline.sandbox.workspace import Needs

GREETING = b"dropline-machine "  # then the version and a newline; the only words that every version shares
_SHARED_CODE = (
    "machines/far* machines/link machines/messages sandbox/* git/__init__ git/checkout programs config/limits"
)

ObjectId = Annotated[str, Meta(pattern=r"\A[0-9a-f]{40}([0-9a-f]{24})?\Z")]
FarPath = Annotated[str, Meta(pattern=r"\A/[^\x00-\x1f]*\Z", max_length=4096)]


class Message(Struct, frozen=True, tag=True):
    pass


class Hello(Message, frozen=True):
    """Answered by `Facts`, and then by `Busy` for as long as the link lasts."""

    folder: str
    home: str  # its id
    claim: str  # the workspace that this link uses, from which any older link is put out
    wanted: list[str]  # the workspaces that the home still has; the others are removed
    sandbox: str
    silence: float


class Objects(Message, frozen=True):
    """Answered by `Ids`: those that the cache has whole. A pack follows as `Data` if some are lacking."""

    cache: str
    wanted: list[str]
    files: dict[str, bytes]  # the mirror's list of branches and tags, and where its history is cut off
    is_doubted: bool  # a checkout from it has failed


class Fill(Message, frozen=True):
    root: str
    cache: str
    head: str
    tree: str
    for_agent: bool
    stamp: str
    base: str  # the checkout is whole for as long as the cache has this commit


class IsWhole(Message, frozen=True):
    root: str
    stamp: str


class Clear(Message, frozen=True):
    root: str
    keep_home: bool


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
    """Standard input follows as `Data`. Answered by `Data` and `Knock`, and last by `Exit`."""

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
    has_hosts: bool
    has_proxy: bool


class Connect(Message, frozen=True):
    """The answer to a `Knock`. From then on the channel carries that connection as `Data`."""

    number: int


class Data(Message, frozen=True):
    data: bytes  # empty at the end
    is_error: bool = False


class Facts(Message, frozen=True):
    state: FarPath
    python: FarPath
    git: FarPath
    sandbox: str
    system: str


class Busy(Message, frozen=True):
    """A command has used the processor or changed a file."""


class Ids(Message, frozen=True):
    ids: list[ObjectId]


class Knock(Message, frozen=True):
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
    may_pass: bool


Request = Hello | Objects | Fill | IsWhole | Clear | Put | Take | History | Copy | Run | Connect
_DECODER: msgspec.msgpack.Decoder[Any] = msgspec.msgpack.Decoder(
    Request | Data | Facts | Busy | Ids | Knock | Exit | Done | Fault
)


@functools.cache
def version() -> str:
    """A digest of the code that the far side runs. A release number would not tell two checkouts apart."""
    package = Path(__file__).parent.parent
    paths = sorted(path for pattern in _SHARED_CODE.split() for path in package.glob(f"{pattern}.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()[:12]


def send(channel: Channel, message: Message) -> bool:
    return channel.send(msgspec.msgpack.encode(message))


def receive(channel: Channel, timeout: float | None = None) -> Message | None:
    if (data := channel.receive(timeout)) is None:
        return None
    try:
        message: Message = _DECODER.decode(data)
    except (msgspec.MsgspecError, ValueError, RecursionError):
        raise Broken("it sent a message that makes no sense", is_nonsense=True) from None
    return message


def send_data(channel: Channel, data: bytes, *, is_error: bool = False) -> bool:
    return all(send(channel, Data(data[at : at + CHUNK], is_error)) for at in range(0, len(data), CHUNK))


def pour_in(channel: Channel, descriptor: int) -> None:
    """Send what can be read, up to its end."""
    with suppress(OSError):
        while (data := os.read(descriptor, CHUNK)) and send(channel, Data(data)):
            pass
    send(channel, Data(b""))


def pour_out(channel: Channel, descriptor: int) -> bool:
    """Write what arrives. Returns whether all of it came."""
    while isinstance(message := receive(channel), Data):
        if not (unwritten := memoryview(message.data)):
            return True
        while unwritten:
            unwritten = unwritten[os.write(descriptor, unwritten) :]
    return False


def splice(channel: Channel, connection: socket.socket) -> None:
    """Carry a connection both ways until both have ended, and close it."""
    with connection, channel:
        outward = threading.Thread(target=pour_in, args=(channel, connection.fileno()), daemon=True)
        outward.start()
        with suppress(OSError, Broken):
            if pour_out(channel, connection.fileno()):
                connection.shutdown(socket.SHUT_WR)
                channel.when_cancelled(lambda: _cut(connection))
                outward.join()
        _cut(connection)
        channel.close()
        outward.join()


def _cut(connection: socket.socket) -> None:
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
