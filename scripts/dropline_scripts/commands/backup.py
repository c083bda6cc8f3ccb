"""`dropline backup` and `dropline restore`."""

import time
from pathlib import Path

import click

from dropline import config
from dropline.home import Home
from dropline.upkeep import backups
from dropline.util.errors import ConfigError
from dropline_scripts.commands.context import say, with_home


@click.command()
@click.argument("file", required=False)
@with_home
def backup(home: Home, file: str | None) -> None:
    """Save the home in one file, even while it runs."""
    target = Path(file or ".")
    if target.is_dir() or (file and file.endswith("/")):
        target /= time.strftime("dropline-%Y%m%d-%H%M%S.tar.gz", time.gmtime())
    if not target.parent.is_dir():
        raise ConfigError(f"there is no folder {target.parent}. Make it, or name another place.")
    if target.resolve().parent.is_relative_to(home.root) and target.resolve().parent != home.root:
        raise ConfigError(f"{target} is inside the home, so each later backup would hold it. Name a place outside.")
    if target.exists() and not target.name.endswith((".tar.gz", ".tgz")):
        raise ConfigError(f"{target} exists, and is not named like a backup. Name a file that ends in .tar.gz.")
    left_out = backups.write(home, config.load(home.config), target)
    say(f"Saved {target} ({max(target.stat().st_size / 1e6, 0.1):.1f} MB).")
    if left_out:
        say(f"Secrets and links are not in it: {', '.join(left_out[:10])}{' and more' * (len(left_out) > 10)}.")


@click.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
def restore(file: Path, folder: Path) -> None:
    """Make a home in an empty folder from a backup."""
    home = backups.restore(file, folder)
    say(f"Restored to {home.root}. Stop the old home's line for good, and put the secrets in place.")
    say("Then run `dropline doctor` and `dropline run` there.")
