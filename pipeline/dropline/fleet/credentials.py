"""What it takes to reach Temporal and the workers, with its files and variables read."""

import os
import re
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from dropline.config.features import FleetSettings, TemporalSettings
from dropline.home import Home
from dropline.util import fs
from dropline.util.errors import BadText, ConfigError
from dropline.util.text import decode

_MOST_BYTES = 1 << 20
_LEAST_KEY_CHARACTERS = 32


class Login(Struct, frozen=True):
    """For Temporal."""

    address: str
    namespace: str
    uses_tls: bool
    server_name: str
    ca: str
    cert: str
    cert_key: str
    api_key: str


def login_of(settings: TemporalSettings) -> Login:
    api_key = read(settings.api_key_file) if settings.api_key_file else ""
    if settings.api_key_env:
        api_key = os.environ.get(settings.api_key_env, "").strip()
        if not api_key:
            raise ConfigError(f"the variable {settings.api_key_env} is not set. Put Temporal's API key in it.")
    if not re.fullmatch(r"[!-~]*", api_key):
        raise ConfigError(f"{settings.api_key_file or settings.api_key_env} must hold Temporal's API key, and no more.")
    pems = (_pem(path) if path else "" for path in (settings.tls_ca, settings.tls_cert, settings.tls_key_file))
    ca, cert, cert_key = pems
    return Login(
        settings.address, settings.namespace, settings.uses_tls, settings.tls_name, ca, cert, cert_key, api_key
    )


def read(path: str | os.PathLike[str]) -> str:
    try:
        with open(path, "rb") as file:
            text = decode(file.read(_MOST_BYTES)).replace("\r\n", "\n").strip()
    except OSError as error:
        raise ConfigError(f"cannot read {path} ({error.strerror}). Correct the path.") from None
    except BadText:
        raise ConfigError(f"{path} is not text. Keys and certificates are needed as text (PEM).") from None
    if not text:
        raise ConfigError(f"the file {path} is empty. Copy it again.")
    return text


def _pem(path: str | os.PathLike[str]) -> str:
    text = read(path)
    if "-----BEGIN " not in text:
        raise ConfigError(f"{path} holds no certificate or key. It is needed in the PEM format.")
    return text + "\n"


def key_of(home: Home, settings: FleetSettings, *, may_make: bool = False) -> str:
    """The secret from which the home's certificate and the workers' passes are made."""
    path = Path(settings.key_file or home.state / "machines" / "fleet.key")
    if not path.exists():
        if not may_make:
            raise ConfigError(f"the fleet has no key ({path}). Put it back, or run `dropline fleet pass FILE`.")
        draft = path.with_name(f".{os.urandom(6).hex()}")
        write_private(draft, os.urandom(32).hex() + "\n")
        with suppress(FileExistsError):
            fs.rename_new(draft, path)
        draft.unlink(missing_ok=True)
    key = read(path)
    if len(key) < _LEAST_KEY_CHARACTERS:
        raise ConfigError(f"the key in {path} is too short. Delete it, and run `dropline fleet pass FILE`.")
    return key


def write_private(path: Path, text: str) -> None:
    """Raises `FileExistsError`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w", encoding="ascii") as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
