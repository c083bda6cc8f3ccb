"""The sections of dropline.yaml that refer to no other: triage, router, preview, notify, schedules and fleet."""

import importlib.util
import ipaddress
import re
from collections.abc import Sequence
from typing import Annotated, Literal, NamedTuple

from msgspec import Meta, Struct

from dropline.config.values import HomePath
from dropline.scope import bad_pattern
from dropline.util.clock import Duration
from dropline.util.errors import ConfigError, Problems
from dropline.util.text import one_line

Level = Literal["low", "medium", "high"]

_VIEWPORT = re.compile(r"([1-9][0-9]{2,3}) ?[x×] ?([1-9][0-9]{2,3})", re.IGNORECASE)
_MOST_PAGES = 20

_HOURS = re.compile(r"([01]?\d|2[0-4])(?::([0-5]\d))?\s*(?:-|–|to)\s*([01]?\d|2[0-4])(?::([0-5]\d))?")
_DAY_MINUTES = 24 * 60

MOST_LABELS = 5  # a worker polls a queue for each combination of its labels
_LABEL = re.compile(r"[a-z0-9][a-z0-9_.-]{0,31}")
_ADDRESS = re.compile(
    r"(?:(?P<name>[\w-]{1,63}(?:\.[\w-]{1,63})*)|\[(?P<ip>[\da-fA-F:.]+)\])(?::(?P<port>\d{1,5}))?", re.A
)


class Rule(Struct, frozen=True):
    text: str
    enabled: bool = True
    silent: bool = False
    agent: str | None = None
    scope: tuple[str, ...] | None = None


class Threshold(Struct, frozen=True):
    relevance: Level = "high"  # at least
    risk: Level = "low"  # at most


class TriageSettings(Struct, frozen=True):
    mode: Literal["off", "observe", "auto"] = "observe"
    rules: dict[str, Rule] = {}
    threshold: Threshold = Threshold()
    silent_lines: Annotated[int, Meta(ge=1)] = 200

    @property
    def enabled_rules(self) -> dict[str, Rule]:
        return {name: rule for name, rule in self.rules.items() if rule.enabled}


class RouterSettings(Struct, frozen=True):
    batch: Annotated[int, Meta(ge=1)] = 8
    timeout: Duration = Duration(20)


class PullRequestSettings(Struct, frozen=True):
    labels: tuple[str, ...] = ()
    reviewers: tuple[str, ...] = ()


class Preview(Struct, frozen=True):
    """`preview` under a repository: how to show its interface, for pictures before and after a change."""

    command: str  # serves the checkout on 127.0.0.1, at $PORT
    paths: tuple[str, ...] = ("/",)
    files: tuple[str, ...] = ("**/*.{html,css,scss,less,js,jsx,ts,tsx,vue,svelte,svg,png}", "**/templates/**")
    viewport: str = "1280x800"
    theme: Literal["light", "dark"] = "light"
    port: Annotated[int, Meta(ge=0, le=65535)] = 0  # for a server that does not heed $PORT
    browser: str | None = None
    timeout: Duration = Duration(60)

    @property
    def size(self) -> tuple[int, int]:
        found = _VIEWPORT.fullmatch(self.viewport)
        assert found, "checked with the configuration"
        return int(found[1]), int(found[2])

    def problems(self, config: object) -> Problems:
        if not _VIEWPORT.fullmatch(self.viewport):
            yield ("viewport",), "write a width and a height in pixels, as in 1280x800."
        if not 0 < len(self.paths) <= _MOST_PAGES or not all(re.fullmatch(r"/\S*", path) for path in self.paths):
            yield ("paths",), f"list 1 to {_MOST_PAGES} pages, each with a slash first and no spaces, as in [/, /cart]."
        if problem := bad_pattern(self.files):
            yield ("files",), f"{problem}."


class NotifySettings(Struct, frozen=True):
    url_env: tuple[str, ...] = ()
    url_file: tuple[str, ...] = ()
    batch: Duration = Duration(300)
    quiet: str = ""
    digest: str = ""  # a cron expression
    timezone: str = ""  # the machine's

    @property
    def quiet_minutes(self) -> tuple[int, int] | None:
        """The minutes of the day at which the quiet hours start and end."""
        match = _HOURS.fullmatch(self.quiet)
        if not match:
            return None
        start, end = (int(match[at]) * 60 + int(match[at + 1] or 0) for at in (1, 3))
        return start % _DAY_MINUTES, end % _DAY_MINUTES

    def problems(self, config: object) -> Problems:
        from dropline.util import timetable  # loads cronsim, which the far side of a machine does not have

        if not self.url_env and not self.url_file:
            yield (), "no service is named. Add `url_env` or `url_file`."
        # Neither message repeats the value, which may be the secret itself.
        if not all(re.fullmatch(r"[A-Za-z_]\w*", variable) for variable in self.url_env):
            yield ("url_env",), "write the name of a variable that holds the URL, such as NOTIFY_URL."
        if any("://" in path for path in self.url_file):
            yield ("url_file",), "write the path of a file that holds the URL."
        minutes = self.quiet_minutes
        if self.quiet and (not minutes or minutes[0] == minutes[1]):
            yield ("quiet",), "write two different times of day, as in 22:00-07:00."
        if self.digest and (problem := timetable.cron_problem(self.digest)):
            yield ("digest",), problem
        if problem := timetable.zone_problem(self.timezone):
            yield ("timezone",), problem


