"""The home's end of a link to a machine. Whatever arrives is checked for its shape, its size and its time."""

import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TypeVar

from dropline.config import Config
from dropline.config.core import MACHINE_NAME
from dropline.home import Home
from dropline.machines import messages as m
from dropline.machines.kinds import kind_of
from dropline.machines.link import Broken, Channel, Link
from dropline.machines.stream import greeting_on
from dropline.sandbox.workspace import MachineUnavailable
from dropline.util import fs, limits
from dropline.util.errors import DroplineError, Transient
from dropline.util.text import ends_of, visible

Answer = TypeVar("Answer", bound=m.Message)
_STARTING_SECONDS = 30
_HELLO_SECONDS = 120
_CALL_SECONDS = 1800


class Session:
    """Raises `MachineUnavailable` unless the machine is ready for work."""

    def __init__(self, home: Home, config: Config, name: str, claim: str, on_activity: Callable[[], object]) -> None:
        self.name = name
        settings, kind = config.machines[name], kind_of(config, name)
        self._closing = threading.Lock()
        self._stream = kind.dial(home, config, name, claim)
        if (version := greeting_on(self._stream, settings.silence + _STARTING_SECONDS)) != m.version():
            why = self._stream.close() or "it is offline (it did not answer)."
            if version is not None:
                fix = kind.UPGRADE.format(name=name)
                why = f"it has another version of Dropline ({version} there, {m.version()} here). {fix}"
            raise MachineUnavailable(f"machine {name}: {why}")
        self._link = Link(self._stream.reading, self._stream.writing, float(settings.silence))
        wanted = list(filter(MACHINE_NAME.fullmatch, os.listdir(home.workspaces))) if home.workspaces.exists() else []
        hello = m.Hello(settings.folder, id_of(home), claim, wanted, settings.sandbox, float(settings.silence))
        try:
            with self._translating():
                m.send(channel := self._link.open(), hello)
                self.facts = self.expect(channel, m.Facts, _HELLO_SECONDS)
        except DroplineError as error:
            self.close()
            why = str(error).replace("in dropline.yaml", f"under machines.{name} in dropline.yaml")
            raise MachineUnavailable(why) from None
        threading.Thread(target=_heed, args=(channel, on_activity), daemon=True).start()

    @contextmanager
    def ask(self, request: m.Request) -> Iterator[Channel]:
        with self._translating(), self._link.open() as channel:
            # A command may leave its input unread for as long as it is allowed to run.
            channel.patience = None if isinstance(request, m.Run | m.Connect) else _CALL_SECONDS
            m.send(channel, request)
            yield channel

    def call(self, request: m.Request, answer: type[Answer]) -> Answer:
        with self.ask(request) as channel:
            return self.expect(channel, answer)

    def fetch(self, request: m.Request, most: int) -> bytes | None:
        data, deadline = bytearray(), time.monotonic() + _CALL_SECONDS
        with self.ask(request) as channel:
            while isinstance(message := self.next(channel, deadline), m.Data) and len(data) <= most:
                data += message.data
            if not isinstance(message, m.Done) or len(data) > most:
                raise nonsense("it sent more than was asked for")
        return bytes(data) if message.yes else None

    def expect(self, channel: Channel, answer: type[Answer], seconds: float = _CALL_SECONDS) -> Answer:
        if not isinstance(message := self.next(channel, time.monotonic() + seconds), answer):
            raise nonsense("it answered out of turn")
        return message

    def next(self, channel: Channel, deadline: float) -> m.Message:
        message = None
        with suppress(TimeoutError):
            message = m.receive(channel, left) if (left := deadline - time.monotonic()) > 0 else None
        if message is None:
            raise nonsense("it left a request unanswered")
        if isinstance(message, m.Fault):
            text = visible(ends_of(message.text, limits.SHOWN_OUTPUT_CHARACTERS))
            raise (Transient if message.may_pass else DroplineError)(f"machine {self.name}: {text}")
        return message

    def close(self) -> str:
        self._link.end(Broken("the connection was closed"))
        self._link.wait()
        with self._closing:
            return self._stream.close()

    @contextmanager
    def _translating(self) -> Iterator[None]:
        try:
            yield
        except Broken as error:
            self._link.end(error)
            self.close()
            if error.is_nonsense:
                raise Transient(f"machine {self.name}: {error}") from None
            raise MachineUnavailable(f"machine {self.name}: {error}.", was_cut=True) from None


def nonsense(why: str) -> Broken:
    return Broken(why, is_nonsense=True)


def _heed(channel: Channel, on_activity: Callable[[], object]) -> None:
    with suppress(Broken):
        while m.receive(channel):
            on_activity()


def id_of(home: Home) -> str:
    """It keeps apart the homes that share a machine, and stays the same when a home is moved."""
    path = home.state / "machines" / "home-id"
    if not path.exists():
        fs.write(draft := path.with_name(f".{os.urandom(6).hex()}"), os.urandom(8).hex().encode())
        with suppress(FileExistsError):
            os.link(draft, path)
        draft.unlink()
    return path.read_bytes()[:8].hex() or "0"
