"""The keys that every chat has. A chat's thread is written ROOM/ROOT."""

import re
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, ClassVar

from dropline.channels.secrets import read_token
from dropline.channels.settings import ChannelSettings
from dropline.clock import Duration
from dropline.errors import ConfigError, Problems
from dropline.text import counted

if TYPE_CHECKING:
    from dropline.channels.chat.service import Service
    from dropline.channels.protocol import Channel, Fetcher
    from dropline.config import Config
    from dropline.home import Home
    from dropline.line import Line


class ChatSettings(ChannelSettings, frozen=True):
    SECRETS: ClassVar[tuple[str, ...]]  # each has the keys NAME_env and NAME_file
    SENDER: ClassVar[tuple[str, str]]  # the shape of an id, and where to find one
    ROOM: ClassVar[tuple[str, str]]

    api_url: str = ""
    poll: Duration = Duration(900)
    write_pause: Duration = Duration(1)
    threads_for: Duration = Duration(3 * 86400)

    def service(self, name: str, *, is_patient: bool = False) -> "Service":
        raise NotImplementedError

    def open(self, home: "Home", config: "Config", name: str) -> "Channel":
        from dropline.channels.chat.posting import ChatChannel

        return ChatChannel(self.service(name), pause=self.write_pause, grace=min(config.backoff, 15))

    def fetcher(self, line: "Line", name: str) -> "Fetcher":
        from dropline.channels.chat.fetching import ChatFetcher

        return ChatFetcher(line, name, self)

    def secret(self, name: str, which: str) -> str:
        return read_token(name, which, variable=getattr(self, f"{which}_env"), file=getattr(self, f"{which}_file"))

    def check_secrets(self, name: str) -> None:
        for which in self.SECRETS:
            self.secret(name, which)

    def check_login(self, home: "Home", config: "Config", name: str) -> str:
        service = self.service(name)
        who, rooms = service.check(), service.rooms()
        if absent := {each for each in (*self.places, *self.candidates_in) if each.isidentifier()} - set(rooms):
            absent = {each for each in absent if not service.room(each).is_direct}
        if absent:
            raise ConfigError(f"{who} is not in {', '.join(sorted(absent))}. Add it there.")
        return f"{who} can connect, and is in {counted(len(rooms), 'conversation')}"

    def is_in(self, thread: str, places: tuple[str, ...]) -> bool:
        return any(fnmatchcase(thread.partition("/")[0], place) for place in places)

    def problems(self, config: "Config") -> Problems:
        if not re.match(r"https?://[^/\s@]+(/|$)", self.api_url):
            yield ("api_url",), "write a URL that starts with https://."
        for which in self.SECRETS:
            if bool(getattr(self, f"{which}_env")) == bool(getattr(self, f"{which}_file")):
                yield (), f"give one of `{which}_env` and `{which}_file`."
        for member in self.members:
            if not re.fullmatch(self.SENDER[0], member.removeprefix("@")):
                yield ("members",), f'"{member}" is no id, and anyone can take a name. {self.SENDER[1]}'
        for key, places in (("places", self.places), ("candidates_in", self.candidates_in)):
            for place in places:
                if "*" not in place and not re.fullmatch(self.ROOM[0], place):
                    yield (key,), f'"{place}" is no id. {self.ROOM[1]}'
        if not re.fullmatch(r"@?\w[\w-]*", self.account, re.ASCII):
            yield ("account",), "write one word of ASCII letters, which stands for the app wherever it is mentioned."
        yield from super().problems(config)
