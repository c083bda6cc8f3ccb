"""The section `fleet` of dropline.yaml. A worker gives the same Temporal settings as options."""

import importlib.util
import ipaddress
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from msgspec import Struct

from dropline.errors import ConfigError, Problems
from dropline.paths import HomePath
from dropline.text import one_line

MOST_LABELS = 5  # a worker polls a queue for each combination of its labels
_LABEL = re.compile(r"[a-z0-9][a-z0-9_.-]{0,31}")
_ADDRESS = re.compile(
    r"(?:(?P<name>[\w-]{1,63}(?:\.[\w-]{1,63})*)|\[(?P<ip>[\da-fA-F:.]+)\])(?::(?P<port>\d{1,5}))?", re.A
)


class Address(NamedTuple):
    host: str
    port: int | None

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @classmethod
    def of(cls, text: str) -> "Address":
        """With no host if the text is no address."""
        if not (found := _ADDRESS.fullmatch(text)) or int(found["port"] or 0) > 0xFFFF:
            return cls("", None)
        return cls(found["name"] or found["ip"], int(found["port"]) if found["port"] else None)

    @property
    def is_loopback(self) -> bool:
        with suppress(ValueError):
            return ipaddress.ip_address(self.host).is_loopback
        return self.host == "localhost"

    @property
    def is_wildcard(self) -> bool:
        return self.host in ("0.0.0.0", "::")


class TemporalSettings(Struct, frozen=True):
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
        return self._has_tls_keys or not Address.of(self.address).is_loopback if self.tls is None else self.tls

    @property
    def _has_tls_keys(self) -> bool:
        return bool(self.tls_ca or self.tls_name or self.tls_cert)

    def problems(self, config: object = None) -> Problems:
        if not (address := Address.of(self.address)).port:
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
        if (listen := Address.of(self.listen)).port is None:
            yield ("listen",), "write ADDRESS:PORT, as in 0.0.0.0:7470."
        elif self.advertise and (not (told := Address.of(self.advertise)).host or told.is_wildcard or told.port == 0):
            yield ("advertise",), "write the HOST or HOST:PORT at which workers reach this home."
        elif listen.is_wildcard and not self.advertise:
            yield ("listen",), "workers cannot dial that. Add `advertise`, with the name at which they reach this home."


def label_problem(labels: Sequence[str]) -> str:
    for label in labels:
        if not _LABEL.fullmatch(label):
            return f'"{one_line(label, 40)}" is no label. Use up to 32 small letters, digits, dots and dashes.'
    return f"give at most {MOST_LABELS} labels." if len(set(labels)) > MOST_LABELS else ""


def require_extra() -> None:
    """Without importing it, which is slow."""
    if not importlib.util.find_spec("temporalio"):
        raise ConfigError("a fleet needs Temporal's library. Run `pip install \".[fleet]\"` in Dropline's checkout.")
