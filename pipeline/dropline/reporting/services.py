"""Send a message through Apprise, which is imported only when there is one to send."""

import importlib.util
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote

from dropline.config.features import NotifySettings
from dropline.leaks import BLOCKED, Leaks
from dropline.util.errors import BadText, ConfigError, Transient
from dropline.util.text import decode, one_line

if TYPE_CHECKING:
    from apprise import NotifyBase

_TIMEOUT = 30
_SHORT_MESSAGES = 1000  # a service with less room gets the start, and not dozens of parts
_PING = re.compile(r"(?<!\w)@(?=\w)|<(?=[!@#])")


@dataclass(frozen=True)
class Message:
    title: str
    body: str


@dataclass(frozen=True)
class Service:
    name: str  # of the variable or the file, so it is no secret
    is_file: bool

    def url(self) -> str:
        key = "url_file" if self.is_file else "url_env"
        try:
            url = decode(Path(self.name).read_bytes()) if self.is_file else os.environ.get(self.name, "")
        except (OSError, BadText) as error:
            why = error.strerror if isinstance(error, OSError) else "it is not text"
            raise ConfigError(f"notify.{key}: cannot read {self.name} ({why}). Correct the path or the file.") from None
        if not url.strip():
            fix = "Put the URL in it." if self.is_file else "Under cron, set it in the crontab or use `url_file`."
            raise ConfigError(f"notify.{key}: {self.name} is {'empty' if self.is_file else 'not set'}. {fix}")
        if "://" not in url or re.search(r"\n|[\s,]\w+://", url.strip()):
            raise ConfigError(f"notify.{key}: {self.name} must hold one URL. For several services, list several names.")
        return url.strip()

    def checkup(self) -> str:
        return f"a URL for {self._plugin(self.url()).service_name}; `dropline notify --test` tries it"

    def _plugin(self, url: str) -> "NotifyBase":
        require_apprise()
        import apprise

        service = apprise.Apprise.instantiate(url, apprise.AppriseAsset(async_mode=False))
        if service is None:
            fix = "Check it against Apprise's list of services, some of which need a further package."
            raise ConfigError(f"notify: Apprise cannot use the URL in {self.name}. {fix}")
        return service

    def send(self, message: Message, leaks: Leaks) -> None:
        """Raises `ConfigError` or `Transient`, in words that hold no part of the URL."""
        url = self.url()
        service = self._plugin(url)
        import apprise

        if "overflow=" not in url:  # by default a long message is sent whole, to be refused for ever
            is_short = service.body_maxlen < _SHORT_MESSAGES
            service.overflow_mode = apprise.OverflowMode.TRUNCATE if is_short else apprise.OverflowMode.SPLIT
        # A space without width keeps a ticket's words from calling on everyone in a chat.
        title, body = (
            _PING.sub("\\g<0>\u200b", Leaks([url]).blocked(leaks.blocked(text)))
            for text in (message.title, message.body)
        )
        result = apprise.Apprise(service).notify(body, title, body_format=apprise.NotifyFormat.TEXT, timeout=_TIMEOUT)
        if not result:
            said = next((entry.message for entry in result.logs()), "it gave no reason")
            raise Transient(f"notify: a message was not taken ({_without(url, said)}) by the service in {self.name}.")


def services_in(settings: NotifySettings) -> list[Service]:
    named = [*((name, False) for name in settings.url_env), *((name, True) for name in settings.url_file)]
    return [Service(*each) for each in dict.fromkeys(named)]


def require_apprise() -> None:
    if not importlib.util.find_spec("apprise"):
        raise ConfigError('`notify` needs Apprise. Run `pip install ".[notify]"` in the checkout.')


def _without(url: str, text: str) -> str:
    """Any part of such a URL may be its token."""
    parts = re.findall(r"[^/:@?&=#]{4,}", url.partition("://")[2])
    for part in sorted({*parts, *map(unquote, parts)}, key=len, reverse=True):
        text = text.replace(part, "\0")
    return one_line(text.replace("\0", BLOCKED), 200)