class ScheduleSettings(Struct, frozen=True):
    cron: str
    task: HomePath
    timezone: str = ""  # the machine's

    def problems(self, config: object) -> Problems:
        from dropline.util import timetable  # loads cronsim, which the far side of a machine does not have

        if problem := timetable.cron_problem(self.cron):
            yield ("cron",), problem
        if problem := timetable.zone_problem(self.timezone):
            yield ("timezone",), problem


class Address(NamedTuple):
    host: str
    port: int | None

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @classmethod
    def of(cls, text: str) -> "Address":
        """With no host if the text is no address."""
        found = _ADDRESS.fullmatch(text)
        if not found or int(found["port"] or 0) > 0xFFFF:
            return cls("", None)
        return cls(found["name"] or found["ip"], int(found["port"]) if found["port"] else None)

    @property
    def is_loopback(self) -> bool:
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host == "localhost"

    @property
    def is_wildcard(self) -> bool:
        return self.host in ("0.0.0.0", "::")


class TemporalSettings(Struct, frozen=True):
    """`temporal` under `fleet`. A worker gives the same settings as options."""

    address: str = "127.0.0.1:7233"
    namespace: str = "default"
    tls: bool | None = None
    tls_ca: HomePath | None = None
    tls_name: str = ""
    tls_cert: HomePath | None = None
    tls_key_file: str | None = None
    api_key_env: str | None = None
    api_key_file: str | None = None

    @property
    def uses_tls(self) -> bool:
        if self.tls is not None:
            return self.tls
        return self._has_tls_keys or not Address.of(self.address).is_loopback

    @property
    def _has_tls_keys(self) -> bool:
        return bool(self.tls_ca or self.tls_name or self.tls_cert)

    def problems(self, config: object = None) -> Problems:
        address = Address.of(self.address)
        if not address.port:
            yield ("address",), "write HOST:PORT, as in temporal.example.com:7233."
        if not self.namespace.strip():
            yield ("namespace",), "name one of Temporal's namespaces, such as default."
        if bool(self.tls_cert) != bool(self.tls_key_file):
            yield ("tls_cert" if self.tls_cert else "tls_key_file",), "give both the certificate and its key's file."
        if self.api_key_env and not re.fullmatch(r"[A-Za-z_]\w*", self.api_key_env):
            yield ("api_key_env",), "write the name of the variable that holds the key, not the key."
        if self.api_key_env and self.api_key_file:
            yield ("api_key_file",), "give the API key in a variable or in a file, and not in both."
        if self.tls is False and self._has_tls_keys:
            yield ("tls",), "it is off, so the other TLS settings would be ignored. Remove one or the other."
        if self.tls is False and (self.api_key_env or self.api_key_file) and not address.is_loopback:
            yield ("tls",), "it is off, so the API key would cross the network in the clear. Turn it on."


class FleetSettings(Struct, frozen=True):
    temporal: TemporalSettings = TemporalSettings()
    listen: str = "127.0.0.1:7470"
    advertise: str = ""
    key_file: str | None = None

    def problems(self, config: object = None) -> Problems:
        listen = Address.of(self.listen)
        advertised = Address.of(self.advertise)
        if listen.port is None:
            yield ("listen",), "write ADDRESS:PORT, as in 0.0.0.0:7470."
        elif self.advertise and (not advertised.host or advertised.is_wildcard or advertised.port == 0):
            yield ("advertise",), "write the HOST or HOST:PORT at which workers reach this home."
        elif listen.is_wildcard and not self.advertise:
            yield ("listen",), "workers cannot dial that. Add `advertise`, with the name at which they reach this home."


def label_problem(labels: Sequence[str]) -> str:
    for label in labels:
        if not _LABEL.fullmatch(label):
            return f'"{one_line(label, 40)}" is no label. Use up to 32 small letters, digits, dots and dashes.'
    return f"give at most {MOST_LABELS} labels." if len(set(labels)) > MOST_LABELS else ""


def require_fleet_extra() -> None:
    """Without importing it, which is slow."""
    if not importlib.util.find_spec("temporalio"):
        raise ConfigError("a fleet needs Temporal's library. Run `pip install \".[fleet]\"` in Dropline's checkout.")
