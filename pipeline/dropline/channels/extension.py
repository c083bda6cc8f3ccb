"""The public way to write a channel, and what fits it to the protocol that Dropline's own channels use."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from dropline import fs
from dropline.channels import brevity, health, triggers
from dropline.channels.protocol import Channel, Fetcher
from dropline.channels.secrets import read_secret
from dropline.channels.settings import ChannelSettings
from dropline.config import Config
from dropline.errors import DroplineError, Transient
from dropline.home import Home
from dropline.line import Line
from dropline.store.outbox import Outgoing
from dropline.task.record import Origin
from dropline.text import one_line


@dataclass(frozen=True, kw_only=True)
class Message:
    """What someone said on a channel."""

    id: str  # unique in the channel, and the same each time that it is fetched
    sender: str  # as the service vouches for it
    text: str
    at: float  # when it was written, in seconds since 1970: an approval counts only for what was announced by then
    thread: str = ""  # by default it starts one, named by its id
    addressed: bool = False  # said to the agent, even if the text does not mention it
    private: bool = False  # not the whole team can read it
    url: str = ""


@dataclass(frozen=True, kw_only=True)
class Reply:
    """What Dropline has to say on a channel."""

    id: str  # the same at each try
    thread: str
    to: str
    text: str


class ChannelKind(ChannelSettings, frozen=True):
    """Its fields are its keys in dropline.yaml."""

    def fetch(self, cursor: str) -> tuple[Iterable[Message], str]:
        """What was said since `cursor`, oldest first, and the next cursor. The first is empty."""
        raise NotImplementedError

    def send(self, reply: Reply) -> None:
        """Raises `Transient` if it is surely unsent and may go later, and `DroplineError` if it never will."""
        raise NotImplementedError

    def was_sent(self, reply: Reply) -> bool | None:
        """After a `send` that was cut off: did it arrive? None if that cannot be asked."""
        return None

    def secret(self, name: str) -> str:
        """The one that the key NAME_env or NAME_file names."""
        variable, file = (getattr(self, f"{name}_{ending}", None) for ending in ("env", "file"))
        return read_secret(self.kind, variable=variable, file=file)

    def open(self, home: Home, config: Config, name: str) -> Channel:
        return _Speaker(self, name, health.folder_of(home) / f"{name}.unsent")

    def fetcher(self, line: Line, name: str) -> Fetcher:
        return _Listener(self, name, line)

    def check_secrets(self, name: str) -> None:
        for key in self.__struct_fields__:
            if key.endswith(("_env", "_file")) and (named := getattr(self, key)):
                read_secret(name, **{"variable" if key.endswith("_env") else "file": named})

    def check_login(self, home: Home, config: Config, name: str) -> str:
        self.check_secrets(name)
        with _contained(name):
            return f"it answers, with {len(list(self.fetch(_cursor(home, name))[0]))} to fetch"


@contextmanager
def _contained(name: str) -> Iterator[None]:
    """However the kind fails, the operator is told, it is tried again, and the other channels go on."""
    try:
        yield
    except DroplineError:
        raise
    except Exception as error:
        raise Transient(f"channels.{name}: {type(error).__name__}: {one_line(str(error), 300)}") from None


def _cursor_file(home: Home, name: str) -> Path:
    return health.folder_of(home) / f"{name}.cursor"


def _cursor(home: Home, name: str) -> str:
    path = _cursor_file(home, name)
    return path.read_bytes().decode(errors="replace") if path.exists() else ""


@dataclass
class _Listener(Fetcher):
    channel: ChannelKind
    name: str
    line: Line

    def fetch(self) -> None:
        self.channel.check_secrets(self.name)
        before = _cursor(self.line.home, self.name)
        with _contained(self.name):
            messages, after = self.channel.fetch(before)
            found = [triggers.Trigger(self._origin(message), message.text, float(message.at)) for message in messages]
        triggers.write(self.line, found)
        if str(after) != before:
            fs.replace(_cursor_file(self.line.home, self.name), str(after).encode())

    def _origin(self, message: Message) -> Origin:
        if message.id in ("", None):
            raise ValueError("a message has no id, so it cannot be told from the next")
        event, thread = str(message.id), str(message.thread or message.id)
        addressed, private = bool(message.addressed), bool(message.private)
        return Origin(self.name, event, thread, str(message.sender or ""), addressed, message.url, private=private)


@dataclass
class _Speaker:
    channel: ChannelKind
    name: str
    unsent: Path  # holds a file for each reply whose last try is known to have sent nothing

    def text_of(self, message: Outgoing) -> str:
        return brevity.compose(message, brevity.CHAT_WORDS)

    def prepare(self, message: Outgoing, text: str) -> None:
        self.channel.check_secrets(self.name)
        if (mark := self.unsent / message.key).exists():
            mark.unlink()
            fs.sync([self.unsent])

    def send(self, message: Outgoing, text: str) -> None:
        with _contained(self.name):
            try:
                self.channel.send(_reply(message, text))
            except Transient:
                fs.replace(self.unsent / message.key, b"")
                raise

    def was_sent(self, message: Outgoing, attempted_at: float) -> bool | None:
        if (self.unsent / message.key).exists():
            return False
        with _contained(self.name):
            return self.channel.was_sent(_reply(message, self.text_of(message)))


def _reply(message: Outgoing, text: str) -> Reply:
    return Reply(id=message.key, thread=message.to.thread, to=message.to.sender, text=text)
