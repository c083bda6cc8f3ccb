"""A channel's secrets, read where the configuration names them and nowhere else."""

import os
import re
from pathlib import Path

from dropline.errors import ConfigError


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
    if not re.fullmatch(r"[!-~]+", token := read_secret(channel, variable=variable, file=file)):
        raise ConfigError(f"channels.{channel}: the {what} has spaces or odd characters. Copy it again.")
    return token
