"""What the commands share: `--home`, which is accepted after the command's name as well as before it."""

import functools
from collections.abc import Callable

import click

from dropline.home import Home


def with_home(command: Callable[..., None]) -> Callable[..., None]:
    """Pass the home as the command's first argument."""

    @click.option("--home", metavar="DIR", help="The home. Default: DROPLINE_HOME, or this folder or one above it.")
    @functools.wraps(command)
    def found(home: str | None, **options: object) -> None:
        command(Home.find(home or click.get_current_context().meta.get("home")), **options)

    return found
