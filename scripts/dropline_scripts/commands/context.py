"""What the commands share: `--home`, before or after the command's name, and output that cannot drive a terminal."""

import functools
import os
from collections.abc import Callable

import click

from dropline.home import Home
from dropline.util.errors import BadText, ConfigError
from dropline.util.text import decode, visible
from dropline_scripts.commands import completion

HOME_HELP = "The home. Default: DROPLINE_HOME, or this folder or one above it."
home_option = click.option("--home", metavar="DIR", help=HOME_HELP, shell_complete=completion.folders)


def with_home(command: Callable[..., None]) -> Callable[..., None]:
    """Pass the home as the command's first argument."""

    @home_option
    @functools.wraps(command)
    def found(home: str | None, **options: object) -> None:
        where = Home.find(home or click.get_current_context().meta.get("home"))
        if where.needs_upgrade:
            from dropline import config  # here, since these take long to import and are needed once
            from dropline.upkeep.upgrade import upgrade

            upgrade(where, config.load(where.config))
        command(where, **options)

    return found


def say(text: object = "", colour: str | None = None) -> None:
    shown = visible(str(text))
    click.echo(click.style(shown, fg=colour) if colour and not os.environ.get("NO_COLOR") else shown)


def complain(problem: object) -> None:
    click.echo(f"dropline: {visible(str(problem))}", err=True)


def typed(argument: str) -> str:
    """An argument as text that can be saved, whatever bytes the terminal sent."""
    try:
        return decode(os.fsencode(argument))
    except BadText:
        raise ConfigError("an argument is not UTF-8. Set your terminal to UTF-8.") from None
