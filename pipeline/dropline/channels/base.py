"""`ChannelKind`, the one interface of every channel, and how a configured channel is opened."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import ClassVar

from msgspec.structs import replace

from dropline.channels import intake
from dropline.channels.intake import Fetcher
from dropline.config import Config
from dropline.config.core import NO_REPO, ChannelSettings
from dropline.home import Home
from dropline.store.outbox import Kind, Outgoing
from dropline.store.store import Store
from dropline.task.record import Origin
from dropline.util import fs
from dropline.util.errors import ConfigError, DroplineError, Problems, Transient, suggest
from dropline.util.text import one_line

CHAT_WORDS = 100
_NO_ORIGIN = Origin("")
_DENSE = "\u3040-\u30ff\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff"  # scripts that are written without spaces
_DENSE_MARKS = "\u3000-\u303f\uff01-\uff0f\uff1a-\uff20"
_NUMERAL = "0-9０-９〇零一二两三四五六七八九十百千万亿"
# The pieces between which a text may be cut.
_PIECE = re.compile(
    rf"(?P<url>[^\s{_DENSE}{_DENSE_MARKS}]{{0,200}}?://[^\s{_DENSE_MARKS}]+)"
    rf"|(?P<number>(?=[{_NUMERAL}]+[点，．]?[{_DENSE}０-９])(?:[{_NUMERAL}]|[点，．.,](?=[{_NUMERAL}]))+)"
    rf"|(?P<dense>[{_DENSE}])"
    rf"|(?P<mark>[{_DENSE_MARKS}])"
    rf"|(?:[^\s{_DENSE}{_DENSE_MARKS}]|(?<=\d)[ \u00a0\u202f](?=\d)|(?<=\d)[{_NUMERAL}]+)+"
)
_CHARACTERS_A_WORD = 20  # a text of few but endless words is long too


class Denied(ConfigError):
    """The credential is bad, or lacks a permission."""

    exit_code = 1


class Gone(DroplineError):
    """It was deleted, or this credential can no longer see it."""


class Skipped(DroplineError):
    """Raised by `prepare` for a message that is rightly not sent. It is dropped, with no receipt and no alert."""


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
    kind: Kind = "reply"
    task: str = ""  # the id of the task that it is about
    commit: str = ""
    at: float = 0  # when it was queued
    attempted_at: float = 0  # for `was_sent`: when the try that was cut off began
    origin: Origin = _NO_ORIGIN  # the message that it answers


def reply_for(message: Outgoing, text: str, attempted_at: float = 0) -> Reply:
    return Reply(
        id=message.key,
        thread=message.to.thread,
        to=message.to.sender,
        text=text,
        kind=message.kind,
        task=message.about,
        commit=message.commit,
        at=message.at,
        attempted_at=attempted_at,
        origin=message.to,
    )


@dataclass(frozen=True)
class Context:
    """Where a channel was opened, and its name under `channels`."""

    home: Home
    config: Config
    name: str

    @property
    def grace(self) -> float:
        """How long a request that was cut off may still be on its way, in seconds."""
        return min(self.config.backoff, 15)


class ChannelKind(ChannelSettings, frozen=True, dict=True):
    """A kind of channel. Its fields are its keys in dropline.yaml. Only `fetch` and `send` have no default.

    Its module is imported with the configuration, so it imports a heavy library only in the method that needs it.
    A connection belongs in a `cached_property`, which lasts as long as the opened channel.
    """

    # Whether `send` raises `Transient` only for a reply that is surely unsent. If not, `was_sent` is asked first.
    TRANSIENT_IS_UNSENT: ClassVar[bool] = True

    def fetch(self, cursor: str) -> tuple[Iterable[Message], str]:
        """What was said since `cursor`, oldest first, and the next cursor. The first is empty."""
        raise NotImplementedError

    def fetcher(self, store: Store, name: str) -> Fetcher:
        """For a kind that needs more than `fetch` and one cursor, such as a live connection or attachments."""
        return _CursorFetcher(self, name, store)

    def open(self, home: Home, config: Config, name: str) -> "ChannelKind":
        """The channel to send with: a copy that knows its `_context`."""
        opened = replace(self)
        vars(opened)["_context"] = Context(home, config, name)
        return opened

    @cached_property
    def _context(self) -> Context:
        raise RuntimeError("the channel has not been opened")

    def text_of(self, message: Outgoing) -> str:
        """The message as this channel shows it: short enough, and with its `words` still only text."""
        return compose_reply(message, CHAT_WORDS)

    def prepare(self, reply: Reply) -> None:
        """Whatever can be done, and done again, before the attempt is recorded. Nobody may see anything yet."""
        self.check_secrets(self._context.name)

    def send(self, reply: Reply) -> None:
        """Raises `Transient` if it may go later, and `DroplineError` if it never will."""
        raise NotImplementedError

    def was_sent(self, reply: Reply) -> bool | None:
        """After a `send` that was cut off: did it arrive? None if that cannot be asked."""
        return None

    def secret(self, name: str) -> str:
        """The one that the key NAME_env or NAME_file names."""
        variable = getattr(self, f"{name}_env", None)
        file = getattr(self, f"{name}_file", None)
        return read_secret(self.kind, variable=variable, file=file)

    def check_secrets(self, name: str) -> None:
        """Raise `ConfigError` for a credential that is named and not there. Nothing is asked of the service."""
        for key in self.__struct_fields__:
            value = getattr(self, key)
            if key.endswith("_env") and value:
                read_secret(name, variable=value)
            elif key.endswith("_file") and value:
                read_secret(name, file=value)

    def check_login(self, home: Home, config: Config, name: str) -> str:
        """For `doctor`: log in, change nothing, and say what was found. Raises `DroplineError` with the fix."""
        self.check_secrets(name)
        with contained(name):
            messages, _ = self.fetch(_cursor(home, name))
            return f"it answers, with {len(list(messages))} to fetch"

    def problems(self, config: Config) -> Problems:
        if self.repo and self.repo not in (*config.repos, NO_REPO):
            yield ("repo",), f'no repo "{self.repo}". {suggest(self.repo, config.repos)}'
        yield from super().problems(config)


def key_if_set(settings: ChannelSettings, key: str) -> tuple[str, ...]:
    """Where to report a problem: at the key, or at the channel if the key is not there."""
    return (key,) if getattr(settings, key) else ()


@dataclass
class _CursorFetcher(Fetcher):
    """Calls `ChannelKind.fetch`, and keeps its cursor."""

    channel: ChannelKind
    name: str
    store: Store

    def fetch(self) -> None:
        self.channel.check_secrets(self.name)
        before = _cursor(self.store.home, self.name)
        with contained(self.name):
            messages, after = self.channel.fetch(before)
            found = [intake.Trigger(self._origin(message), message.text, float(message.at)) for message in messages]
        intake.write_triggers(self.store, found)
        if str(after) != before:
            fs.replace(_cursor_file(self.store.home, self.name), str(after).encode())

    def _origin(self, message: Message) -> Origin:
        if message.id in ("", None):
            raise ValueError("a message has no id, so it cannot be told from the next")
        return Origin(
            source=self.name,
            event=str(message.id),
            thread=str(message.thread or message.id),
            sender=str(message.sender or ""),
            addressed=bool(message.addressed),
            url=message.url,
            private=bool(message.private),
        )


def _cursor_file(home: Home, name: str) -> Path:
    return intake.folder_of(home) / f"{name}.cursor"


def _cursor(home: Home, name: str) -> str:
    path = _cursor_file(home, name)
    return path.read_bytes().decode(errors="replace") if path.exists() else ""


@contextmanager
def contained(name: str) -> Iterator[None]:
    """However the kind fails, the operator is told, it is tried again, and the other channels go on."""
    try:
        yield
    except DroplineError:
        raise
    except Exception as error:
        raise Transient(f"channels.{name}: {type(error).__name__}: {one_line(str(error), 300)}") from None


def open_channel(home: Home, config: Config, name: str) -> ChannelKind:
    if name not in config.channels:
        raise Transient(f'the channel "{name}" is no longer in dropline.yaml. Add it again to have this sent.')
    return _installed(config, name).open(home, config, name)


def open_fetcher(store: Store, name: str) -> Fetcher:
    return _installed(store.config, name).fetcher(store, name)


def check_login(home: Home, config: Config, name: str) -> str:
    return _installed(config, name).check_login(home, config, name)


def check_secrets(config: Config) -> None:
    """Raise `ConfigError` for a library or a credential that is needed and not there."""
    for name in config.channels:
        _installed(config, name).check_secrets(name)


def fetched_channels(config: Config) -> dict[str, ChannelSettings]:
    return {name: settings for name, settings in config.channels.items() if settings.IS_FETCHED}


def _installed(config: Config, name: str) -> ChannelKind:
    channel = config.channels[name]
    if not isinstance(channel, ChannelKind):
        raise ConfigError(f'channels.{name}: the kind "{channel.kind}" must be a subclass of ChannelKind.')
    missing = [library for library in channel.LIBRARIES if not find_spec(library)]
    if missing:
        fix = f'Run `pip install ".[{channel.kind}]"` in Dropline\'s checkout.'
        raise ConfigError(f"channels.{name}: a {channel.kind} channel needs {' and '.join(missing)}. {fix}")
    return channel


def read_secret(channel: str, *, variable: str | None = None, file: str | None = None) -> str:
    if file:
        try:
            secret = Path(file).read_text(encoding="utf-8-sig", errors="replace").strip()
        except OSError as error:
            raise ConfigError(f"channels.{channel}: cannot read {file} ({error.strerror}). Correct the path.") from None
    else:
        secret = os.environ.get(variable or "", "").strip()
    if not secret:
        if file:
            raise ConfigError(f"channels.{channel}: the file {file} is empty. Put the secret in it.")
        raise ConfigError(
            f"channels.{channel}: the variable {variable} is not set. Export it, or use a file, as cron and services "
            "have none of your shell's variables."
        )
    return secret


def read_token(channel: str, what: str, *, variable: str | None, file: str | None) -> str:
    """A secret for a header. An HTTP library would quote an unfit one in its error."""
    token = read_secret(channel, variable=variable, file=file)
    if not re.fullmatch(r"[!-~]+", token):
        raise ConfigError(f"channels.{channel}: the {what} has spaces or odd characters. Copy it again.")
    return token


def _weight(piece: re.Match[str]) -> float:
    """Two Chinese characters count as one word, which is about what a word of Chinese has."""
    if piece["mark"]:
        return 0
    if piece["dense"] or piece["number"]:
        return len(piece[0]) / 2
    return max(len(piece[0].split()), len(piece[0]) / (_CHARACTERS_A_WORD * (20 if piece["url"] else 4)))


def count_words(text: str) -> float:
    return sum(map(_weight, _PIECE.finditer(text)))


def truncate_words(text: str, most: float) -> str:
    """The longest start of `text` that has at most so many words. No number or URL is cut."""
    end, used = 0, 0.0
    for piece in _PIECE.finditer(text):
        used += _weight(piece)
        if used > most:
            return text[:end]
        end = piece.end()
    return text


def compose_reply(message: Outgoing, most_words: int) -> str:
    if message.kind == "text":
        return message.words
    words, room = message.words.strip(), most_words - count_words(f"{message.opening} {message.closing}")
    if truncate_words(words, room) != words:
        rest = f"[...] The rest: `dropline show {message.about}`"
        words = f"{truncate_words(words, room - count_words(rest))} {rest}".strip()
    return "\n\n".join(filter(None, [message.opening, words, message.closing]))
