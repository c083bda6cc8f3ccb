"""Finding a model's key where the configuration names it, and nowhere else."""

import os

from dropline.errors import ConfigError
from dropline.models.settings import ModelSettings

NO_KEY = "no-key"
_KEY_FILE_BYTES = 16_384


def read_key(name: str, settings: ModelSettings) -> str:
    """The key, or a placeholder where none is configured."""
    if settings.api_key_env:
        key = os.environ.get(settings.api_key_env, "").strip()
        place = f"models.{name}: the variable {settings.api_key_env}"
        if not key:
            raise ConfigError(f"{place} is not set. Export it with the model's key, or use `api_key_file`.")
    elif settings.api_key_file:
        place = f"models.{name}: the file {settings.api_key_file}"
        try:
            with open(settings.api_key_file, "rb") as file:
                key = file.read(_KEY_FILE_BYTES).decode("utf-8-sig", errors="replace").strip()
        except OSError as error:
            raise ConfigError(
                f"{place} cannot be read ({error.strerror}). Put the key there, or correct `api_key_file`."
            ) from None
        if not key:
            raise ConfigError(f"{place} is empty. Put the model's key in it.")
    else:
        return NO_KEY
    # The HTTP library would quote such a value in its error.
    if not (key.isascii() and key.isprintable()) or " " in key:
        raise ConfigError(f"{place} holds more than a key. Leave only the key, on one line and without spaces.")
    return key
